//! What a new pod gets: its gates, and its drain.

use serde::Deserialize;
use serde_json::{Value, json};

use super::changes::Changes;
use super::hook;
use crate::app::model::group::Membership;
use crate::app::model::names::{self, DRAIN_ADDED, GROUP, GROUP_BY, GROUP_SIZE, HOOK, INJECT};
use crate::app::model::settings::annotations::problem;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::json::{Metadata, ReadinessGate, Text, or_default};

pub(super) const GRACE: [&str; 2] = ["spec", "terminationGracePeriodSeconds"];
/// Kubernetes' default `terminationGracePeriodSeconds`.
pub const DEFAULT_GRACE: i64 = 30;
/// Kubernetes' limit on the size of an object's annotations.
pub(super) const ANNOTATION_BYTES: usize = 256 * 1024;
/// A hook takes far more memory than the container that asks for it, so their number is bounded.
const MAX_CONTAINERS: usize = 1000;

/// What is absent matters as much as what is there: a patch that fails to apply fails the pod.
/// The fields that [`skim`](super::skim) lists arrive empty.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct NewPod<'a> {
    metadata: Option<Metadata<'a>>,
    spec: Option<Spec<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    #[serde(default, deserialize_with = "or_default")]
    containers: Vec<Container<'a>>,
    readiness_gates: Option<Vec<ReadinessGate<'a>>>,
    termination_grace_period_seconds: Option<i64>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Container<'a> {
    name: Option<Text<'a>>,
    lifecycle: Option<Lifecycle>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Option<Hook>,
}

#[derive(Deserialize)]
struct Hook {
    sleep: Option<Sleep>,
}

#[derive(Deserialize)]
struct Sleep {
    seconds: Option<i64>,
}

impl Container<'_> {
    fn hook(&self) -> Option<&Hook> {
        self.lifecycle.as_ref()?.pre_stop.as_ref()
    }

    fn sleep(&self) -> Option<i64> {
        self.hook()?.sleep.as_ref()?.seconds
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
    let has_time = (spec.termination_grace_period_seconds).is_none_or(|grace| grace > 0);
    if has_time
        && spec.containers.len() <= MAX_CONTAINERS
        && let Some(wanted) = catalog.wants_hook(namespace, &labels)
    {
        match hook::add(&mut changes, review, metadata, &wanted, catalog) {
            Ok(()) => return changes,
            Err(why) => changes.warn(&format!(
                "this pod gets a fixed drain of {}s in place of {}: {why}",
                wants.drain, wanted.range
            )),
        }
    }
    add_drain(
        &mut changes,
        metadata,
        spec,
        i64::try_from(wants.drain).unwrap_or_default(),
    );
    changes
}

fn warn_of_stray_keys(changes: &mut Changes, metadata: &Metadata<'_>) {
    for (key, value) in metadata.annotation_pairs() {
        if key.starts_with(names::PREFIX)
            && ![GROUP_SIZE, GROUP_BY, DRAIN_ADDED, HOOK].contains(&key)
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

fn add_drain(changes: &mut Changes, metadata: &Metadata<'_>, spec: &Spec<'_>, drain: i64) {
    let mut grace = spec
        .termination_grace_period_seconds
        .unwrap_or(DEFAULT_GRACE);
    // The mark alone may have been copied into a template. It counts only beside the hook that it describes.
    let marked = metadata
        .annotation(DRAIN_ADDED)
        .and_then(|seconds| seconds.parse::<i64>().ok());
    let describes_a_hook = |seconds: &i64| {
        *seconds > 0
            && spec
                .containers
                .iter()
                .any(|container| container.sleep() == Some(*seconds))
    };
    let added = marked.filter(describes_a_hook).unwrap_or(0);
    let is_ours = |container: &Container| {
        container
            .sleep()
            .is_some_and(|seconds| (1..=added).contains(&seconds))
    };

    // A later webhook may have cut the grace period below the sleep, which makes the pod invalid.
    if grace <= 0 {
        for (position, _) in spec
            .containers
            .iter()
            .enumerate()
            .filter(|(_, container)| is_ours(container))
        {
            changes.remove([
                "spec",
                "containers",
                &position.to_string(),
                "lifecycle",
                "preStop",
            ]);
        }
        return;
    }
    if grace < added {
        grace = grace.saturating_add(added);
        changes.add(GRACE, grace);
    }
    if drain == 0 {
        return;
    }
    if spec.containers.len() > MAX_CONTAINERS {
        return changes.warn(&format!(
            "a pod with more than {MAX_CONTAINERS} containers gets no drain from readygate"
        ));
    }

    let mut hooked = false;
    for (position, container) in spec.containers.iter().enumerate() {
        if container.hook().is_some() {
            if !is_ours(container) {
                let name = container.name.as_deref().unwrap_or_default();
                changes.warn(&format!("container {name:?} keeps its own preStop hook and gets no drain from readygate; the hook should last {drain}s"));
            }
            continue;
        }
        let (position, hook) = (position.to_string(), json!({"sleep": {"seconds": drain}}));
        match container.lifecycle {
            Some(_) => changes.add(
                ["spec", "containers", &position, "lifecycle", "preStop"],
                hook,
            ),
            None => changes.add(
                ["spec", "containers", &position, "lifecycle"],
                Value::from_iter([("preStop", hook)]),
            ),
        }
        hooked = true;
    }
    if hooked && drain > added {
        changes.add(GRACE, grace.saturating_add(drain - added));
        mark(changes, metadata, drain.to_string());
    }
}

/// Notes how much grace was added, unless that would take the annotations past their limit.
fn mark(changes: &mut Changes, metadata: &Metadata<'_>, seconds: String) {
    let used: usize = metadata
        .annotation_pairs()
        .map(|(key, value)| key.len() + value.len())
        .sum();
    match metadata.annotations {
        None => changes.add(["metadata", "annotations"], json!({DRAIN_ADDED: seconds})),
        Some(_) if used + DRAIN_ADDED.len() + seconds.len() > ANNOTATION_BYTES => {}
        Some(_) => changes.add(["metadata", "annotations", DRAIN_ADDED], seconds),
    }
}
