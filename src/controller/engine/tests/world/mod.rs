//! The engine among a model API server and model balancers, with each delay and fault under a test's control.
//!
//! The Balancers `edge` and `twin` are one load balancer, and `other` is a second. Both have the pools
//! `web` and `alt`. The Service `web` starts in `edge`'s `web`, and `early` has its early endpoints.

mod api;
mod balancer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::api::{Api, Kind};
pub use self::balancer::STRANGER;
use self::balancer::{Poller, Servers};
use crate::app::controller::engine::Engine;
use crate::app::controller::protocol::{Command, Outcome, PollId, Reply, Request, Subject};
use crate::app::fixtures::{self, address, at, condition, namespace, read, service, with};
use crate::app::index::Change;
use crate::app::model::early::Slice;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::pool::listing::{Failure, Listing, State};
use crate::app::model::pool::order::Joining;
use crate::app::model::pool::record::PoolId;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::event::Event;

pub const DRAIN: u64 = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    Haproxy,
    /// It is read less often, and no target goes in as up.
    Aws,
}

/// A load balancer, and one of its pools.
pub type Place = (&'static str, &'static str);
pub const HOME: Place = ("edge", "web");

pub struct World {
    pub api: Api,
    pub engine: Engine,
    pub flavour: Flavour,
    pub now: Timestamp,
    pub pools: BTreeMap<Place, Servers>,
    pub balancers_answer: bool,
    /// The pods, by address, that fail the balancer's checks however ready they are.
    pub sick: BTreeSet<SocketAddr>,
    pub requests: VecDeque<(Subject, Request)>,
    pub polls: BTreeMap<PollId, Poller>,
    pub events: Vec<Event>,
    /// The Service of each fixed drain that was counted.
    pub slept: Vec<Key>,
    /// Every address that a stored record of a pool has had.
    pub ever_recorded: BTreeSet<(Place, SocketAddr)>,
    /// Every address that was ordered into a pool as one that has served.
    pub joined_as_up: BTreeSet<(Place, SocketAddr)>,
    /// Every request that was performed.
    pub performed: Vec<Request>,
}

/// `pod` with the `Ready` condition that the kubelet would give it.
pub fn with_readiness(pod: Value) -> Value {
    let slim = read::<Pod>(&pod);
    condition(
        pod,
        "Ready",
        slim.containers_ready.is_some() && slim.gates.iter().all(|gate| gate.is_open()),
    )
}

pub fn place_of(id: &PoolId) -> Option<Place> {
    let pool = ["web", "alt"].into_iter().find(|pool| *id.pool == **pool)?;
    Some((
        if &*id.balancer == "other" {
            "other"
        } else {
            "edge"
        },
        pool,
    ))
}

impl World {
    /// At rest, with so many pods serving.
    pub fn new(flavour: Flavour, pods: u8) -> Self {
        let places = ["edge", "other"]
            .into_iter()
            .flat_map(|balancer| [(balancer, "web"), (balancer, "alt")]);
        let mut world = Self {
            api: Api::default(),
            engine: Engine::new(Catalog::new("readygate")),
            flavour,
            now: at(0),
            pools: places
                .map(|place| (place, balancer::empty_pool()))
                .collect(),
            balancers_answer: true,
            sick: BTreeSet::new(),
            requests: VecDeque::new(),
            polls: BTreeMap::new(),
            events: Vec::new(),
            slept: Vec::new(),
            ever_recorded: BTreeSet::new(),
            joined_as_up: BTreeSet::new(),
            performed: Vec::new(),
        };
        world.set_defaults(&[]);
        for name in ["edge", "twin", "other"] {
            world.put_balancer(name, json!({}));
        }
        for node in 0..2 {
            world.set_node(node, true);
        }
        world.annotate(&[("balancer", "edge"), ("pool", "web")]);
        world.set_early(&[("targets-of", "web")]);
        for number in 1..=pods {
            world.start_pod(number, number, "web");
        }
        world.restart();
        world.run(3);
        world
    }

