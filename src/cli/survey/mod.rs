//! One look at a namespace or the cluster, from which `status`, `check` and `protect` work.

pub mod hook;
pub mod inquiry;
pub mod install;
pub mod pod;
pub mod service;
pub mod serving;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::Instant;

use self::inquiry::Unanswered;
use self::install::Installed;
use self::pod::LivePod;
use self::service::LiveService;
use super::live;
use crate::app::cluster::api::Api;
use crate::app::index::{Change, Index};
use crate::app::install::NAME;
use crate::app::model::early::Slice;
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::Pod;
use crate::app::model::settings::annotations::Choice;
use crate::app::model::settings::plan::Missing;
use crate::app::wire::Wire;
use crate::app::wire::findings::Findings;

const INQUIRIES_AT_ONCE: usize = 4;

#[derive(Debug, Default)]
pub struct Survey {
    /// `None` for a user who may not look at it.
    pub installed: Option<Installed>,
    /// The enabled namespaces with `inject=required`.
    pub required: Vec<Name>,
    pub index: Index,
    /// What may seem to be missing only because the user may not read it.
    pub unread: Vec<Missing>,
    /// No replica said how it was started, so the catalog has no default drain and no true hook address.
    pub is_untold: bool,
    pub pods: BTreeMap<Key, LivePod>,
    /// Whether the index has the early endpoints.
    pub has_slices: bool,
    /// For each Service that names a Balancer, once [`inquire`](Self::inquire) has run.
    pub answers: BTreeMap<Key, Result<Findings, Unanswered>>,
}

/// The pods in a namespace, or in all, that match `labels`.
pub async fn list_pods(
    api: &Api,
    index: &Index,
    namespace: Option<&str>,
    labels: Option<String>,
) -> anyhow::Result<Vec<LivePod>> {
    let decode = |json: &str| LivePod::decode(json, &index.catalog, Timestamp::now());
    let pods = api
        .list_with(Pod::RESOURCE, namespace.unwrap_or_default(), labels, decode)
        .await;
    pods.map_err(live::cause).context("cannot list pods")
}

impl Survey {
    /// Of one namespace, or of all.
    pub async fn take(api: &Api, namespace: Option<&str>) -> anyhow::Result<Self> {
        let installed = Installed::read(api).await.ok();
        let home = installed.as_ref().map_or(NAME, |installed| &installed.home);
        let (mut index, unread) = live::catalog(api, home, namespace).await?;
        let is_untold = !serving::learn(api, &mut index.catalog).await;
        let mut required = live::required_namespaces(api, namespace).await?;
        required.retain(|name| index.catalog.is_enabled(name));
        let mut survey = Self {
            installed,
            required,
            index,
            unread,
            is_untold,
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
        let asked = (catalog.services())
            .filter(|service| matches!(catalog.settings(service).balancer, Choice::Balancer(_)))
            .map(|service| ask(service.key.clone()));
        let answers = stream::iter(asked).buffer_unordered(INQUIRIES_AT_ONCE);
        self.answers = answers.collect().await;
    }

    /// In the order of their keys.
    pub fn services(&self) -> Vec<LiveService<'_>> {
        let mut services: Vec<_> = self.index.catalog.services().collect();
        services.sort_by_key(|service| &service.key);
        let live = |service| LiveService::of(service, self);
        services.into_iter().map(live).collect()
    }
}
