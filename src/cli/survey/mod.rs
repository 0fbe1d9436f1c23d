//! One look at a namespace or the cluster, from which `status`, `check` and `protect` work.

pub mod inquiry;
pub mod pod;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::Instant;

use self::inquiry::Unanswered;
use self::pod::LivePod;
use super::live;
use super::output::count;
use super::summary::{Summary, why_disabled};
use crate::app::cluster::api::Api;
use crate::app::cluster::index::{Change, Index};
use crate::app::model::early::{self, Slice};
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::Pod;
use crate::app::model::service::Service;
use crate::app::model::settings::annotations::Choice;
use crate::app::model::settings::plan::{Judge, Missing, Plan};
use crate::app::wire::Wire;
use crate::app::wire::findings::{Findings, Pool, PoolState};

const INQUIRIES_AT_ONCE: usize = 4;

#[derive(Debug, Default)]
pub struct Survey {
    pub index: Index,
    /// What may seem to be missing only because the user may not read it.
    pub unread: Vec<Missing>,
    pub pods: BTreeMap<Key, LivePod>,
    /// Whether the index has the early endpoints.
    pub has_slices: bool,
    /// For each Service that names a Balancer, once [`inquire`](Self::inquire) has run.
    pub findings: BTreeMap<Key, Result<Findings, Unanswered>>,
}

/// The pods in a namespace, or with `""` in all, that match `labels`.
pub async fn list_pods(
    api: &Api,
    index: &Index,
    namespace: &str,
    labels: Option<String>,
) -> anyhow::Result<Vec<LivePod>> {
    let decode = |json: &str| LivePod::decode(json, &index.catalog, Timestamp::now());
    let pods = api
        .list_with(Pod::RESOURCE, namespace, labels, decode)
        .await;
    pods.map_err(live::cause).context("cannot list pods")
}

impl Survey {
    /// Of one namespace, or with `""` of all. `home` is readygate's own.
    pub async fn take(api: &Api, home: &str, namespace: &str) -> anyhow::Result<Self> {
        let (index, unread) = live::catalog(api, home, namespace).await?;
        let mut survey = Self {
            index,
            unread,
            ..Self::default()
        };
        for pod in list_pods(api, &survey.index, namespace, None).await? {
            survey.add(pod);
        }
        let slices = live::list_if_allowed::<Slice>(api, namespace).await?;
        survey.has_slices = slices.is_some();
        for slice in slices.into_iter().flatten().map(Arc::new) {
            let change = Change::Slice(slice.key.clone(), Some(slice));
            survey.index.apply(change);
        }
        Ok(survey)
    }

    pub fn add(&mut self, live: LivePod) {
        let key = live.pod.key.clone();
        let change = Change::Pod(key.clone(), Some(live.pod.clone()));
        self.index.apply(change);
        self.pods.insert(key, live);
    }

