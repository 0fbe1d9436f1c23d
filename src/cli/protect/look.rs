//! Reads what a step is decided from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use kube::core::Selector;

use super::view::{Member, Place, Pools, View};
use super::workload::{Deployment, ReplicaSet};
use crate::app::cli::live;
use crate::app::cli::survey::Survey;
use crate::app::cli::survey::inquiry::{self, Unanswered};
use crate::app::cli::survey::pod::{MARK, TEMPLATE_HASH, Workload};
use crate::app::clock;
use crate::app::cluster::api::Api;
use crate::app::model::key::Name;
use crate::app::model::pod::Pod;
use crate::app::model::service::Service;
use crate::app::model::settings::annotations::Choice;
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::Plan;
use crate::app::wire::Wire;

pub struct Looker<'a> {
    pub api: &'a Api,
    pub workload: &'a Workload,
    survey: &'a Survey,
    /// The survey's, with the Namespace and its Services as of the last thorough look.
    pub catalog: Catalog,
}

impl<'a> Looker<'a> {
    pub fn new(api: &'a Api, survey: &'a Survey, workload: &'a Workload) -> Self {
        Self {
            api,
            workload,
            survey,
            catalog: survey.index.catalog.clone(),
        }
    }

    /// A cheap look, which takes the pools to be well. It can show only that there is nothing to do.
    pub async fn glance(&self) -> anyhow::Result<View> {
        let mut view = self.read(Pools::default()).await?;
        view.pools.asked = clock::now();
        view.pools.read = self.pooled(&view);
        Ok(view)
    }

    /// The look before a write. The pods come last, so that they are the freshest.
    pub async fn thoroughly(&mut self, glance: &View) -> anyhow::Result<View> {
        self.refresh_catalog().await?;
        let mut view = self.read(self.ask(glance).await).await?;
        let taken = view.pods.iter().filter(|one| one.place != Place::Owned);
        let names = BTreeSet::from_iter(taken.filter_map(|one| one.set.clone()));
        for name in names {
            let set = self
                .api
                .get::<ReplicaSet>(&self.workload.key.sibling(name.clone()))
                .await;
            view.sets
                .extend(set.map_err(live::cause)?.map(|set| (name, set)));
        }
        Ok(view)
    }

    /// A sentence if the Service is misconfigured, and does not only seem so for lack of rights.
    pub fn fault(&self, service: &Name) -> Option<String> {
        let key = self.workload.key.sibling(service.clone());
        let plan = Plan::new(&self.catalog, self.catalog.service(&key)?);
        let fault = plan.fault()?;
        let is_hidden = (fault.missing).is_some_and(|what| self.survey.unread.contains(&what));
        (!is_hidden).then(|| format!("Service {service} is misconfigured: {}", fault.message))
    }

    async fn refresh_catalog(&mut self) -> anyhow::Result<()> {
        let name = &self.workload.key.namespace;
        let (namespaces, services) = tokio::try_join!(
            live::namespaces(self.api, Some(name)),
            live::list::<Service>(self.api, Some(name))
        )?;
        let known = self.catalog.services().map(|service| service.key.clone());
        for key in Vec::from_iter(known.filter(|key| key.namespace == *name)) {
            self.catalog.set_service(&key, None);
        }
        for new in namespaces.into_iter().map(Arc::new) {
            self.catalog.set_namespace(&new.key, Some(new.clone()));
        }
        for new in services.into_iter().map(Arc::new) {
            self.catalog.set_service(&new.key, Some(new.clone()));
        }
        Ok(())
    }

    /// The Services that select the pods or did so, and that name a Balancer.
    fn pooled(&self, view: &View) -> BTreeSet<Name> {
        let catalog = &self.catalog;
        let services = view.pods.iter().flat_map(|one| {
            let left = one.mark.iter().flat_map(|mark| &mark.services);
            let left = left.filter_map(|name| catalog.service(&one.pod.key.sibling(name.clone())));
            left.chain(catalog.selecting(&one.pod.key.namespace, &one.pod.labels))
        });
        services
            .filter(|service| matches!(catalog.settings(service).balancer, Choice::Balancer(_)))
            .map(|service| service.key.name.clone())
            .collect()
    }

    async fn ask(&self, view: &View) -> Pools {
        let mut pools = Pools {
            asked: clock::now(),
            ..Pools::default()
        };
        for name in self.pooled(view) {
            match inquiry::ask(self.api, &self.workload.key.sibling(name.clone())).await {
                Ok(findings) => pools.add(&name, &findings),
                // The gates are then all that there is to go by.
                Err(Unanswered::Forbidden) => {}
                Err(why) => {
                    pools.doubt = Some(format!("Service {name}'s pools were not read: {why}"))
                }
            }
            pools.doubt = self.fault(&name).or(pools.doubt);
        }
        pools
    }

    async fn read(&self, pools: Pools) -> anyhow::Result<View> {
        let deployment = self.api.get::<Deployment>(&self.workload.key).await;
        let deployment = deployment.map_err(live::cause)?;
        let mut pods = BTreeMap::new();
        if let Some(deployment) = &deployment {
            let selector = Selector::try_from(deployment.selector.clone())?;
            pods.extend(self.list(selector.to_string(), "").await?);
        }
        // A pod that is out of its Services may have left the Deployment's selector too.
        let freed = self.list(format!("!{TEMPLATE_HASH}"), MARK).await?;
        for (name, one) in freed {
            if one.place == Place::Out || !pods.contains_key(&name) {
                pods.insert(name, one);
            }
        }
        Ok(View {
            deployment,
            sets: BTreeMap::new(),
            pods: pods.into_values().collect(),
            pools,
        })
    }

    /// Pods whose JSON lacks `words` are not decoded.
    async fn list(&self, labels: String, words: &str) -> anyhow::Result<Vec<(Name, Member)>> {
        let decode = |json: &str| match json.contains(words) {
            true => Member::decode(json, self.workload, &self.catalog, Timestamp::now()),
            false => Ok(None),
        };
        let namespace = &self.workload.key.namespace;
        let pods = self
            .api
            .list_with(Pod::RESOURCE, namespace, Some(labels), decode)
            .await;
        let pods = pods.map_err(live::cause).context("cannot list pods")?;
        Ok((pods
            .into_iter()
            .flatten()
            .map(|one| (one.name().clone(), one)))
        .collect())
    }
}
