//! A Service's plan, as `status` and `explain` show it.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::app::model::key::Name;
use crate::app::model::settings::annotations::Choice;
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::{Judge, Plan};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: Name,
    pub name: Name,
    /// As in the annotation: a Balancer's name, `probe` or `none`.
    pub balancer: Name,
    #[serde(skip)]
    pub is_gated: bool,
    pub pools: BTreeSet<Name>,
    /// With `hook`, it is the sleep of a pod that cannot take the hook.
    pub drain_seconds: u64,
    /// `MIN..MAX`, if the drain is the hook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<String>,
    pub targets_of: Option<Name>,
}

impl Summary {
    pub fn of(plan: &Plan) -> Self {
        let routes = match &plan.judge {
            Judge::Pools { routes, .. } => &routes[..],
            _ => &[],
        };
        Self {
            namespace: plan.service.key.namespace.clone(),
            name: plan.service.key.name.clone(),
            balancer: match &plan.settings.balancer {
                Choice::None => "none".into(),
                Choice::Probe => "probe".into(),
                Choice::Balancer(name) => name.clone(),
            },
            is_gated: plan.settings.balancer != Choice::None,
            pools: routes.iter().map(|route| route.pool.clone()).collect(),
            drain_seconds: plan.settings.drain.seconds(),
            hook: plan.settings.hook_range().map(|range| range.to_string()),
            targets_of: plan.service.annotations.targets_of.clone(),
        }
    }

    pub fn changes_pods(&self) -> bool {
        self.is_gated || self.drain_seconds > 0
    }

    pub fn asks_for_something(&self) -> bool {
        self.changes_pods() || self.targets_of.is_some()
    }

    pub fn pool_list(&self) -> String {
        Vec::from_iter(self.pools.iter().cloned()).join(",")
    }

    pub fn drain(&self) -> String {
        match (&self.hook, self.drain_seconds) {
            (Some(range), _) => range.clone(),
            (None, 0) => "none".into(),
            (None, seconds) => format!("{seconds}s"),
        }
    }
}

/// Why the webhook passes over a namespace that is not enabled.
pub fn why_disabled(catalog: &Catalog, namespace: &str) -> String {
    if catalog
        .namespace(namespace)
        .is_some_and(|known| known.enabled)
    {
        format!("the webhook never matches namespace {namespace}")
    } else {
        format!("namespace {namespace} lacks the label readygate.io/inject=enabled or required")
    }
}
