//! Whether a Service's gate opens, and why. The first rule that matches wins.

pub mod pacing;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

use super::duration;
use super::names::{INJECT, one_line};
use super::pod::Pod;
use super::pool::verdict::{Finding, Verdict};
use super::settings::annotations::Choice;
use super::settings::plan::{Judge, Missing, Plan};
use crate::app::clock;

/// How long something may be missing before the gates that wait for it are released.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// The reason on a gate's condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Released,
    ContainersNotReady,
    WaitingForGroup,
    ToleratesUnready,
    TimedOut,
    Misconfigured,
    Healthy,
    NotHealthChecked,
    BalancerUnreachable,
    NotRegistered,
    Unhealthy,
    Waiting,
    GroupReady,
    GroupIncomplete,
}

impl Reason {
    pub fn opens(self) -> bool {
        use Reason::*;
        matches!(
            self,
            Released | ToleratesUnready | TimedOut | Healthy | NotHealthChecked | GroupReady
        )
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Released => "Released",
            Self::ContainersNotReady => "ContainersNotReady",
            Self::WaitingForGroup => "WaitingForGroup",
            Self::ToleratesUnready => "ToleratesUnready",
            Self::TimedOut => "TimedOut",
            Self::Misconfigured => "Misconfigured",
            Self::Healthy => "Healthy",
            Self::NotHealthChecked => "NotHealthChecked",
            Self::BalancerUnreachable => "BalancerUnreachable",
            Self::NotRegistered => "NotRegistered",
            Self::Unhealthy => "Unhealthy",
            Self::Waiting => "Waiting",
            Self::GroupReady => "GroupReady",
            Self::GroupIncomplete => "GroupIncomplete",
        }
    }
}

/// What a gate's condition should say.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub reason: Reason,
    pub message: String,
    /// What the gate is released for lack of.
    pub missing: Option<Missing>,
    /// When the passing of time alone would change it.
    pub expires: Option<Timestamp>,
}

impl Decision {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self {
            reason,
            message: one_line(message.as_ref(), 900),
            missing: None,
            expires: None,
        }
    }

    /// Whether the gate gives up waiting, which deserves a Warning Event.
    pub fn gives_up(&self) -> bool {
        self.reason == Reason::TimedOut || self.missing.is_some()
    }
}

/// Everything that the decision about one pod's gate for one Service rests on.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub pod: &'a Pod,
    pub service: &'a str,
    pub namespace_enabled: bool,
    /// `None` when the Service is gone.
    pub plan: Option<&'a Plan>,
    /// Since when the plan's fault has been that something is missing.
    pub missing_since: Option<Timestamp>,
    /// `None` when the pod is not a target, so that nobody was asked.
    pub verdict: Option<&'a Verdict>,
    /// Since when the verdict has been good, or the pool unknown.
    pub verdict_since: Timestamp,
    /// How much of `timeout` had run before the pod's group gate last closed.
    pub waited_before: Duration,
}

impl<'a> Facts<'a> {
    /// The facts before anybody has been asked, or anything timed.
    pub fn new(
        pod: &'a Pod,
        service: &'a str,
        namespace_enabled: bool,
        plan: Option<&'a Plan>,
    ) -> Self {
        Self {
            pod,
            service,
            namespace_enabled,
            plan,
            missing_since: None,
            verdict: None,
            verdict_since: Timestamp::MAX,
            waited_before: Duration::ZERO,
        }
    }
}

/// Whether `live`, fresh from the API server, bears out a release that was decided from the cache.
pub fn confirms(live: &Facts<'_>, release: &Decision) -> bool {
    match (screen(live), release.missing) {
        (Err(decision), _) => decision.reason == Reason::Released,
        (Ok(plan), Some(Missing::DefaultPool)) => plan.pool_is_a_default(),
        (Ok(plan), Some(_)) => plan.fault().is_some_and(|fault| fault.missing.is_some()),
        (Ok(_), None) => false,
    }
}

/// The rules that need neither a balancer nor a clock. `Ok` means that they leave the gate to those.
pub fn screen<'a>(facts: &Facts<'a>) -> Result<&'a Plan, Decision> {
    let Facts { pod, service, .. } = *facts;
    let released = |why: &str| {
        Err(Decision::new(
            Reason::Released,
            format!("Service {service} {why}"),
        ))
    };
    let Some(plan) = facts.plan else {
        return released("is gone");
    };
    if !facts.namespace_enabled {
        return released(&format!(
            "is in a namespace without the label {INJECT}=enabled"
        ));
    }
    if !plan.service.selects(pod) {
        return released("no longer selects the pod");
    }
    if plan.judge == Judge::Nobody {
        return released("names no balancer");
    }
    if !plan.has_port_for(pod) {
        return released("has no port for the pod");
    }
    if pod.containers_ready.is_none() {
        return Err(Decision::new(
            Reason::ContainersNotReady,
            "waiting for the pod's containers to be ready",
        ));
    }
    if pod.waits_for_group() {
        return Err(Decision::new(
            Reason::WaitingForGroup,
            "waiting for the gate readygate.io/group",
        ));
    }
    if plan.service.tolerates_unready() && plan.settings.balancer == Choice::Probe {
        return Err(Decision::new(
            Reason::ToleratesUnready,
            format!("Service {service} tolerates unready pods"),
        ));
    }
    Ok(plan)
}

