//! The decisions on a Service's gate and on a group's.

use std::time::Duration;

use jiff::Timestamp;

use super::convert::Convert;
use super::plan::Plan;
use super::pod::Pod;
use crate::app::api::group::Succeeded;
use crate::app::model::gate::{self as own, Decision, Reason, Stopwatch};
use crate::app::model::group::{self, Tally};
use crate::app::model::pool::verdict::Verdict;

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

    fn ask<T>(&self, question: impl FnOnce(&own::Facts<'_>) -> T) -> T {
        question(&own::Facts {
            pod: &self.pod.convert(),
            service: self.service,
            namespace_enabled: self.namespace_enabled,
            plan: self.plan.map(Plan::convert).as_ref(),
            missing_since: self.missing_since,
            verdict: self.verdict,
            verdict_since: self.verdict_since,
            waited_before: self.waited_before,
        })
    }
}

pub fn confirms(live: &Facts<'_>, release: &Decision) -> bool {
    live.ask(|live| own::confirms(live, release))
}

pub fn screen<'a>(facts: &Facts<'a>) -> Result<&'a Plan, Decision> {
    facts.ask(|facts| own::screen(facts).map(drop))?;
    (facts.plan).ok_or_else(|| Decision::new(Reason::Released, "the Service is gone"))
}

pub fn decide(facts: &Facts<'_>, now: Timestamp) -> Option<Decision> {
    facts.ask(|facts| own::decide(facts, now))
}

pub fn waiting_since(pod: &Pod) -> Timestamp {
    own::waiting_since(&pod.convert())
}

impl Stopwatch {
    pub fn read(&mut self, pod: &Pod, now: Timestamp) -> Duration {
        self.earlier_spells(&pod.convert(), now)
    }
}

impl Tally {
    pub fn of(
        members: &[(&Pod, bool)],
        remembered: &[Succeeded],
        last_size: Option<u32>,
    ) -> Option<Self> {
        let pods = Vec::from_iter(members.iter().map(|member| member.0.convert()));
        let members = Vec::from_iter(pods.iter().zip(members.iter().map(|member| member.1)));
        Self::count(&members, remembered, last_size)
    }
}

pub fn decide_group(pod: &Pod, namespace_enabled: bool, tally: Option<&Tally>) -> Option<Decision> {
    group::decide(&pod.convert(), namespace_enabled, tally)
}
