//! The engine under orders of events that a real cluster produces only by chance.
//!
//! A `Rig` answers each request by hand. A `World` answers them itself.

mod bindings;
mod census;
mod changes;
mod departures;
mod drain_simulation;
mod gates;
mod groups;
mod healing;
mod last_target;
mod mistakes;
mod neighbours;
mod nodes;
mod registration;
mod simulation;
mod slices;
mod stand_ins;
mod successors;
mod world;

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::Engine;
use crate::app::controller::protocol::{
    Command, Demand, Outcome, PollId, PollSpec, Read, Reply, Report, Request, Subject, Write,
};
use crate::app::fixtures::*;
use crate::app::index::Change;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::contents::Found;
use crate::app::model::pool::listing::{Listing, State};
use crate::app::model::pool::record::PoolId;
use crate::app::model::pool::verdict::Reading;
use crate::app::model::service::{Namespace, Service};
use crate::app::model::settings::catalog::Catalog;

/// Plays the API server and the balancer.
struct Rig {
    engine: Engine,
    second: i64,
    /// The requests under way.
    requests: Vec<(Subject, Request)>,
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
        let mut engine = Engine::new(Catalog::new("readygate"));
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
            requests: Vec::new(),
            polls: HashMap::new(),
            events: Vec::new(),
        };
        for pod in pods {
            rig.pod(pod);
        }
        assert!(
            rig.requests.is_empty() && rig.polls.is_empty(),
            "only a leader acts"
        );
        rig.engine.set_leading(true);
        rig.pass(0);
        rig
    }

    fn pass(&mut self, seconds: i64) {
        self.second += seconds;
        loop {
            for command in self.engine.step(at(self.second)) {
                match command {
                    Command::Call(subject, request) => self.requests.push((subject, request)),
                    Command::Poll(id, Some(PollSpec { demand, .. })) => {
                        let started = self.polls.get(&id).map_or(demand.serial, |poll| poll.0);
                        self.polls.insert(id, (started, demand));
                    }
                    Command::Poll(id, None) => drop(self.polls.remove(&id)),
                    Command::Announce(event) => self.events.push(event.reason),
                    Command::Connect(..) | Command::Slept(..) => {}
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

    fn request(&self, subject: &Subject) -> Option<&Request> {
        Some(&self.requests.iter().find(|one| one.0 == *subject)?.1)
    }

    fn read(&self, subject: &Subject) -> Option<&Read> {
        match self.request(subject)? {
            Request::Read(read) => Some(read),
            other => panic!("{other:?}"),
        }
    }

    fn write(&self, subject: &Subject) -> Option<&Write> {
        match self.request(subject)? {
            Request::Write(write) => Some(write),
            other => panic!("{other:?}"),
        }
    }

    fn finish(&mut self, subject: Subject, outcome: Outcome) {
        assert!(
            self.request(&subject).is_some(),
            "nothing is under way for {subject:?}"
        );
        self.requests.retain(|request| request.0 != subject);
        self.engine
            .handle(Reply::Done(subject, outcome), at(self.second));
        self.pass(0);
    }

    fn load(&mut self, records: Vec<Found>) {
        self.finish(Subject::Records, Outcome::Records(records));
    }

    /// An answer asked for now, and not yet delivered.
    fn answer(&self, targets: &[(u8, State)]) -> Report {
        self.answer_of(pool(), targets)
    }

    fn answer_of(&self, pool: PoolId, targets: &[(u8, State)]) -> Report {
        let id = PollId::Pool(pool);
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
        self.engine.handle(Reply::Report(report), at(self.second));
        self.pass(0);
    }

    fn poll(&mut self, targets: &[(u8, State)]) {
        self.deliver(self.answer(targets));
    }
}
