//! The engine under orders of events that a real cluster produces only by chance.
//!
//! A `Rig` answers each request by hand, through the public interface. A `World` answers them itself.

mod bindings;
mod census;
mod changes;
mod departures;
mod gates;
mod groups;
mod healing;
mod last_target;
mod mistakes;
mod neighbours;
mod registration;
mod simulation;
mod slices;
mod world;

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::Engine;
use crate::app::controller::compat::{Action, Message, Outcome, Write};
use crate::app::controller::protocol::{Demand, PollId, Report, Subject};
use crate::app::fixtures::*;
use crate::app::index::Change;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::listing::{Listing, State};
use crate::app::model::pool::record::PoolId;
use crate::app::model::pool::record::StoredRecord;
use crate::app::model::pool::verdict::Reading;
use crate::app::model::service::{Namespace, Service};

/// Plays the API server and the balancer.
struct Rig {
    engine: Engine,
    second: i64,
    /// The writes under way.
    writes: Vec<(Subject, Write)>,
    /// Each running poll's first serial and latest demand.
    polls: HashMap<PollId, (u64, Demand)>,
    /// The reason of each Event so far.
    events: Vec<&'static str>,
}

fn pool() -> PoolId {
    PoolId {
        balancer: "edge".into(),
        pool: "shop_web".into(),
    }
}

impl Rig {
    /// A new leader, with `web` behind `edge`, that has not loaded the records yet.
    fn new(balancer: &Value, pods: &[Value]) -> Self {
        let mut engine = Engine::new("readygate");
        engine.apply(Change::Namespace(
            Key::new("", "shop"),
            Some(read::<Namespace>(&namespace(&[]))),
        ));
        engine.apply(Change::Balancer(
            Key::new("", "edge"),
            Some(read::<Balancer>(balancer)),
        ));
        engine.apply(Change::Service(
            key("web"),
            Some(read::<Service>(&service("web", &[("balancer", "edge")]))),
        ));
        let mut rig = Self {
            engine,
            second: 0,
            writes: Vec::new(),
            polls: HashMap::new(),
            events: Vec::new(),
        };
        for pod in pods {
            rig.pod(pod);
        }
        assert!(
            rig.writes.is_empty() && rig.polls.is_empty(),
            "only a leader acts"
        );
        rig.engine.set_leading(true);
        rig.pass(0);
        rig
    }

    fn pass(&mut self, seconds: i64) {
        self.second += seconds;
        loop {
            for action in self.engine.turn(at(self.second)) {
                match action {
                    Action::Write(subject, write) => self.writes.push((subject, write)),
                    Action::Poll(id, Some(demand)) => {
                        let started = self.polls.get(&id).map_or(demand.serial, |poll| poll.0);
                        self.polls.insert(id, (started, demand));
                    }
                    Action::Poll(id, None) => drop(self.polls.remove(&id)),
                    Action::Announce(event) => self.events.push(event.reason),
                    Action::Connect(..) => {}
                }
            }
            if self.engine.is_idle() {
                break;
            }
        }
    }

    fn change(&mut self, change: Change) {
        self.engine.apply(change);
        self.pass(0);
    }

    fn pod(&mut self, pod: &Value) {
        let pod = read::<Pod>(pod);
        self.change(Change::Pod(pod.key.clone(), Some(pod)));
    }

    fn write(&self, subject: &Subject) -> Option<&Write> {
        self.writes
            .iter()
            .find(|write| write.0 == *subject)
            .map(|write| &write.1)
    }

    fn finish(&mut self, subject: Subject, outcome: Outcome) {
        assert!(
            self.write(&subject).is_some(),
            "nothing is being written for {subject:?}"
        );
        self.writes.retain(|write| write.0 != subject);
        self.engine
            .receive(Message::Done(subject, outcome), at(self.second));
        self.pass(0);
    }

    fn load(&mut self, records: Vec<StoredRecord>) {
        self.finish(Subject::Records, Outcome::RecordsLoaded(records));
    }

    /// An answer asked for now, and not yet delivered.
    fn answer(&self, targets: &[(u8, State)]) -> Report {
        let id = PollId::Pool(pool());
        let (started, demand) = &self.polls[&id];
        let mut listing = Listing::default();
        for (number, state) in targets {
            listing.add(address(*number), *state, "");
        }
        let readings = vec![(
            "lb".into(),
            Some(Arc::new(Reading::new(None, at(self.second), Ok(listing)))),
        )];
        Report {
            id,
            started: *started,
            carried_out: demand.serial,
            readings,
        }
    }

    fn deliver(&mut self, report: Report) {
        self.engine
            .receive(Message::Report(report), at(self.second));
        self.pass(0);
    }

    fn poll(&mut self, targets: &[(u8, State)]) {
        self.deliver(self.answer(targets));
    }
}
