//! A pod as the controller keeps it: bounded in size, and with its drain once it terminates.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::json::{self, Pairs, or_default};
use super::stopping::{Container, Owner, Spec};
use super::{Resource, Wire};
use crate::app::model::drain::departure::{Reason, Status};
use crate::app::model::drain::hook::Range;
use crate::app::model::drain::{Drain, Replacement, TerminationGate};
use crate::app::model::names::{self, one_line};
use crate::app::model::pod::{Gate, Pod};

/// How many open Service gates are kept, and how many closed ones. Further closed ones come into view
/// as these open.
const MAX_GATES: usize = 100;
const MAX_NAMED_PORTS: usize = 1024;

pub(crate) struct WatchedPod;

impl Wire for WatchedPod {
    type Slim = (Pod, Option<Drain>);
    const RESOURCE: Resource = Pod::RESOURCE;

    fn decode(json: &str) -> serde_json::Result<Self::Slim> {
        let mut pod = Pod::decode(json)?;
        bound(&mut pod);
        let drain = if pod.terminating { drain(json)? } else { None };
        Ok((pod, drain))
    }
}

fn bound(pod: &mut Pod) {
    if pod.gates.len() > MAX_GATES {
        let (mut open, mut closed) = (0, 0);
        let fits = |gate: &Gate| {
            let count = if gate.is_open() {
                &mut open
            } else {
                &mut closed
            };
            *count += usize::from(gate.service().is_some());
            *count <= MAX_GATES || gate.service().is_none()
        };
        pod.gates = std::mem::take(&mut pod.gates)
            .into_iter()
            .filter(fits)
            .collect();
    }
    // Longer than any that readygate writes.
    for condition in pod
        .gates
        .iter_mut()
        .filter_map(|gate| gate.condition.as_mut())
    {
        for (text, limit) in [(&mut condition.reason, 64), (&mut condition.message, 1000)] {
            if text.len() > limit {
                *text = one_line(text, limit).into();
            }
        }
    }
    if pod.ports.len() > MAX_NAMED_PORTS {
        pod.ports = pod.ports[..MAX_NAMED_PORTS].into();
    }
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Terminating<'a> {
    metadata: Deletion<'a>,
    #[serde(default, deserialize_with = "or_default")]
    spec: Spec,
    #[serde(default, deserialize_with = "or_default")]
    status: Conditions<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Deletion<'a> {
    /// When the grace period ends.
    deletion_timestamp: Timestamp,
    deletion_grace_period_seconds: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    annotations: Pairs<'a>,
    #[serde(default, deserialize_with = "or_default")]
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Conditions<'a> {
    #[serde(default, deserialize_with = "or_default")]
    conditions: Vec<json::Condition<'a>>,
}

/// `None` if no container has a `preStop` hook.
fn drain(json: &str) -> serde_json::Result<Option<Drain>> {
    let pod: Terminating = serde_json::from_str(json)?;
    let Terminating { metadata, spec, .. } = &pod;
    let grace = metadata.deletion_grace_period_seconds.unwrap_or(0);
    let grace = Duration::from_secs(grace.try_into().unwrap_or(0));
    let sleeps = spec.containers.iter().filter_map(Container::hook);
    let began = metadata.deletion_timestamp.checked_sub(grace).ok();
    Ok(began.zip(sleeps.clone().max()).map(|(began, sleep)| Drain {
        began,
        grace,
        sleep: Duration::from_secs(sleep.unwrap_or(0)),
        has_other_hook: sleeps.clone().any(|sleep| sleep.is_none()),
        gate: termination_gate(&pod),
    }))
}

fn termination_gate(pod: &Terminating<'_>) -> Option<TerminationGate> {
    let mut annotations = pod.metadata.annotations.iter();
    let (_, range) = annotations.find(|(key, _)| *key == names::HOOK)?;
    let Range { min, max } = Range::parse(range)?;
    let condition = |name: &str| {
        let mut conditions = pod.status.conditions.iter();
        conditions.find(|condition| *condition.name == *name)
    };
    let mut owners = pod.metadata.owner_references.iter();
    let controller = owners.find(|owner| owner.controller == Some(true));
    let was_evicted = condition("DisruptionTarget").is_some_and(json::Condition::is_true);
    Some(TerminationGate {
        min: Duration::from_secs(min),
        max: Duration::from_secs(max),
        replacement: match controller.map(|owner| owner.kind.as_str()) {
            None | Some("StatefulSet" | "DaemonSet") => Replacement::Never,
            Some(_) if was_evicted => Replacement::Likely,
            Some(_) => Replacement::Perhaps,
        },
        status: condition(names::DEREGISTERED).map(|condition| {
            let reason = match condition.reason.as_deref() {
                _ if condition.is_true() => Reason::Deregistered,
                Some(reason) if reason == Reason::LastTarget.as_str() => Reason::LastTarget,
                _ => Reason::InPool,
            };
            Status::new(reason, condition.message.as_deref().unwrap_or_default())
        }),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::app::fixtures::{at, pod, read, with};
    use crate::app::model::names::GROUP;

    #[test]
    fn what_is_kept_of_a_pod_is_bounded_and_closed_gates_come_into_view_as_others_open() {
        let name = |number| format!("service.readygate.io/s{number}");
        let gates: Vec<_> = (0..500)
            .map(name)
            .chain([GROUP.into()])
            .map(|name| json!({"conditionType": name}))
            .collect();
        let condition = |number| json!({"type": name(number), "status": if number < 300 { "True" } else { "False" }, "message": "x".repeat(2000)});
        let labels: Value = (0..500).map(|number| (format!("k{number}"), "")).collect();
        let conditions: Vec<_> = (0..500).map(condition).collect();
        let large = json!({"metadata": {"labels": labels}, "spec": {"readinessGates": gates}, "status": {"conditions": conditions}});
        let (kept, _) = &*read::<WatchedPod>(&with(pod(1), large));
        assert_eq!((kept.gates.len(), kept.labels.iter().count()), (201, 256));
        assert!(kept.group_gate().is_some() && kept.service_gate("s400").is_none());
        assert_eq!(
            kept.service_gate("s399")
                .unwrap()
                .condition
                .as_ref()
                .unwrap()
                .message
                .len(),
            1000
        );
    }

    #[test]
    fn a_drain_lasts_as_long_as_the_longest_hook_within_the_grace_period() {
        let serves_until = |hooks: &[Value], grace: i64| {
            let containers: Vec<_> = hooks
                .iter()
                .map(|hook| json!({"lifecycle": {"preStop": hook}}))
                .collect();
            let metadata =
                json!({"deletionTimestamp": at(grace), "deletionGracePeriodSeconds": grace});
            let pod = with(
                pod(1),
                json!({"metadata": metadata, "spec": {"containers": containers}}),
            );
            read::<WatchedPod>(&pod)
                .1
                .as_ref()
                .map(|drain| drain.serves_until(20, false))
        };
        let sleep = |seconds| json!({"sleep": {"seconds": seconds}});
        assert_eq!(serves_until(&[sleep(5), sleep(15)], 45), Some(at(14)));
        assert_eq!(serves_until(&[sleep(15)], 3), Some(at(2)));
        assert_eq!(
            serves_until(&[sleep(5), json!({"exec": {}})], 45),
            Some(at(19))
        );
        assert_eq!(serves_until(&[Value::Null], 45), None);
    }
}
