//! The controller's engine fed directly, at sizes that no small API server holds.
//!
//! The Balancer is in Register mode, where a pod's event has the most to do.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use readygate::cluster::index::Change;
use readygate::cluster::write::{Outcome, Write};
use readygate::controller::desk::{Action, Message};
use readygate::controller::engine::Engine;
use readygate::controller::polls::{Demand, PollId, Report};
use readygate::model::balancer::Balancer;
use readygate::model::key::Key;
use readygate::model::listing::{Listing, State};
use readygate::model::pod::Pod;
use readygate::model::service::{Namespace, Node, Service};
use readygate::model::verdict::Reading;
use readygate::wire::Wire;
use serde_json::{Value, json};

use crate::fixture::{self, NAMESPACE, PODS_ON_A_NODE};
use crate::meter::{self, count, median, micros};
use crate::report::Figure;
use crate::support::process::run;

/// Kubernetes' limits are 150,000 pods and 10,000 Services.
const PODS_OF_A_SERVICE: usize = 15;
const EVENTS: usize = 5000;

pub fn growth(full: usize) -> Vec<Figure> {
    let sizes = [full / 10, full, full * 15];
    let labels = sizes.map(|pods| format!("{} pods", count(pods)));
    let runs = sizes.map(|pods| {
        let mut own = Command::new(std::env::current_exe().unwrap());
        run(own.arg(format!("--feed={pods}")), "").json()
    });
    let figure = |title: &str, unit, key: &str| {
        let values = runs.iter().map(|run| run[key].as_f64().unwrap());
        // Twice leaves room for the processor's caches, which a larger index overflows.
        Figure::new(
            format!("Fed directly: {title}"),
            unit,
            labels.iter().zip(values),
        )
        .ratio(&labels[2], &labels[0], 2.0)
    };
    let memory = runs[2]["memory"].as_f64().unwrap();
    vec![
        figure("a start, for each pod", "µs", "start"),
        figure("memory, for each pod", "KiB", "memory"),
        Figure::new(
            "Fed directly: memory, for each pod of the largest size",
            "KiB",
            [(&labels[2], memory)],
        )
        .limit(&labels[2], 1.2),
        figure("one pod's event, median", "µs", "event"),
    ]
}

/// Measures one size, and prints the result as JSON.
pub fn feed(pods: usize) {
    let (services, pid) = (pods.div_ceil(PODS_OF_A_SERVICE), std::process::id());
    let template = Template::new();
    let pod = |number| template.pod(number, number % services);
    Pod::decode(&pod(0)).unwrap();
    let empty = meter::resident(pid);

    let mut engine = Engine::new("readygate");
    let namespace = decode::<Namespace>(&fixture::namespace(true));
    engine.apply(Change::Namespace(Key::new("", NAMESPACE), namespace));
    engine.apply(Change::Balancer(
        Key::new("", fixture::BALANCER),
        Some(balancer()),
    ));
    for number in 0..pods.div_ceil(PODS_ON_A_NODE) {
        let key = Key::new("", fixture::node_name(number));
        engine.apply(Change::Node(key, decode::<Node>(&fixture::node(number))));
    }
    for name in (0..services).map(fixture::service_name) {
        let service = decode::<Service>(&fixture::service(&name));
        engine.apply(Change::Service(Key::new(NAMESPACE, name), service));
    }
    let mut start = Duration::ZERO;
    for json in (0..pods).map(pod) {
        start += meter::timed(|| engine.apply(change(Pod::decode(&json).unwrap()))).1;
    }
    let (mut now, mut polls) = (Timestamp::now(), Polls::new());
    let (records, lead) = meter::timed(|| {
        engine.set_leading(true);
        settle(&mut engine, &mut polls, &mut now)
    });
    assert_eq!(records, services, "every Service's pool is recorded");
    let memory = (meter::peak(pid) - empty) * 1024.0;

    let mut events = Vec::new();
    // A large prime, so that one event finds nothing of the last in the processor's caches.
    for number in (0..EVENTS / 2).map(|step| step * 7919 % pods) {
        let ready = Pod::decode(&pod(number)).unwrap();
        let unready = Pod {
            containers_ready: None,
            ready: false,
            ..ready.clone()
        };
        let mut records = 0;
        let ((), took) = meter::timed(|| {
            for pod in [unready, ready] {
                engine.apply(change(pod));
                records += settle(&mut engine, &mut polls, &mut now);
            }
        });
        assert!(records > 0, "the events changed no pool");
        events.push(micros(took) / 2.0);
    }
    let (start, memory) = (micros(start + lead) / pods as f64, memory / pods as f64);
    println!(
        "{}",
        json!({"start": start, "memory": memory, "event": median(&events)})
    );
}

