//! One terminating pod's questions to the pools that may still hold it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use jiff::Timestamp;

use crate::app::controller::engine::pool::polls::{Polls, Waiter};
use crate::app::controller::engine::pool::register::Register;
use crate::app::controller::engine::queue::Queue;
use crate::app::controller::protocol::PollId;
use crate::app::model::drain::departure::{Grip, Hold, Question};
use crate::app::model::pod::Pod;
use crate::app::model::pool::record::PoolId;
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::Plan;

/// Where a pod may be.
#[derive(Debug, Default)]
pub(super) struct Places<'a> {
    /// With the pool's zones.
    asks: BTreeMap<(PoolId, SocketAddr), Option<&'a BTreeSet<String>>>,
    /// Why it may also be somewhere that cannot be asked.
    pub doubt: Option<String>,
}

impl<'a> Places<'a> {
    /// Adds the pools that a Service names, and those in which it is still registered.
    pub fn add(&mut self, plan: &'a Plan, pod: &Pod, register: &Register, catalog: &Catalog) {
        let service = &plan.service;
        if let Some(fault) = plan.fault() {
            let name = &service.key.name;
            self.doubt = Some(format!(
                "Service {name} is misconfigured: {}",
                fault.message
            ));
        }
        let registered = register.registration_of(&service.key);
        let registered =
            registered.flat_map(|(id, ports)| ports.iter().map(|port| (id.clone(), port, None)));
        let named = plan.routes();
        let named = named.map(|(id, route)| (id, &route.port, Some(&route.zones)));
        for (id, port, zones) in registered.chain(named) {
            let Some(address) = service.address_of(pod, port) else {
                continue;
            };
            match catalog.balancer(&id.balancer) {
                Some(balancer) if balancer.allows(&pod.key.namespace, &id.pool) => {
                    self.asks.insert((id, address), zones);
                }
                _ => self.doubt = Some(format!("{id} can no longer be asked")),
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.asks.is_empty()
    }
}

/// The polls that a pod waits for.
#[derive(Debug, Default)]
pub(super) struct Questions {
    polls: BTreeSet<PollId>,
    existed: BTreeSet<PollId>,
    /// A pool that has let go is not asked again, so a later error takes nothing back.
    let_go: BTreeSet<(PoolId, SocketAddr)>,
}

impl Questions {
    /// The firmest hold on the pod, by the answers that were asked for `since`. `None` if there is none.
    pub fn ask(
        &mut self,
        places: Places<'_>,
        since: Timestamp,
        waiter: &Waiter,
        polls: &mut Polls,
        queue: &mut Queue,
    ) -> Option<Hold> {
        let mut holds = Vec::from_iter(places.doubt.map(|message| Hold {
            grip: Grip::Unknowable,
            message,
        }));
        let (mut awaited, no_zones) = (BTreeSet::new(), BTreeSet::new());
        for (place, zones) in places.asks {
            if self.let_go.contains(&place) {
                continue;
            }
            let poll = PollId::Pool(place.0.clone());
            let readings = polls.readings(&poll);
            let answers = || readings.iter().map(|(_, reading)| reading.as_ref());
            if answers().flatten().any(|reading| reading.result.is_ok()) {
                self.existed.insert(poll.clone());
            }
            let is_early = answers().any(|reading| reading.is_none_or(|one| one.asked < since));
            let question = Question {
                pool: &place.0.to_string(),
                address: place.1,
                since,
                existed: self.existed.contains(&poll),
            };
            let hold = Hold::of(readings, question);
            if hold.grip == Grip::LetGo {
                self.let_go.insert(place);
                continue;
            }
            polls.wait(&poll, waiter, zones.unwrap_or(&no_zones), is_early, queue);
            awaited.insert(poll);
            holds.push(hold);
        }
        for poll in &std::mem::replace(&mut self.polls, awaited) - &self.polls {
            polls.stop_waiting(&poll, waiter, queue);
        }
        holds.into_iter().max_by_key(|hold| hold.grip)
    }

    pub fn end(&mut self, waiter: &Waiter, polls: &mut Polls, queue: &mut Queue) {
        for poll in std::mem::take(&mut self.polls) {
            polls.stop_waiting(&poll, waiter, queue);
        }
    }

    /// For a pod that a pool may take back: what it has said so far no longer counts.
    pub fn forget_answers(&mut self) {
        self.let_go.clear();
    }
}
