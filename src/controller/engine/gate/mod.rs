//! Follows each pod that has a closed gate: asks its pools, runs the rules, and offers the write.

pub mod stranded;
mod wait;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use self::stranded::Stranded;
use self::wait::{Answer, Wait};
use super::context::Context;
use super::group::Groups;
use super::pool::nudges::Nudges;
use super::pool::polls::Polls;
use super::queue::Queue;
use super::settings::Services;
use crate::app::clock;
use crate::app::controller::protocol::{Subject, Write};
use crate::app::index::{Index, Links};
use crate::app::model::gate::pacing::Pace;
use crate::app::model::gate::{self, Decision, Facts, Reason, Stopwatch};
use crate::app::model::key::{Key, Name};
use crate::app::model::names;
use crate::app::model::pod::{Gate, Pod};
use crate::app::model::pool::verdict::Finding;
use crate::app::wire::event::Event;

#[derive(Debug, Default)]
pub(super) struct Gates {
    pods: HashMap<Key, Followed>,
    /// The names of the pods that wait for a Service, whether or not it exists.
    waiting: Links<Key, Name>,
}

#[derive(Debug, Default)]
struct Followed {
    uid: Name,
    /// By condition type.
    gates: Box<[(Name, Progress)]>,
    /// The problem with its group's keys that has had its Event.
    announced: Option<String>,
}

#[derive(Debug, Default)]
struct Progress {
    pace: Pace,
    wait: Option<Wait>,
    stopwatch: Stopwatch,
}

/// The other parts of the engine that a gate depends on.
pub(super) struct Sources<'a> {
    pub services: &'a Services,
    pub groups: &'a Groups,
    pub polls: &'a mut Polls,
    pub stranded: &'a mut Stranded,
    pub nudges: &'a mut Nudges,
    /// Until the records are read, a Service that seems to have opted out may only be mistaken.
    pub knows_registrations: bool,
}

impl Gates {
    pub fn follows(&self, pod: &Key) -> bool {
        self.pods.contains_key(pod)
    }

    /// Queues the pods that wait for a Service.
    pub fn enqueue_waiting(&self, service: &Key, queue: &mut Queue) {
        for pod in self.waiting.get(service) {
            queue.add(Subject::Pod(service.sibling(pod.clone())));
        }
    }

    pub fn request_ended(&mut self, pod: &Key, now: Timestamp) {
        let Some(followed) = self.pods.get_mut(pod) else {
            return;
        };
        for (_, progress) in &mut followed.gates {
            progress.pace.wrote(now);
        }
    }