    pub fn put_balancer(&mut self, name: &str, spec: Value) {
        let place = if name == "other" { "other" } else { "edge" };
        let kind = match self.flavour {
            Flavour::Haproxy => json!({"haproxy": {"addresses": [format!("{place}:9999")]}}),
            Flavour::Aws => json!({"aws": {"region": place}}),
        };
        let usual = with(
            kind,
            json!({"mode": "Register", "allow": [{"namespaces": ["shop"], "pools": ["w*", "a*"]}]}),
        );
        self.api.put(
            Kind::Balancer,
            json!({"metadata": {"name": name}, "spec": with(usual, spec)}),
        );
    }

    pub fn set_defaults(&mut self, defaults: &[(&str, &str)]) {
        self.api.put(Kind::Namespace, namespace(defaults));
    }

    /// Replaces the annotations of `web`, and keeps its spec.
    pub fn annotate(&mut self, annotations: &[(&str, &str)]) {
        let spec = self
            .api
            .get(Kind::Service, "web")
            .map_or(json!({}), |old| old["spec"].clone());
        self.api.put(
            Kind::Service,
            with(service("web", annotations), json!({"spec": spec})),
        );
    }

    pub fn set_early(&mut self, annotations: &[(&str, &str)]) {
        self.api.put(
            Kind::Service,
            with(
                service("early", annotations),
                json!({"spec": {"selector": null}}),
            ),
        );
    }

    pub fn patch(&mut self, kind: Kind, name: &str, patch: Value) {
        if let Some(old) = self.api.get(kind, name) {
            self.api.put(kind, with(old.clone(), patch));
        }
    }

    pub fn set_node(&mut self, number: u8, ready: bool) {
        let node =
            json!({"metadata": {"name": format!("node-{number}")}, "status": {"conditions": []}});
        self.api.put(Kind::Node, condition(node, "Ready", ready));
    }

    /// The pod `web-NUMBER` at `address(ip)`, with what the webhook gives it and ready containers.
    pub fn start_pod(&mut self, number: u8, ip: u8, app: &str) {
        let metadata = json!({"labels": {"app": app}, "uid": format!("{number}-{}", self.now), "creationTimestamp": self.now});
        let status = json!({"podIP": address(ip).ip(), "conditions": [{"type": "ContainersReady", "status": "True", "lastTransitionTime": self.now}]});
        let spec = json!({"nodeName": format!("node-{}", number % 2)});
        let mut pod = with(
            fixtures::pod(number),
            json!({"metadata": metadata, "spec": spec, "status": status}),
        );
        let wants = self.api.catalog.wants("shop", &read::<Pod>(&pod).labels);
        if wants.gates.is_empty() {
            pod["spec"]["readinessGates"] = Value::Null;
        }
        if wants.drain > 0 {
            pod["spec"]["containers"][0]["lifecycle"] =
                json!({"preStop": {"sleep": {"seconds": wants.drain}}});
        }
        self.api.put(Kind::Pod, with_readiness(pod));
    }

    pub fn pod(&self, number: u8) -> Option<&Value> {
        self.api.get(Kind::Pod, &format!("web-{number}"))
    }

    pub fn set_ready(&mut self, number: u8, ready: bool) {
        if let Some(pod) = self.pod(number) {
            self.api.put(
                Kind::Pod,
                with_readiness(condition(pod.clone(), "ContainersReady", ready)),
            );
        }
    }

    /// The pod goes on serving for its drain, and is gone after that.
    pub fn evict(&mut self, number: u8) {
        let Some(pod) = self
            .pod(number)
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        else {
            return;
        };
        let grace = pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
            .as_u64()
            .unwrap_or(0);
        let deletion = json!({"deletionTimestamp": self.now + Duration::from_secs(grace), "deletionGracePeriodSeconds": grace});
        self.patch(
            Kind::Pod,
            &format!("web-{number}"),
            json!({"metadata": deletion}),
        );
    }

    /// The reason of a pod's gate: `-` if it has none yet, and `ungated` if it has no gate.
    pub fn gate(&self, number: u8) -> String {
        match read::<Pod>(self.pod(number).unwrap()).service_gate("web") {
            Some(gate) => gate
                .condition
                .as_ref()
                .map_or("-", |condition| &condition.reason)
                .into(),
            None => "ungated".into(),
        }
    }

