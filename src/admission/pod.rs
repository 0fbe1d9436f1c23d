//! What a new pod gets: its gates, and its drain.

use serde::Deserialize;
use serde_json::json;

use super::changes::Changes;
use super::drain::{self, grace::DEFAULT_GRACE};
use crate::app::model::group::Membership;
use crate::app::model::names::{
    self, DRAIN_ADDED, GROUP, GROUP_BY, GROUP_SIZE, HOOK, INJECT, OWN_GRACE, OWN_SLEEP,
};
use crate::app::model::settings::annotations::problem;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::findings;
use crate::app::wire::json::{Metadata, ReadinessGate, Text, or_default};
use crate::app::wire::lifecycle::{Handler, Lifecycle};

/// A hook takes far more memory than the container that asks for it, so their number is bounded.
pub(super) const MAX_CONTAINERS: usize = 1000;

/// What is absent matters as much as what is there: a patch that fails to apply fails the pod.
/// The fields that [`skim`](super::skim) lists arrive empty.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct NewPod<'a> {
    metadata: Option<Metadata<'a>>,
    spec: Option<Spec<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Spec<'a> {
    #[serde(default, deserialize_with = "or_default")]
    pub containers: Vec<Container<'a>>,
    readiness_gates: Option<Vec<ReadinessGate<'a>>>,
    termination_grace_period_seconds: Option<i64>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Container<'a> {
    name: Option<Text<'a>>,
    pub lifecycle: Option<Lifecycle<'a>>,
}

impl NewPod<'_> {
    /// It is a command asking how readygate was started.
    pub fn is_inquiry(&self) -> bool {
        (self.metadata.as_ref()).is_some_and(|it| it.annotation(findings::ANNOTATION).is_some())
    }
}

impl Spec<'_> {
    pub fn grace(&self) -> i64 {
        (self.termination_grace_period_seconds).unwrap_or(DEFAULT_GRACE)
    }

    pub fn is_crowded(&self) -> bool {
        self.containers.len() > MAX_CONTAINERS
    }
}

impl<'a> Container<'a> {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    pub fn hook(&self) -> Option<&Handler<'a>> {
        self.lifecycle.as_ref()?.pre_stop.as_deref()
    }

    pub fn sleep(&self) -> Option<i64> {
        self.hook()?.sleep()
    }
}

/// `review` is the whole review that `pod` was skimmed from.
pub(super) fn admit(pod: &NewPod<'_>, review: &str, namespace: &str, catalog: &Catalog) -> Changes {
    let mut changes = Changes::default();
    let (Some(metadata), Some(spec)) = (&pod.metadata, &pod.spec) else {
        return changes;
    };
    if catalog.has_opted_out(namespace) || metadata.is_exempt() {
        return changes;
    }
    warn_of_stray_keys(&mut changes, metadata);

    let labels = metadata.labels();
    let wants = catalog.wants(namespace, &labels);
    let mut gates: Vec<String> = wants
        .gates
        .iter()
        .map(|service| names::service_gate(service))
        .collect();
    let membership = Membership::read(&labels, |key| metadata.annotation(key));
    if let Some(membership) =
        membership.filter(|membership| membership.counts(catalog.kueue_groups(namespace)))
    {
        gates.extend(membership.size.map(|_| GROUP.to_owned()));
        if let Some(problem) = &membership.problem {
            changes.warn(problem);
        }
    }
    add_gates(&mut changes, spec, &gates);
    let (pod, wanted) = (
        (metadata, spec, review),
        catalog.wants_hook(namespace, &labels),
    );
    drain::add(&mut changes, pod, wants.drain, wanted, catalog);
    changes
}

fn warn_of_stray_keys(changes: &mut Changes, metadata: &Metadata<'_>) {
    for (key, value) in metadata.annotation_pairs() {
        if key.starts_with(names::PREFIX)
            && ![
                GROUP_SIZE,
                GROUP_BY,
                DRAIN_ADDED,
                HOOK,
                OWN_GRACE,
                OWN_SLEEP,
            ]
            .contains(&key)
        {
            changes.warn(&problem(key, value, "unknown annotation; a pod takes group-size and group-by, and other settings go on its Service"));
        }
    }
    for (key, value) in metadata.label_pairs() {
        if key == INJECT && !value.eq_ignore_ascii_case("enabled") {
            changes.warn(&problem(key, value, "expected disabled"));
        } else if key.starts_with(names::PREFIX) && ![INJECT, GROUP].contains(&key) {
            changes.warn(&problem(
                key,
                value,
                "unknown label; a pod takes inject and group",
            ));
        }
    }
}

fn add_gates(changes: &mut Changes, spec: &Spec<'_>, gates: &[String]) {
    let present = spec.readiness_gates.as_deref();
    let is_new = |gate: &&String| {
        present
            .unwrap_or_default()
            .iter()
            .all(|known| *known.condition_type != ***gate)
    };
    let new = gates
        .iter()
        .filter(is_new)
        .map(|gate| json!({"conditionType": gate}));
    if present.is_some() {
        for gate in new {
            changes.add(["spec", "readinessGates", "-"], gate);
        }
    } else if !gates.is_empty() {
        changes.add(["spec", "readinessGates"], new.collect::<Vec<_>>());
    }
}
