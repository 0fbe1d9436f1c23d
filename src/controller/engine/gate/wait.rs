//! One gate's questions to its pools, and how long their answer has stood.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use jiff::Timestamp;

use crate::app::controller::engine::context::Context;
use crate::app::controller::engine::pool::polls::{Polls, Waiter};
use crate::app::controller::engine::queue::Queue;
use crate::app::controller::protocol::PollId;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::pool::listing::State;
use crate::app::model::pool::verdict::{Finding, Question, Verdict};
use crate::app::model::settings::plan::{Judge, Plan, Route};

/// How many of a pod's ports `probe` tries at once. The next follow when all of these have passed.
const PROBED_AT_ONCE: usize = 8;

#[derive(Debug)]
pub(crate) struct Wait {
    asks: Box<[Ask]>,
    /// How many ports `probe` is done with.
    passed: usize,
    containers_ready: Option<Timestamp>,
    since: Timestamp,
    /// The kind of finding that it has had without a break, and since when.
    streak: (Finding, Timestamp),
}

#[derive(Debug, PartialEq)]
struct Ask {
    poll: PollId,
    /// The pool may list the pod at any of these.
    addresses: Box<[SocketAddr]>,
}

/// What the pools say of one pod.
#[derive(Default)]
pub(crate) struct Answer {
    /// That of all the pools together. `None` if there is none to ask.
    pub verdict: Option<Verdict>,
    /// The TargetGroupBindings whose pools lack the pod, or are still draining its address.
    pub unlisted: Vec<Key>,
}

impl Wait {
    /// Keeps `wait` only while the pod is a target of some `plan`. New questions, or containers that
    /// restarted, begin a new one, to which no earlier answer counts.
    pub fn renew(
        wait: &mut Option<Self>,
        plan: Option<&Plan>,
        pod: &Pod,
        waiter: &Waiter,
        polls: &mut Polls,
        cx: &mut Context<'_>,
    ) {
        let still_holds = |wait: &Self| {
            wait.containers_ready == pod.containers_ready
                && plan.is_some_and(|plan| wait.asks == asks(plan, pod, wait.passed))
        };
        if let Some(old) = wait.take_if(|wait| !still_holds(wait)) {
            old.end(waiter, polls, cx.queue);
        }
        if wait.is_none() {
            *wait = plan.and_then(|plan| Self::new(plan, pod, 0, cx.now));
        }
    }

    fn new(plan: &Plan, pod: &Pod, passed: usize, now: Timestamp) -> Option<Self> {
        let asks = asks(plan, pod, passed);
        (!asks.is_empty()).then_some(Self {
            asks,
            passed,
            containers_ready: pod.containers_ready,
            since: now,
            streak: (Finding::Pending, now),
        })
    }

    pub fn end(&self, waiter: &Waiter, polls: &mut Polls, queue: &mut Queue) {
        for ask in &self.asks {
            polls.stop_waiting(&ask.poll, waiter, queue);
        }
    }

    pub fn verdict_since(&self) -> Timestamp {
        self.streak.1
    }

    pub fn consult(
        &mut self,
        plan: &Plan,
        pod: &Pod,
        waiter: &Waiter,
        polls: &mut Polls,
        cx: &mut Context<'_>,
    ) -> Answer {
        loop {
            let answer = self.ask(plan, pod, waiter, polls, cx.queue);
            let Some(verdict) = &answer.verdict else {
                return answer;
            };
            if verdict.is_good()
                && matches!(plan.judge, Judge::Probe { .. })
                && let Some(next) = Self::new(plan, pod, self.passed + PROBED_AT_ONCE, cx.now)
            {
                std::mem::replace(self, next).end(waiter, polls, cx.queue);
                continue;
            }
            let kind = if verdict.is_good() {
                Finding::Healthy
            } else {
                verdict.finding
            };
            if kind != self.streak.0 {
                self.streak = (kind, cx.now);
            }
            return answer;
        }
    }

    fn ask(
        &self,
        plan: &Plan,
        pod: &Pod,
        waiter: &Waiter,
        polls: &mut Polls,
        queue: &mut Queue,
    ) -> Answer {
        let min_instances = match &plan.judge {
            Judge::Pools { balancer, .. } => balancer.spec.min_instances,
            _ => None,
        };
        let (mut verdicts, mut unlisted, since) = (Vec::new(), Vec::new(), self.since);
        let mut routes = routed(plan, pod).map(|routed| routed.1);
        for Ask { poll, addresses } in &self.asks {
            let route = routes.next();
            let pool = match poll {
                PollId::Pool(id) => id.to_string(),
                _ => "probe".into(),
            };
            let readings = polls.readings(poll);
            let verdict_on = |&address| {
                let question = Question {
                    pool: &pool,
                    address,
                    since,
                    min_instances,
                };
                Verdict::of(readings, question)
            };
            let Some(verdict) = addresses.iter().map(verdict_on).reduce(Verdict::or) else {
                continue;
            };
            // An earlier pod had the address. AWS's controller registers it again only when woken.
            let is_draining = |&address| {
                let mut answers = readings.iter().filter_map(|(_, reading)| reading.as_ref());
                answers.any(|reading| reading.state_of(address) == Some(State::Draining))
            };
            let is_missing =
                verdict.finding == Finding::NotListed || addresses.iter().any(is_draining);
            let mut answers = readings.iter().map(|(_, reading)| reading.as_ref());
            let is_early =
                answers.any(|reading| reading.is_none_or(|reading| reading.asked < since));
            let is_settling = verdict.is_good() && !plan.settings.settle.is_zero();
            let no_zones = BTreeSet::new();
            let zones = route.map_or(&no_zones, |route| &route.zones);
            polls.wait(poll, waiter, zones, is_early || is_settling, queue);
            if let Some(binding) = route.and_then(|route| route.binding.clone())
                && is_missing
            {
                unlisted.push(pod.key.sibling(binding));
            }
            verdicts.push(verdict);
        }
        Answer {
            verdict: verdicts.into_iter().reduce(Verdict::and),
            unlisted,
        }
    }
}

/// The plan's routes that lead somewhere on the pod.
fn routed<'a>(plan: &'a Plan, pod: &'a Pod) -> impl Iterator<Item = (Ask, &'a Route)> {
    plan.routes().filter_map(|(id, route)| {
        let (poll, addresses): (_, Box<[_]>) = (
            PollId::Pool(id),
            Box::from(plan.addresses(pod, route.port.target_on(pod))),
        );
        (!addresses.is_empty()).then_some((Ask { poll, addresses }, route))
    })
}

fn asks(plan: &Plan, pod: &Pod, passed: usize) -> Box<[Ask]> {
    let Judge::Probe { path } = &plan.judge else {
        return routed(plan, pod).map(|routed| routed.0).collect();
    };
    let (service, mut seen) = (&plan.service, BTreeSet::new());
    let addresses = service
        .probed_ports()
        .filter_map(|port| service.address_of(pod, port))
        .filter(|address| seen.insert(*address));
    let ask = |address| Ask {
        poll: PollId::Probe {
            pod: pod.uid.clone(),
            address,
            path: path.clone(),
        },
        addresses: [address].into(),
    };
    addresses
        .skip(passed)
        .take(PROBED_AT_ONCE)
        .map(ask)
        .collect()
}
