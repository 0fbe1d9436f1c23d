//! Services, Namespaces and Nodes.

use std::net::SocketAddr;

use serde::Deserialize;

use super::json::{Condition, MAX_LABELS, Metadata, NumberOrName, Object, Pairs, Text, or_default};
use super::{Resource, Wire, discovery};
use crate::app::model::key::Name;
use crate::app::model::names;
use crate::app::model::service::{Family, Namespace, Node, Port, PortRef, Protocol, Service};
use crate::app::model::settings::annotations::{Annotations, Scope, problem};

const MAX_PORTS: usize = 1024;
/// The name of the hook's port on readygate's Service.
const HOOK_PORT: &str = "hook";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    #[serde(rename = "type")]
    kind: Option<Text<'a>>,
    #[serde(rename = "clusterIP")]
    cluster_ip: Option<Text<'a>>,
    #[serde(deserialize_with = "or_default")]
    selector: Pairs<'a>,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<ServicePort>,
    #[serde(deserialize_with = "or_default")]
    ip_families: Vec<Family>,
    publish_not_ready_addresses: Option<bool>,
    external_traffic_policy: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServicePort {
    name: Option<Name>,
    port: u16,
    protocol: Option<Protocol>,
    app_protocol: Option<Name>,
    target_port: Option<NumberOrName>,
}

impl From<ServicePort> for Port {
    fn from(port: ServicePort) -> Self {
        let target = match port.target_port {
            Some(NumberOrName::Name(name)) if !name.is_empty() => PortRef::Name(name.into()),
            Some(NumberOrName::Number(number @ 1..)) => {
                PortRef::Number(number.try_into().unwrap_or(port.port))
            }
            _ => PortRef::Number(port.port),
        };
        Self {
            name: port.name.unwrap_or_default(),
            number: port.port,
            protocol: port.protocol.unwrap_or_default(),
            app_protocol: port.app_protocol,
            target,
        }
    }
}

impl Spec<'_> {
    fn hook_address(&self) -> Option<SocketAddr> {
        let mut ports = self.ports.iter();
        let port = ports.find(|port| port.name.as_deref() == Some(HOOK_PORT))?;
        let ip = self.cluster_ip.as_deref()?.parse().ok()?;
        Some(SocketAddr::new(ip, port.port))
    }
}

/// The annotations, with a problem for each setting that was written as a label.
fn annotations(scope: Scope, metadata: &Metadata<'_>) -> Annotations {
    let mut annotations = Annotations::parse(scope, metadata.annotation_pairs());
    for (key, value) in metadata
        .label_pairs()
        .filter(|pair| pair.0.starts_with(names::PREFIX))
    {
        let what = match (key, scope, value) {
            (names::INJECT, Scope::Namespace, "enabled" | "required" | "disabled") => continue,
            (names::INJECT, Scope::Namespace, _) => "expected enabled or required, in lower case",
            // Charts put their pods' labels on the Service too.
            (names::GROUP, ..) | (names::INJECT, _, "disabled") => continue,
            (names::INJECT, ..) => "this label does nothing here; expected on the Namespace",
            _ => "this label does nothing; expected an annotation",
        };
        annotations.complain(|| problem(key, value, what));
    }
    annotations
}

/// The spellings that Kubernetes accepted while it still read the annotation, in any case.
fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

impl Wire for Service {
    type Slim = Self;
    const RESOURCE: Resource = Resource::new("", "v1", "Service", "services");

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Object { metadata, spec, .. } = serde_json::from_str::<Object<Spec>>(json)?;
        let external_name = spec.kind.as_deref() == Some("ExternalName");
        let mut annotations = annotations(Scope::Service, &metadata);
        let tolerance = metadata.annotation(names::TOLERATE_UNREADY);
        if let Some(bad) = tolerance.filter(|value| boolean(value).is_none()) {
            annotations
                .complain(|| problem(names::TOLERATE_UNREADY, bad, "expected true or false"));
        }
        if spec.ports.len() > MAX_PORTS
            && (annotations.balancer.is_some() || annotations.targets_of.is_some())
        {
            let count = spec.ports.len();
            annotations.complain(|| {
                format!("the Service has {count} ports; readygate reads the first {MAX_PORTS}")
            });
        }
        // One pair more than a pod can match, so that a longer selector still selects nothing.
        let selector = spec.selector.iter().take(MAX_LABELS + 1);
        let mut service = Self {
            key: metadata.key(),
            uid: (*metadata.uid).into(),
            hook_address: (spec.hook_address()).filter(|_| &*metadata.name == names::OWN_SERVICE),
            selector: selector.filter(|_| !external_name).collect(),
            ports: spec
                .ports
                .into_iter()
                .take(MAX_PORTS)
                .map(Port::from)
                .collect::<Box<[_]>>()
                .into(),
            families: spec.ip_families,
            headless: spec.cluster_ip.as_deref() == Some("None"),
            external_name,
            local: spec.external_traffic_policy.as_deref() == Some("Local"),
            publishes_unready: spec.publish_not_ready_addresses.unwrap_or_default(),
            old_tolerance: tolerance.and_then(boolean),
            negs: metadata
                .annotation(names::NEG_STATUS)
                .map(discovery::neg_status)
                .unwrap_or_default(),
            annotations,
        };
        service.check_probed_ports();
        Ok(service)
    }
}

impl Wire for Namespace {
    type Slim = Self;
    const RESOURCE: Resource = Resource::new("", "v1", "Namespace", "namespaces");

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Object { metadata, .. } = serde_json::from_str::<Object>(json)?;
        Ok(Self {
            key: metadata.key(),
            uid: (*metadata.uid).into(),
            enabled: matches!(metadata.label(names::INJECT), Some("enabled" | "required")),
            annotations: annotations(Scope::Namespace, &metadata),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct NodeStatus<'a> {
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Condition<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct NodeSpec<'a> {
    unschedulable: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    taints: Vec<Taint<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Taint<'a> {
    key: Text<'a>,
}

/// The autoscalers taint a Node that they remove, and do not cordon it.
const REMOVAL_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

impl Wire for Node {
    type Slim = Self;
    const RESOURCE: Resource = Resource::new("", "v1", "Node", "nodes");

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Object {
            metadata,
            spec,
            status,
        } = serde_json::from_str::<Object<NodeSpec, NodeStatus>>(json)?;
        Ok(Self {
            key: metadata.key(),
            not_ready: status
                .conditions
                .iter()
                .any(|condition| &*condition.name == "Ready" && !condition.is_true()),
            is_cordoned: spec.unschedulable == Some(true)
                || (spec.taints.iter()).any(|taint| REMOVAL_TAINTS.contains(&&*taint.key)),
            zone: metadata
                .label("topology.kubernetes.io/zone")
                .map(Name::from),
        })
    }
}