fn decode<W: Wire>(object: &Value) -> Option<Arc<W::Slim>> {
    Some(Arc::new(W::decode(&object.to_string()).unwrap()))
}

fn balancer() -> Arc<Balancer> {
    let spec = json!({"mode": "Register", "haproxy": {"addresses": ["127.0.0.1:9999"]}});
    decode::<Balancer>(&fixture::balancer(spec)).unwrap()
}

fn change(pod: Pod) -> Change {
    Change::Pod(pod.key.clone(), Some(Arc::new(pod)))
}

/// The serial with which each running poll started.
type Polls = HashMap<PollId, u64>;

/// What a balancer says that has carried out the order, and finds every target healthy.
fn answer(id: PollId, started: u64, demand: &Demand, now: Timestamp) -> Report {
    let mut listing = Listing::default();
    for address in demand.order.iter().flat_map(|order| order.join.keys()) {
        listing.add(*address, State::Healthy, "");
    }
    let reading = Arc::new(Reading::new(None, now, Ok(listing)));
    Report {
        id,
        started,
        carried_out: demand.serial,
        readings: vec![("lb".into(), Some(reading))],
    }
}

/// Turns the engine until it rests, with every write and order succeeding. Returns how many records it saved.
///
/// A second passes first, or the engine would put off the write of a record that it has just written.
fn settle(engine: &mut Engine, polls: &mut Polls, clock: &mut Timestamp) -> usize {
    *clock += Duration::from_secs(1);
    let (now, mut records) = (*clock, 0);
    while !engine.is_idle() {
        for action in engine.turn(now) {
            let (subject, write) = match action {
                Action::Write(subject, write) => (subject, write),
                Action::Poll(id, Some(demand)) => {
                    let started = *polls.entry(id.clone()).or_insert(demand.serial);
                    engine.receive(Message::Report(answer(id, started, &demand, now)), now);
                    continue;
                }
                Action::Poll(id, None) => {
                    polls.remove(&id);
                    continue;
                }
                Action::Announce(_) | Action::Connect(..) => continue,
            };
            let outcome = match write {
                Write::LoadRecords => Outcome::RecordsLoaded(Vec::new()),
                Write::Record { record, .. } => {
                    records += 1;
                    Outcome::RecordSaved(record, Some(1))
                }
                // The watch would bring it back. Without that the engine would write it again and again.
                Write::BalancerStatus(key, status) => {
                    let balancer = Balancer {
                        status,
                        ..Balancer::clone(&balancer())
                    };
                    engine.apply(Change::Balancer(key, Some(Arc::new(balancer))));
                    Outcome::Written(1)
                }
                _ => Outcome::Written(1),
            };
            engine.receive(Message::Done(subject, outcome), now);
        }
    }
    records
}

/// The first pod as text. Replacing what differs is far quicker than building each pod anew.
struct Template(String);

impl Template {
    fn new() -> Self {
        let service = fixture::service_name(0);
        let mut pod = fixture::pod(0, &service);
        pod["metadata"]["uid"] = json!(uid(0));
        pod["status"] = fixture::status(0, &service);
        Self(pod.to_string())
    }

    fn pod(&self, number: usize, service: usize) -> String {
        let particulars = |number, service| {
            [
                fixture::pod_name(number),
                uid(number),
                fixture::address(number).to_string(),
                fixture::node_name(number / PODS_ON_A_NODE),
                fixture::service_name(service),
            ]
        };
        let pairs = particulars(0, 0)
            .into_iter()
            .zip(particulars(number, service));
        pairs.fold(self.0.clone(), |pod, (old, new)| pod.replace(&old, &new))
    }
}

fn uid(number: usize) -> String {
    format!("c3341272-60d8-488c-af26-{number:012}")
}
