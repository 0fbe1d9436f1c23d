//! A Service as the commands know it: its plan, and what a replica said of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Survey;
use super::inquiry::Unanswered;
use crate::app::cli::output::count;
use crate::app::cli::summary::{Summary, why_disabled};
use crate::app::model::early;
use crate::app::model::key::Name;
use crate::app::model::pod::Pod;
use crate::app::model::service::Service;
use crate::app::model::settings::annotations::Choice;
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::Plan;
use crate::app::wire::findings::{Findings, Pool, PoolState};

pub struct LiveService<'a> {
    pub plan: Plan,
    pub summary: Summary,
    pub is_enabled: bool,
    /// `None` if no replica was asked.
    pub answer: Option<Result<&'a [Pool], &'a Unanswered>>,
    /// A replica's, or else what the catalog shows.
    pub findings: Findings,
    /// The user's rights hide what its settings refer to, and no replica said.
    pub is_in_doubt: bool,
    /// No replica said whether there is a default drain, and its pods look as if there were.
    may_take_default: bool,
    /// Its pods, or those of its early endpoints' source, but for the terminating and finished ones.
    pub running: Vec<&'a Pod>,
    /// `None` unless it has early endpoints that the user may read.
    pub early: Option<EarlyEndpoints<'a>>,
}

pub struct EarlyEndpoints<'a> {
    source: &'a Name,
    /// The pods that they send traffic to.
    pub ready: BTreeSet<&'a Name>,
}

impl<'a> LiveService<'a> {
    pub fn of(service: &'a Arc<Service>, survey: &'a Survey) -> Self {
        let (index, catalog) = (&survey.index, &survey.index.catalog);
        let plan = Plan::new(catalog, service);
        let answer = survey.answers.get(&service.key).map(Result::as_ref);
        let found = answer.and_then(Result::ok);
        let mut findings = found
            .cloned()
            .unwrap_or_else(|| Findings::of(&plan, catalog));
        let doubt = plan.fault().filter(|fault| {
            found.is_none() && (fault.missing).is_some_and(|what| survey.unread.contains(&what))
        });
        (findings.problems).retain(|problem| doubt.is_none_or(|fault| fault.message != *problem));

        let source = early::source(catalog, service).ok().flatten();
        let endpoints = (index.slices_of(&service.key)).flat_map(|slice| &slice.endpoints);
        let ready = endpoints.filter(|endpoint| endpoint.ready && !endpoint.terminating);
        let pods = index.selected(source.unwrap_or(service));
        let running = Vec::from_iter(pods.filter(|pod| !pod.is_leaving()));
        Self {
            summary: Summary::of(&plan),
            is_enabled: catalog.is_enabled(&service.key.namespace),
            answer: answer.map(|answer| answer.map(|findings| &*findings.pools)),
            findings,
            is_in_doubt: doubt.is_some(),
            may_take_default: survey.is_untold && running.iter().any(|pod| pod.hooked),
            running,
            early: source
                .filter(|_| survey.has_slices)
                .map(|source| EarlyEndpoints {
                    source: &source.key.name,
                    ready: ready.map(|endpoint| &endpoint.pod).collect(),
                }),
            plan,
        }
    }

    /// Whether it leaves its pods unprotected, and does not say that it means to. A headless one is
    /// for finding peers, and takes no Namespace's default either.
    pub fn asks_for_nothing(&self) -> bool {
        let service = &self.plan.service;
        self.is_enabled
            && !self.summary.asks_for_something()
            && !self.may_take_default
            && !self.opts_out()
            && !service.selector.is_empty()
            && !service.headless
    }

    fn opts_out(&self) -> bool {
        let written = &self.plan.service.annotations;
        written.balancer.is_some() || written.drain.is_some()
    }

    /// The pods that a default would protect if it were not headless, and that no other Service does.
    pub fn skipped_pods(&self, catalog: &Catalog) -> Vec<&'a Pod> {
        let service = &self.plan.service;
        if !self.is_enabled || !service.headless || self.opts_out() {
            return Vec::new();
        }
        let usual = catalog.settings(&Service {
            headless: false,
            publishes_unready: false,
            old_tolerance: None,
            ..(**service).clone()
        });
        let has_default = usual.balancer != Choice::None || usual.drain.seconds() > 0;
        let is_skipped = |pod: &&Pod| {
            let mut all = catalog.selecting(&pod.key.namespace, &pod.labels);
            let is_bare = |one: &Arc<Service>| {
                one.headless
                    && one.annotations.balancer.is_none()
                    && one.annotations.drain.is_none()
            };
            has_default && !pod.exempt && all.all(is_bare)
        };
        self.running.iter().copied().filter(is_skipped).collect()
    }

    /// A sentence if it asks for a gate or a drain where the webhook is not called.
    pub fn passed_over(&self, survey: &Survey) -> Option<String> {
        let why = || why_disabled(&survey.index.catalog, &self.summary.namespace);
        (self.summary.changes_pods() && !self.is_enabled)
            .then(|| format!("its pods get no gate and no drain: {}", why()))
    }

    /// A sentence if its early endpoints lack a Ready pod of their source.
    pub fn early_gap(&self) -> Option<String> {
        let EarlyEndpoints { source, ready } = self.early.as_ref()?;
        let is_lacking = |pod: &&&Pod| pod.ready && !ready.contains(&pod.key.name);
        let lacking = self.running.iter().filter(is_lacking).count();
        let pods = count(lacking, "Ready pod");
        (lacking > 0).then(|| format!("its early endpoints lack {pods} of Service {source}"))
    }
}

/// A sentence for a pool that does not send traffic to every Ready pod.
pub fn pool_trouble(pool: &Pool) -> Option<String> {
    match pool.state {
        PoolState::Serving | PoolState::NoPods => None,
        PoolState::Unknown | PoolState::Unreachable => Some(pool.message.clone()),
        PoolState::Checking | PoolState::Lacking => Some(format!(
            "traffic reaches {} of {}; {}",
            pool.healthy,
            count(pool.ready, "Ready pod"),
            pool.message
        )),
    }
}
