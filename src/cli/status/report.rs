//! What `status` says, from a survey. The types are its JSON output.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::app::admission::audit::{Flaw, Shortfall};
use crate::app::cli::summary::Summary;
use crate::app::cli::survey::Survey;
use crate::app::cli::survey::pod::{Hold, LivePod};
use crate::app::cli::survey::service::{LiveService, pool_trouble};
use crate::app::cli::survey::serving::UNTOLD;
use crate::app::clock;
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::{Gate, Pod};
use crate::app::model::settings::plan::Missing;
use crate::app::model::{gate, names};
use crate::app::wire::findings::Pool;

#[derive(Debug, Serialize)]
pub struct Overview {
    pub services: Vec<ServiceState>,
    pub unprotected: Vec<Unprotected>,
    pub pods: Vec<PodState>,
    pub warnings: Vec<String>,
}

/// A Service of an enabled namespace that asks for nothing.
#[derive(Debug, Serialize)]
pub struct Unprotected {
    pub namespace: Name,
    pub name: Name,
    pub pods: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceState {
    #[serde(flatten)]
    pub summary: Summary,
    /// The pods that it selects, but for those that are terminating or finished. With early endpoints,
    /// those of their source.
    pub pods: usize,
    pub ready: usize,
    pub waiting: usize,
    pub missed_gate: usize,
    pub missed_drain: usize,
    pub problems: Vec<String>,
    /// `None` unless it names a Balancer and readygate answered.
    pub pool_states: Option<Vec<Pool>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodState {
    pub namespace: Name,
    pub name: Name,
    pub services: Vec<Name>,
    pub ready: bool,
    pub terminating: bool,
    pub exempt: bool,
    pub gates: Vec<GateState>,
    /// The condition types that it would get if it were created now, and lacks.
    pub missed_gates: Vec<String>,
    pub missed_drain: bool,
    pub drain_problem: Option<DrainProblem>,
    /// Why `readygate-hook` keeps it from starting.
    pub hook_problem: Option<String>,
    /// While it terminates.
    pub held_by: Option<Hold>,
    /// `protect` has taken it from its ReplicaSet.
    pub being_replaced: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainProblem {
    pub reason: &'static str,
    pub message: String,
    pub replacing_helps: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GateState {
    #[serde(rename = "type")]
    pub name: Name,
    pub open: bool,
    #[serde(skip)]
    pub is_judged: bool,
    /// Empty until the controller has written the condition.
    pub reason: String,
    pub message: String,
    pub waiting_seconds: Option<u64>,
}

impl Overview {
    pub fn of(survey: &Survey, now: Timestamp) -> Self {
        let mut pods: BTreeMap<&Key, PodState> = (survey.pods.iter())
            .filter(|(_, live)| !live.pod.finished())
            .map(|(key, live)| (key, PodState::of(live, now)))
            .collect();

        let (mut services, mut unprotected) = (Vec::new(), Vec::new());
        for live in survey.services() {
            let service = live.plan.service.clone();
            if live.asks_for_nothing() {
                unprotected.push(Unprotected {
                    namespace: service.key.namespace.clone(),
                    name: service.key.name.clone(),
                    pods: live.running.len(),
                });
            }
            let mut state = ServiceState::of(live, survey);
            if !state.summary.asks_for_something() && state.problems.is_empty() {
                continue;
            }
            let gate = names::service_gate(&service.key.name);
            for pod in survey.index.selected(&service) {
                if let Some(pod) = pods.get_mut(&pod.key) {
                    pod.services.push(service.key.name.clone());
                    state.count(pod, &gate);
                }
            }
            services.push(state);
        }
        Self {
            services,
            unprotected,
            pods: pods.into_values().filter(PodState::matters).collect(),
            warnings: warnings(survey, now),
        }
    }
}

fn warnings(survey: &Survey, now: Timestamp) -> Vec<String> {
    let mut warnings = BTreeSet::from_iter(survey.is_untold.then(|| UNTOLD.to_owned()));
    for namespace in survey.index.catalog.namespaces() {
        let problems = namespace.annotations.problems.iter();
        warnings.extend(problems.map(|problem| format!("Namespace {}: {problem}", namespace.key)));
    }
    for why in survey.answers.values().filter_map(|one| one.as_ref().err()) {
        warnings.insert(format!(
            "some pools were not read, and may serve nothing: {why}"
        ));
        if survey.unread.contains(&Missing::Balancer) {
            let warning = "you may not list Balancers, so pools are neither shown nor checked";
            warnings.insert(warning.into());
        }
    }
    let of_install = (survey.installed.iter()).flat_map(|one| one.warnings(&survey.required, now));
    warnings.into_iter().chain(of_install).collect()
}

impl ServiceState {
    fn of(live: LiveService<'_>, survey: &Survey) -> Self {
        let (pools, mut problems) = (&live.findings.pools, live.findings.problems.clone());
        problems.extend(live.passed_over(survey));
        if let Some(why) = &live.findings.unreachable {
            let name = &live.summary.balancer;
            problems.push(format!("Balancer {name} is not reachable: {why}"));
        }
        problems.extend(pools.iter().filter_map(pool_trouble));
        problems.extend(live.early_gap());
        let mut summary = live.summary;
        (summary.pools).extend(pools.iter().map(|pool| pool.name.clone()));
        let ready = live.running.iter().filter(|pod| pod.ready).count();
        Self {
            summary,
            pods: live.running.len(),
            ready: live.early.map_or(ready, |early| early.ready.len()),
            waiting: 0,
            missed_gate: 0,
            missed_drain: 0,
            problems,
            pool_states: live.answer.and_then(Result::ok).map(Vec::from),
        }
    }

    fn count(&mut self, pod: &PodState, gate: &str) {
        if pod.terminating {
            return;
        }
        let holds = |own: &GateState| *own.name == *gate && !own.open;
        self.waiting += usize::from(pod.gates.iter().any(holds));
        self.missed_gate += usize::from(pod.missed_gates.iter().any(|missed| missed == gate));
        self.missed_drain += usize::from(pod.missed_drain && self.summary.drain_seconds > 0);
    }
}

impl PodState {
    fn of(live: &LivePod, now: Timestamp) -> Self {
        let LivePod { pod, audit, .. } = live;
        let gates = pod.gates.iter();
        Self {
            namespace: pod.key.namespace.clone(),
            name: pod.key.name.clone(),
            services: Vec::new(),
            ready: pod.ready,
            terminating: pod.terminating,
            exempt: pod.exempt,
            gates: gates.map(|gate| GateState::of(pod, gate, now)).collect(),
            missed_gates: audit.missed_gates.clone(),
            missed_drain: audit.drain.is_some(),
            drain_problem: audit.drain.as_ref().map(DrainProblem::of),
            hook_problem: live.delivery.failure.clone(),
            held_by: live.hold.clone(),
            being_replaced: live.is_stray(),
        }
    }

    fn matters(&self) -> bool {
        !(self.services.is_empty() && self.gates.is_empty() && self.missed_gates.is_empty())
            || self.missed_drain
            || self.hook_problem.is_some()
            || self.being_replaced
    }
}

impl DrainProblem {
    fn of(shortfall: &Shortfall) -> Self {
        Self {
            reason: match shortfall.flaw {
                Flaw::NoHook => "MissedDrain",
                Flaw::Outdated | Flaw::OwnLimit => "ShortDrain",
                Flaw::OwnHook | Flaw::Unwrappable => "OwnHook",
            },
            message: shortfall.message.clone(),
            replacing_helps: shortfall.is_mended_by_replacing(),
        }
    }
}

impl GateState {
    fn of(pod: &Pod, gate: &Gate, now: Timestamp) -> Self {
        let condition = gate.condition.as_ref();
        let waited = clock::between(gate::waiting_since(pod), now);
        Self {
            name: gate.name.clone(),
            open: gate.is_open(),
            is_judged: condition.is_some(),
            reason: condition.map_or("", |known| &known.reason).into(),
            message: condition.map_or("", |known| &known.message).into(),
            waiting_seconds: (!gate.is_open() && !pod.terminating).then_some(waited.as_secs()),
        }
    }
}