    /// The last bytes of the addresses in a pool whose state passes `test`.
    fn in_pool(&self, place: Place, test: impl Fn(State) -> bool) -> Vec<u8> {
        let servers = self.pools[&place]
            .iter()
            .filter(|(address, state)| **address != STRANGER && test(**state));
        servers
            .map(|(address, _)| last_byte(address.ip()))
            .collect()
    }

    /// Those that get traffic.
    pub fn serving(&self, place: Place) -> Vec<u8> {
        self.in_pool(place, |state| state == State::Healthy)
    }

    pub fn listed(&self, place: Place) -> Vec<u8> {
        self.in_pool(place, |state| state != State::Draining)
    }

    /// The early endpoints that get traffic.
    pub fn early(&self) -> Vec<u8> {
        let slices = self.api.all(Kind::Slice).map(read::<Slice>);
        let ready = slices
            .filter(|slice| slice.stands_in_for.is_none())
            .flat_map(|slice| slice.endpoints.clone())
            .filter(|endpoint| endpoint.ready && !endpoint.terminating);
        let mut ready: Vec<_> = ready.map(|endpoint| last_byte(endpoint.ip)).collect();
        ready.sort_unstable();
        ready
    }

    /// The pods that have a stand-in, once for each.
    pub fn stand_ins(&self) -> Vec<u8> {
        let slices = self.api.all(Kind::Slice).map(read::<Slice>);
        let pods = slices.filter_map(|slice| slice.stands_in_for.clone());
        let mut numbers = Vec::from_iter(pods.map(|pod| pod["web-".len()..].parse().unwrap()));
        numbers.sort_unstable();
        numbers
    }

    pub fn warnings(&self, object: &str) -> Vec<&str> {
        let events = self
            .events
            .iter()
            .filter(|event| *event.key.name == *object);
        events.map(|event| event.note.as_str()).collect()
    }

    pub fn has_read_records(&self) -> bool {
        self.engine
            .leader
            .as_ref()
            .is_some_and(|leader| leader.register.is_loaded())
    }

    /// Another replica leads, whose watches are as far behind as the last one's.
    pub fn change_leader(&mut self) {
        self.requests.clear();
        self.polls.clear();
        self.engine.set_leading(true);
    }

    /// A new process leads.
    pub fn restart(&mut self) {
        self.api.watches.clear();
        self.lead_with(self.api.list());
    }

    /// The standby replica has caught up, and from now on falls behind.
    pub fn refresh_standby(&mut self) {
        self.api.standby = (self.api.list(), BTreeMap::new());
    }

    pub fn fail_over(&mut self) {
        let (listed, missed) = self.api.standby.clone();
        self.api.watches = missed;
        self.lead_with(listed);
    }

    fn lead_with(&mut self, listed: Vec<Change>) {
        self.engine = Engine::new(Catalog::new("readygate"));
        for update in listed {
            self.engine.apply(update);
        }
        self.change_leader();
    }

    /// The balancers forget all that was added at run time.
    pub fn reload_balancers(&mut self) {
        for servers in self.pools.values_mut() {
            *servers = balancer::empty_pool();
        }
    }

    /// Lets the engine work until it needs something.
    pub fn think(&mut self) {
        for _ in 0..10_000 {
            for command in self.engine.step(self.now) {
                match command {
                    Command::Call(subject, request) => self.requests.push_back((subject, request)),
                    Command::Announce(event) => self.events.push(event),
                    Command::Poll(id, None) => drop(self.polls.remove(&id)),
                    Command::Poll(id, Some(spec)) => {
                        self.polls
                            .entry(id)
                            .or_insert_with(|| Poller::new(spec.clone()))
                            .spec = spec.clone()
                    }
                    Command::Slept(services, _) => self.slept.extend(services),
                    Command::Connect(..) => {}
                }
            }
            if self.engine.is_idle() {
                return;
            }
        }
        panic!("the engine never rests");
    }

    /// Delivers one event of a watch, if it has one.
    pub fn deliver(&mut self, kind: Kind) -> bool {
        let update = self
            .api
            .watches
            .get_mut(&kind)
            .and_then(VecDeque::pop_front);
        update.map(|update| self.engine.apply(update)).is_some()
    }