    /// Asks readygate about each Service that names a Balancer. No question is begun after `deadline`.
    pub async fn inquire(&mut self, api: &Api, deadline: Option<Instant>) {
        let catalog = &self.index.catalog;
        // Each question to a webhook that is cut off takes its whole timeout.
        let is_silent = &Cell::new(false);
        let ask = |key: Key| async move {
            let answer = if !catalog.is_enabled(&key.namespace) {
                Err(Unanswered::NotEnabled)
            } else if is_silent.get() {
                Err(Unanswered::Silent)
            } else if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                Err(Unanswered::OutOfTime)
            } else {
                inquiry::ask(api, &key).await
            };
            is_silent.set(is_silent.get() || matches!(answer, Err(Unanswered::Silent)));
            (key, answer)
        };
        let asked = (self.plans().into_iter())
            .filter(|plan| matches!(plan.settings.balancer, Choice::Balancer(_)))
            .map(|plan| ask(plan.service.key.clone()));
        let answers = stream::iter(asked).buffer_unordered(INQUIRIES_AT_ONCE);
        self.findings = answers.collect().await;
    }

    /// Every Service's, in order.
    pub fn plans(&self) -> Vec<Plan> {
        let catalog = &self.index.catalog;
        let mut services: Vec<_> = catalog.services().collect();
        services.sort_by_key(|service| &service.key);
        let plans = services.into_iter();
        plans.map(|service| Plan::new(catalog, service)).collect()
    }

    pub fn found(&self, service: &Key) -> Option<&Findings> {
        self.findings.get(service)?.as_ref().ok()
    }

    /// A Service's pods, but for those that are terminating or finished.
    pub fn running<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = &'a Pod> {
        self.index.selected(service).filter(|pod| !pod.is_leaving())
    }

    /// Whether the user's rights hide what the Service's settings refer to, and readygate did not say.
    pub fn is_in_doubt(&self, plan: &Plan) -> bool {
        let missing = plan.fault().and_then(|fault| fault.missing);
        missing.is_some_and(|what| self.unread.contains(&what))
            && self.found(&plan.service.key).is_none()
    }

    /// What is wrong with a Service's settings. A fault that is in doubt is left out: it may well be none.
    pub fn problems(&self, plan: &Plan) -> Vec<String> {
        let catalog = &self.index.catalog;
        let mut problems = match self.found(&plan.service.key) {
            Some(findings) => findings.problems.clone(),
            None => plan.problems(catalog),
        };
        if let Some(fault) = plan.fault().filter(|_| self.is_in_doubt(plan)) {
            problems.retain(|problem| *problem != fault.message);
        }
        let (summary, namespace) = (Summary::of(plan), &plan.service.key.namespace);
        if (summary.is_gated() || summary.drain_seconds > 0) && !catalog.is_enabled(namespace) {
            let known = catalog.namespace(namespace);
            let why = why_disabled(namespace, known.is_some_and(|known| known.enabled));
            problems.push(format!("its pods get no gate and no drain: {why}"));
        }
        problems
    }

    /// Why the Service's Balancer is not reachable, if it is not.
    pub fn unreachable<'a>(&'a self, plan: &'a Plan) -> Option<&'a str> {
        match (self.found(&plan.service.key), &plan.judge) {
            (Some(findings), _) => findings.unreachable.as_deref(),
            (None, Judge::Pools { balancer, .. }) => balancer.failure(),
            _ => None,
        }
    }

    /// Whether a Service of an enabled namespace leaves its pods unprotected, and does not say that it
    /// means to. A headless one is for finding peers, and takes no Namespace's default either.
    pub fn asks_for_nothing(&self, plan: &Plan) -> bool {
        let service = &plan.service;
        self.index.catalog.is_enabled(&service.key.namespace)
            && !Summary::of(plan).asks_for_something()
            && service.annotations.balancer.is_none()
            && !service.selector.is_empty()
            && !service.headless
    }

    /// The pods to which a Service's early endpoints send traffic. `None` if they could not be read.
    pub fn early_pods<'a>(&'a self, mirror: &'a Key) -> Option<BTreeSet<&'a Name>> {
        let endpoints = (self.index.slices_of(mirror)).flat_map(|slice| &slice.endpoints);
        let ready = endpoints.filter(|endpoint| endpoint.ready && !endpoint.terminating);
        self.has_slices
            .then(|| ready.map(|endpoint| &endpoint.pod).collect())
    }

    /// A sentence if a Service's early endpoints lack a Ready pod of their source.
    pub fn early_gap(&self, mirror: &Service) -> Option<String> {
        let source = early::source(&self.index.catalog, mirror).ok()??;
        let listed = self.early_pods(&mirror.key)?;
        let is_lacking = |pod: &&Pod| pod.ready && !listed.contains(&pod.key.name);
        let lacking = self.running(source).filter(is_lacking).count();
        (lacking > 0).then(|| {
            let (pods, name) = (count(lacking, "Ready pod"), &source.key.name);
            format!("its early endpoints lack {pods} of Service {name}")
        })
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
