//! Pods.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::json::{self, Object, ReadinessGate, Text, or_default};
use super::lifecycle::{Handler, Lifecycle};
use super::{Resource, Wire, drain, probe};
use crate::app::model::drain::hook::Range;
use crate::app::model::group::Membership;
use crate::app::model::names;
use crate::app::model::pod::{Condition, Gate, NamedPort, Obstacle, Phase, Pod};
use crate::app::model::service::Protocol;

/// How many of a pod's probes its hook is told of.
const MAX_PROBES: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    node_name: Option<Text<'a>>,
    termination_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    containers: Vec<Container<'a>>,
    #[serde(deserialize_with = "or_default")]
    init_containers: Vec<Container<'a>>,
    #[serde(deserialize_with = "or_default")]
    readiness_gates: Vec<ReadinessGate<'a>>,
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Container<'a> {
    restart_policy: Option<Text<'a>>,
    lifecycle: Option<Lifecycle<'a>>,
    /// Parsed only once the pod is terminating.
    readiness_probe: Option<&'a RawValue>,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<ContainerPort<'a>>,
}

impl<'a> Container<'a> {
    fn hook(&self) -> Option<&Handler<'a>> {
        self.lifecycle.as_ref()?.pre_stop.as_deref()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct ContainerPort<'a> {
    name: Option<Text<'a>>,
    container_port: u16,
    protocol: Option<Protocol>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    phase: Option<Text<'a>>,
    #[serde(rename = "podIP")]
    ip: Option<Text<'a>>,
    #[serde(rename = "podIPs", deserialize_with = "or_default")]
    ips: Vec<PodIp<'a>>,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<json::Condition<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct PodIp<'a> {
    ip: Text<'a>,
}

impl Wire for Pod {
    type Slim = Self;
    const RESOURCE: Resource = Resource::new("", "v1", "Pod", "pods");

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Object {
            metadata,
            spec,
            status,
        } = serde_json::from_str::<Object<Spec, Status>>(json)?;
        let conditions: BTreeMap<&str, _> = (status.conditions.iter().rev())
            .map(|condition| (&*condition.name, condition))
            .collect();
        let condition = |name: &str| conditions.get(name).copied();
        let holds = |name: &str| condition(name).filter(|condition| condition.is_true());
        let (labels, created) = (
            metadata.labels(),
            metadata.creation_timestamp.unwrap_or_default(),
        );
        let terminating = metadata.deletion_timestamp.is_some();

        let (mut gates, mut seen) = (Vec::new(), BTreeSet::new());
        for name in spec
            .readiness_gates
            .iter()
            .map(|gate| &*gate.condition_type)
        {
            let ours = name == names::GROUP || name.starts_with(names::SERVICE_GATE);
            if ours && seen.insert(name) {
                gates.push(Gate {
                    name: name.into(),
                    condition: condition(name).map(slim_condition),
                });
            }
        }
        let mut ips: Vec<_> = status
            .ip
            .iter()
            .chain(status.ips.iter().map(|entry| &entry.ip))
            .filter_map(|ip| ip.parse().ok())
            .collect();
        ips.dedup();
        let sidecars = spec
            .init_containers
            .iter()
            .filter(|container| container.restart_policy.as_deref() == Some("Always"));
        let running = spec.containers.iter().chain(sidecars);
        let probe_bytes = || {
            let size = |container: &Container<'_>| {
                let mut ports = container.ports.iter();
                let named = |name: &str| {
                    let port = ports.find(|port| port.name.as_deref() == Some(name));
                    Some(port?.container_port)
                };
                probe::request_bytes(container.readiness_probe?.get(), *ips.first()?, named)
            };
            running.clone().filter_map(size).take(MAX_PROBES).collect()
        };
        let ports = running
            .clone()
            .flat_map(|container| &container.ports)
            .filter_map(|port| {
                Some(NamedPort {
                    name: port.name.as_deref()?.into(),
                    number: port.container_port,
                    protocol: port.protocol.unwrap_or_default(),
                })
            });
        let group = Membership::read(&labels, |key| metadata.annotation(key)).map(|membership| {
            let mut owners = metadata.owner_references.iter();
            let owner = owners
                .find(|owner| (&*owner.api_version, &*owner.kind) == ("apps/v1", "StatefulSet"));
            Box::new(Membership {
                stateful_set: owner.map(|owner| (*owner.name).into()),
                ..membership
            })
        });
        let hooks = spec.containers.iter().map(Container::hook);
        let hook_range = metadata.annotation(names::HOOK).and_then(Range::parse);
        let drain = drain::read(
            &metadata,
            hooks.clone().flatten(),
            hook_range,
            condition,
            probe_bytes,
        );
        let has_claim =
            (spec.volumes.iter()).any(|volume| volume.persistent_volume_claim.is_some());
        let scheduling = condition("PodScheduled").and_then(|it| it.reason.as_deref());
        let obstacle =
            match has_claim && ips.is_empty() && holds("PodReadyToStartContainers").is_none() {
                true => Some(Obstacle::Volume),
                false => (scheduling == Some("Unschedulable")).then_some(Obstacle::Unschedulable),
            };
        Ok(Self {
            key: metadata.key(),
            uid: (*metadata.uid).into(),
            version: metadata.version(),
            created,
            labels,
            node: spec
                .node_name
                .as_deref()
                .filter(|name| !name.is_empty())
                .map(Into::into),
            ips: ips.into(),
            ports: ports.collect(),
            phase: match status.phase.as_deref() {
                Some("Succeeded") if !terminating && holds("DisruptionTarget").is_none() => {
                    Phase::Succeeded
                }
                Some("Succeeded" | "Failed") => Phase::Ended,
                _ => Phase::Alive,
            },
            terminating,
            containers_ready: holds("ContainersReady")
                .map(|condition| condition.last_transition_time.unwrap_or(created)),
            ready: holds("Ready").is_some(),
            obstacle,
            gates: gates.into(),
            exempt: metadata.is_exempt(),
            hooked: spec.termination_grace_period_seconds == Some(0)
                || hooks.clone().all(|hook| hook.is_some()),
            hook_range,
            drain: drain.map(Box::new),
            group,
        })
    }
}

fn slim_condition(condition: &json::Condition<'_>) -> Condition {
    let open = condition.is_true();
    Condition {
        open,
        since: condition.last_transition_time,
        reason: condition.reason.as_deref().unwrap_or_default().into(),
        message: condition
            .message
            .as_deref()
            .filter(|_| !open)
            .unwrap_or_default()
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::app::fixtures::{pod, with};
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
        let whole = Pod::decode(&with(pod(1), large).to_string());
        let kept = whole.unwrap().bounded();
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
}