    /// Ends the oldest request. It may fail to land, or land and lose its answer.
    pub fn answer(&mut self, lands: bool, is_heard: bool) -> bool {
        let Some((subject, request)) = self.requests.pop_front() else {
            return false;
        };
        self.performed.push(request.clone());
        let outcome = lands.then(|| self.api.perform(request, self.now)).flatten();
        if matches!(subject, Subject::Pool(_)) {
            for found in self.api.records() {
                let place = found.id.as_ref().and_then(place_of);
                self.ever_recorded.extend(
                    found
                        .contents
                        .record
                        .entries()
                        .filter_map(|entry| Some((place?, entry.1))),
                );
            }
        }
        self.engine.handle(
            Reply::Done(
                subject,
                outcome.filter(|_| is_heard).unwrap_or(Outcome::Failed),
            ),
            self.now,
        );
        true
    }

    /// Makes the calls that are due. Returns whether any had news.
    pub fn poll(&mut self) -> bool {
        let mut has_news = false;
        for (id, poller) in self
            .polls
            .iter_mut()
            .filter(|(_, poller)| poller.is_due(self.now))
        {
            let result = match id {
                _ if !self.balancers_answer => Err(Failure::Unreachable("refused".into())),
                PollId::Pool(pool) => match place_of(pool)
                    .and_then(|place| Some((place, self.pools.get_mut(&place)?)))
                {
                    Some((place, servers)) => {
                        if let Some(order) = &poller.spec.demand.order {
                            let as_up =
                                order.join.iter().filter(|join| *join.1 == Joining::Serving);
                            self.joined_as_up.extend(as_up.map(|join| (place, *join.0)));
                            balancer::converge(servers, order, self.flavour == Flavour::Haproxy);
                        }
                        Ok(balancer::listing(servers))
                    }
                    None => Err(Failure::UnknownPool("no such backend".into())),
                },
                _ => Ok(Listing::default()),
            };
            let is_repeat = result.is_err() && poller.has_failed();
            if let Some(report) = poller.answer(id, result, self.now) {
                self.engine.handle(Reply::Report(report), self.now);
                has_news |= !is_repeat;
            }
        }
        has_news
    }

    /// All that can happen with no time passing. `check` is called after each part of it.
    pub fn settle_with(&mut self, check: &mut impl FnMut(&Self)) {
        for _ in 0..1000 {
            let kinds: Vec<_> = self.api.watches.keys().copied().collect();
            let mut moved = false;
            for kind in kinds {
                while self.deliver(kind) {
                    moved = true;
                }
            }
            self.think();
            moved |= self.answer(true, true) | self.poll();
            check(self);
            if !moved {
                return;
            }
        }
        panic!("the world never rests");
    }

    /// Time passes: drained pods go, and the balancers run their checks. The engine hears nothing yet.
    pub fn pass(&mut self, span: Duration) {
        self.now += span;
        let mut answering = BTreeSet::new();
        for pod in self.api.all(Kind::Pod).cloned().collect::<Vec<_>>() {
            let end = serde_json::from_value::<Option<Timestamp>>(
                pod["metadata"]["deletionTimestamp"].clone(),
            );
            let pod = read::<Pod>(&pod);
            if end.unwrap().is_some_and(|end| end <= self.now) {
                self.api.delete(Kind::Pod, &pod.key.name);
            } else if pod.containers_ready.is_some() {
                answering.insert(SocketAddr::new(pod.ips[0], 8080));
            }
        }
        let answering = &answering - &self.sick;
        for servers in self.pools.values_mut() {
            balancer::check(servers, &answering);
        }
    }

    /// Runs for so many seconds with no delay and no fault.
    pub fn run(&mut self, seconds: u64) {
        self.run_with(seconds, |_| {});
    }

    pub fn run_with(&mut self, seconds: u64, mut check: impl FnMut(&Self)) {
        self.settle_with(&mut check);
        for _ in 0..seconds {
            self.pass(Duration::from_secs(1));
            self.settle_with(&mut check);
        }
    }
}

pub fn last_byte(ip: std::net::IpAddr) -> u8 {
    ip.to_string().rsplit('.').next().unwrap().parse().unwrap()
}
