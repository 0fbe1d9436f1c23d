//! One terminating pod's questions to the pools that may still hold it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use jiff::Timestamp;

use crate::app::controller::engine::context::Context;
use crate::app::controller::engine::pool::polls::{Polls, Waiter};
use crate::app::controller::engine::pool::register::Register;
use crate::app::controller::engine::queue::Queue;
use crate::app::controller::protocol::PollId;
use crate::app::model::drain::departure::{Grip, Hold, Question};
use crate::app::model::key::Key;
use crate::app::model::names::DEREGISTERED;
use crate::app::model::pod::Pod;
use crate::app::model::pool::record::PoolId;
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::{Judge, Plan};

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
            let (name, why) = (&service.key.name, &fault.message);
            self.doubt = Some(format!("Service {name} is misconfigured: {why}"));
        }
        if plan.judge == Judge::Nobody && pod.service_gate(&service.key.name).is_some() {
            let name = &service.key.name;
            self.doubt = Some(format!(
                "Service {name} gated it, and now names no balancer"
            ));
        }
        let registered = register.registration_of(&service.key);
        let registered = registered.flat_map(|(id, ports)| {
            ports
                .iter()
                .map(|port| (id.clone(), port.target_on(pod), None))
        });
        let named = plan.routes();
        let named = named.map(|(id, route)| (id, route.port.target_on(pod), Some(&route.zones)));
        for (id, port, zones) in registered.chain(named) {
            let balancer = catalog.balancer(&id.balancer);
            let can_ask = balancer.is_some_and(|it| it.allows(&pod.key.namespace, &id.pool));
            for address in plan.addresses(pod, port) {
                match can_ask {
                    true => drop(self.asks.insert((id.clone(), address), zones)),
                    false => self.doubt = Some(format!("{id} can no longer be asked")),
                }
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
    waiter: Waiter,
    /// When the pools were first asked. An older answer does not count.
    since: Option<Timestamp>,
    polls: BTreeSet<PollId>,
    existed: BTreeSet<PollId>,
    /// A pool that has let go is not asked again, so a later error takes nothing back.
    let_go: BTreeSet<(PoolId, SocketAddr)>,
}

impl Questions {
    pub fn about(pod: &Key) -> Self {
        Self {
            waiter: (pod.clone(), DEREGISTERED.into()),
            ..Self::default()
        }
    }

    /// The firmest hold on the pod, if there is any.
    pub fn ask(
        &mut self,
        places: Places<'_>,
        polls: &mut Polls,
        cx: &mut Context<'_>,
    ) -> Option<Hold> {
        let (waiter, queue) = (&self.waiter, &mut *cx.queue);
        let since = *self.since.get_or_insert(cx.now);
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

    pub fn end(&mut self, polls: &mut Polls, queue: &mut Queue) {
        for poll in std::mem::take(&mut self.polls) {
            polls.stop_waiting(&poll, &self.waiter, queue);
        }
    }

    /// For a pod that a pool may take back: what it has said so far no longer counts.
    pub fn forget_answers(&mut self) {
        self.let_go.clear();
    }
}