    /// How many pods wait, by their first closed gate's reason, and the longest that one with ready containers has.
    pub fn census(&self, index: &Index, now: Timestamp) -> (Vec<(&'static str, usize)>, Duration) {
        let (mut counts, mut oldest) = (BTreeMap::new(), Duration::ZERO);
        for (key, followed) in &self.pods {
            let mut reasons = followed
                .gates
                .iter()
                .filter_map(|(_, progress)| progress.pace.reason());
            let Some(reason) = reasons.find(|reason| !reason.opens()) else {
                continue;
            };
            *counts.entry(reason.as_str()).or_default() += 1;
            if let Some(pod) = index.pod(key).filter(|pod| pod.containers_ready.is_some()) {
                oldest = oldest.max(clock::between(gate::waiting_since(pod), now));
            }
        }
        (counts.into_iter().collect(), oldest)
    }

    /// Returns the write that is due.
    pub fn reconcile(
        &mut self,
        key: &Key,
        sources: &mut Sources<'_>,
        cx: &mut Context<'_>,
    ) -> Option<Write> {
        let mut before = self.pods.remove(key).unwrap_or_default();
        let pod = cx.index.pod(key).filter(|pod| !pod.is_leaving());
        if pod.is_none_or(|pod| pod.uid != before.uid) {
            self.forget(
                key,
                std::mem::take(&mut before).gates,
                sources.polls,
                cx.queue,
            );
        }
        let pod = pod?;

        let announced = group_problem(pod, cx.index);
        if let Some(problem) = announced.clone().filter(|_| announced != before.announced) {
            let reason = Reason::Misconfigured.as_str();
            cx.announce(Event::warning::<Pod>(key, pod.uid.clone(), reason, problem));
        }
        let mut earlier: BTreeMap<_, _> = before.gates.into_iter().collect();
        let (mut gates, mut due) = (Vec::new(), Vec::new());
        for gate in pod
            .gates
            .iter()
            .filter(|gate| gate.service().is_none() || !gate.is_open())
        {
            let mut progress = earlier.remove(&gate.name).unwrap_or_default();
            let decided = match gate.service() {
                Some(service) => self.decide(pod, gate, service, &mut progress, sources, cx),
                None => {
                    (sources.groups.decide(pod, cx.index, cx.now)).map(|(decision, hold)| Decided {
                        decision,
                        provisional: false,
                        hold,
                    })
                }
            };
            let is_settled = gate.is_open()
                && decided
                    .as_ref()
                    .is_none_or(|decided| decided.decision.reason.opens());
            if let Some(decision) =
                decided.and_then(|decided| pace(pod, gate, decided, &mut progress.pace, cx))
            {
                due.push((gate.name.clone(), decision));
            }
            if !is_settled {
                gates.push((gate.name.clone(), progress));
            }
        }
        self.forget(key, earlier, sources.polls, cx.queue);
        if !gates.is_empty() || announced.is_some() {
            let followed = Followed {
                uid: pod.uid.clone(),
                gates: gates.into(),
                announced,
            };
            self.pods.insert(pod.key.clone(), followed);
        }
        due.shrink_to_fit();
        (!due.is_empty()).then(|| Write::Gates(pod.clone(), due))
    }

    fn forget(
        &mut self,
        pod: &Key,
        gates: impl IntoIterator<Item = (Name, Progress)>,
        polls: &mut Polls,
        queue: &mut Queue,
    ) {
        for (gate, progress) in gates {
            if let Some(service) = gate.strip_prefix(names::SERVICE_GATE) {
                self.waiting.remove(&pod.sibling(service), &pod.name);
            }
            if let Some(wait) = progress.wait {
                wait.end(&(pod.clone(), gate), polls, queue);
            }
        }
    }

    fn decide(
        &mut self,
        pod: &Pod,
        gate: &Gate,
        service: &str,
        progress: &mut Progress,
        sources: &mut Sources<'_>,
        cx: &mut Context<'_>,
    ) -> Option<Decided> {
        let (index, now, key) = (cx.index, cx.now, pod.key.sibling(service));
        let planned = sources.services.get(&key);
        self.waiting.add(key, pod.key.name.clone());
        index.charge(planned.map_or(0, |planned| planned.plan.route_count()));
        let enabled = index.catalog.is_enabled(&pod.key.namespace);
        let mut facts = Facts::new(pod, service, enabled, planned.map(|planned| &planned.plan));
        facts.missing_since = planned.and_then(|planned| planned.missing_since);

        let plan = gate::screen(&facts)
            .ok()
            .filter(|plan| sources.stranded.is_target(&plan.service, pod, index));
        let waiter = (pod.key.clone(), gate.name.clone());
        Wait::renew(&mut progress.wait, plan, pod, &waiter, sources.polls, cx);
        let mut answer = Answer::default();
        if let Some((wait, plan)) = progress.wait.as_mut().zip(plan) {
            answer = wait.consult(plan, pod, &waiter, sources.polls, cx);
            facts.verdict_since = wait.verdict_since();
        }
        for binding in answer.unlisted {
            sources.nudges.nudge(binding, cx);
        }
        facts.verdict = answer.verdict.as_ref();
        facts.waited_before = progress.stopwatch.earlier_spells(pod, now);
        let decision = gate::decide(&facts, now)?;
        if decision.reason == Reason::Released
            && enabled
            && planned.is_some()
            && !sources.knows_registrations
        {
            return None;
        }
        let provisional = answer
            .verdict
            .is_some_and(|verdict| verdict.finding == Finding::Pending);
        Some(Decided {
            decision,
            provisional,
            hold: None,
        })
    }
}

struct Decided {
    decision: Decision,
    /// It only says that the first answer is on its way.
    provisional: bool,
    /// A change to the message alone is not written before this.
    hold: Option<Timestamp>,
}

/// The decision, if it is to be written now. Announces a gate that has stayed closed.
fn pace(
    pod: &Pod,
    gate: &Gate,
    decided: Decided,
    pace: &mut Pace,
    cx: &mut Context<'_>,
) -> Option<Decision> {
    let Decided {
        decision,
        provisional,
        hold,
    } = decided;
    pace.note(decision.reason, cx.now);
    if let Some(time) = decision.expires {
        cx.wake_at(time);
    }
    let event_due = pace.event_due(&decision.message);
    if event_due.is_some_and(|time| !cx.waits_until(time)) {
        let note = format!("{} is closed: {}", gate.name, decision.message);
        cx.announce(Event::warning::<Pod>(
            &pod.key,
            pod.uid.clone(),
            decision.reason.as_str(),
            note,
        ));
        pace.announced(&decision.message, cx.now);
        if let Some(time) = pace.event_due(&decision.message) {
            cx.wake_at(time);
        }
    }
    let due = pace.write_due(gate.condition.as_ref(), &decision, provisional)?;
    let reason = gate.condition.as_ref().map(|current| &*current.reason);
    let hold = hold.filter(|_| reason == Some(decision.reason.as_str()));
    (!cx.waits_until(due.max(hold.unwrap_or(due)))).then_some(decision)
}

fn group_problem(pod: &Pod, index: &Index) -> Option<String> {
    let (catalog, namespace) = (&index.catalog, &pod.key.namespace);
    let membership = pod
        .group
        .as_ref()
        .filter(|membership| membership.counts(catalog.kueue_groups(namespace)))?;
    membership
        .problem
        .clone()
        .filter(|_| catalog.is_enabled(namespace) && !pod.exempt)
}