/// `None` means that nothing is written: an open gate never closes.
pub fn decide(facts: &Facts<'_>, now: Timestamp) -> Option<Decision> {
    let pod = facts.pod;
    if pod.is_leaving() || pod.service_gate(facts.service)?.is_open() {
        return None;
    }
    let plan = match screen(facts) {
        Ok(plan) => plan,
        Err(decision) => return Some(decision),
    };
    let mut decision = judge(facts, plan);
    let give_up =
        missing_since(facts, plan).map(|(what, since)| (what, clock::after(since, PATIENCE)));
    let time_out = plan.settings.timeout.map(|timeout| {
        (
            timeout,
            clock::after(
                waiting_since(pod),
                timeout.saturating_sub(facts.waited_before),
            ),
        )
    });
    let said = &decision.message;
    if let Some((what, _)) = give_up.filter(|(_, at)| *at <= now) {
        let message = format!("missing for {}: {said}", duration::show(PATIENCE));
        return Some(Decision {
            missing: Some(what),
            ..Decision::new(Reason::Released, message)
        });
    }
    if let Some((timeout, _)) = time_out.filter(|(_, at)| *at <= now) {
        return Some(Decision::new(
            Reason::TimedOut,
            format!("opened after {}: {said}", duration::show(timeout)),
        ));
    }
    decision.expires = give_up
        .map(|(_, at)| at)
        .into_iter()
        .chain(time_out.map(|(_, at)| at))
        .min();
    Some(decision)
}

/// Since when only the balancer has stood between the pod and its traffic.
pub fn waiting_since(pod: &Pod) -> Timestamp {
    let group_opened = pod
        .group_gate()
        .and_then(|gate| gate.condition.as_ref()?.since);
    pod.containers_ready
        .max(group_opened)
        .unwrap_or(pod.created)
}

/// Adds up the spells that a pod has waited with its group gate open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stopwatch {
    containers_ready: Option<Timestamp>,
    running_since: Option<Timestamp>,
    earlier: Duration,
}

impl Stopwatch {
    /// The spells before the present one. Containers that restart set it back to zero.
    pub(crate) fn earlier_spells(&mut self, pod: &Pod, now: Timestamp) -> Duration {
        if self.containers_ready != pod.containers_ready {
            *self = Self {
                containers_ready: pod.containers_ready,
                ..Self::default()
            };
        }
        if !pod.waits_for_group() {
            self.running_since = Some(waiting_since(pod));
        } else if let Some(since) = self.running_since.take() {
            self.earlier += clock::between(since, now);
        }
        self.earlier
    }
}

fn missing_since(facts: &Facts<'_>, plan: &Plan) -> Option<(Missing, Timestamp)> {
    match (plan.fault(), facts.verdict) {
        (Some(fault), _) => fault.missing.zip(facts.missing_since),
        (None, Some(verdict))
            if verdict.finding == Finding::UnknownPool && plan.pool_is_a_default() =>
        {
            Some((Missing::DefaultPool, facts.verdict_since))
        }
        _ => None,
    }
}

fn judge(facts: &Facts<'_>, plan: &Plan) -> Decision {
    if let Some(fault) = plan.fault() {
        return Decision::new(Reason::Misconfigured, &fault.message);
    }
    let Some(verdict) = facts.verdict else {
        return match (plan.service.ip_of(facts.pod), &facts.pod.node) {
            (Some(_), Some(node)) => Decision::new(
                Reason::NotRegistered,
                format!("the pod is not a target while its Node {node} is NotReady"),
            ),
            _ if facts.pod.ips.is_empty() => {
                Decision::new(Reason::NotRegistered, "the pod has no address yet")
            }
            _ => Decision::new(
                Reason::Misconfigured,
                format!(
                    "the pod has no address in the first IP family of Service {}",
                    facts.service
                ),
            ),
        };
    };
    let (settle, said) = (plan.settings.settle, &verdict.message);
    // Measured up to the balancer's last answer, not up to now: silence proves nothing.
    if verdict.is_good() && clock::between(facts.verdict_since, verdict.as_of) < settle {
        return Decision::new(
            Reason::Waiting,
            format!("{said}; it must stay so for {}", duration::show(settle)),
        );
    }
    let hinted = || format!("{said}{}", early_endpoints_hint(plan));
    match verdict.finding {
        Finding::UnknownPool | Finding::PartlyUnknownPool => {
            Decision::new(Reason::Misconfigured, hinted())
        }
        Finding::Healthy => Decision::new(Reason::Healthy, said),
        Finding::Unchecked => Decision::new(Reason::NotHealthChecked, said),
        Finding::Unreachable => Decision::new(Reason::BalancerUnreachable, said),
        Finding::NotListed => Decision::new(Reason::NotRegistered, hinted()),
        Finding::Unhealthy => Decision::new(Reason::Unhealthy, said),
        Finding::Initial | Finding::Pending => Decision::new(Reason::Waiting, said),
    }
}

fn early_endpoints_hint(plan: &Plan) -> String {
    match &plan.judge {
        Judge::Pools { balancer, .. }
            if !balancer.registers()
                && balancer
                    .rules()
                    .is_some_and(|rules| rules.may_need_early_endpoints) =>
        {
            format!(
                ". A balancer that learns only of Ready pods needs early endpoints: route it to a Service annotated readygate.io/targets-of={}",
                plan.service.key.name
            )
        }
        _ => String::new(),
    }
}
