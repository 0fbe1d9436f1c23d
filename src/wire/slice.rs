//! EndpointSlices, both ways.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::json::{Metadata, or_default};
use super::{Resource, Wire};
use crate::app::model::drain::stand_in::{PORT_NAME, StandIn};
use crate::app::model::early::{Endpoint, Shape, Slice, SlicePort};
use crate::app::model::key::Name;
use crate::app::model::names;
use crate::app::model::pod::Pod;
use crate::app::model::service::{Family, Service};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EndpointSlice<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    address_type: Family,
    #[serde(default, deserialize_with = "or_default")]
    ports: Vec<SlicePort>,
    #[serde(default, deserialize_with = "or_default")]
    endpoints: Vec<Item>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Item {
    addresses: Vec<IpAddr>,
    conditions: Conditions,
    target_ref: TargetRef,
    node_name: Option<Name>,
    zone: Option<Name>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Conditions {
    ready: bool,
    serving: bool,
    terminating: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct TargetRef {
    kind: Name,
    namespace: Name,
    name: Name,
    uid: Name,
}

impl Wire for Slice {
    type Slim = Self;
    const RESOURCE: Resource = Resource {
        labels: Some("endpointslice.kubernetes.io/managed-by=readygate.io"),
        ..Resource::new("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices")
    };

    fn decode(json: &str) -> serde_json::Result<Self> {
        let EndpointSlice {
            metadata,
            address_type,
            ports,
            endpoints,
        } = serde_json::from_str(json)?;
        let endpoint = |item: Item| {
            let Conditions {
                ready,
                serving,
                terminating,
            } = item.conditions;
            let TargetRef { name: pod, uid, .. } = item.target_ref;
            Some(Endpoint {
                ip: *item.addresses.first()?,
                pod,
                uid,
                node: item.node_name,
                zone: item.zone,
                ready,
                serving,
                terminating,
            })
        };
        let owner = |kind| (metadata.owner_references.iter()).find(|owner| &*owner.kind == kind);
        Ok(Self {
            key: metadata.key(),
            version: metadata.version(),
            service: metadata
                .label(names::SLICE_SERVICE)
                .unwrap_or_default()
                .into(),
            owner: owner("Service").map(|owner| (*owner.uid).into()),
            stands_in_for: owner("Pod").map(|owner| (*owner.name).into()),
            source: (metadata.annotation(names::TARGETS_OF))
                .filter(|name| names::is_object_name(name))
                .map(Name::from),
            shape: Shape {
                family: address_type,
                ports,
            },
            endpoints: endpoints.into_iter().filter_map(endpoint).collect(),
        })
    }
}

/// A new slice of `service`, for the API server to name.
pub fn encode(service: &Service, shape: &Shape, endpoints: &[Endpoint]) -> Value {
    let item = |endpoint: &Endpoint| {
        let Endpoint {
            ip,
            pod,
            uid,
            node,
            zone,
            ready,
            serving,
            terminating,
        } = endpoint.clone();
        Item {
            addresses: vec![ip],
            conditions: Conditions {
                ready,
                serving,
                terminating,
            },
            target_ref: TargetRef {
                kind: "Pod".into(),
                namespace: service.key.namespace.clone(),
                name: pod,
                uid,
            },
            node_name: node,
            zone,
        }
    };
    let mut labels =
        json!({names::SLICE_SERVICE: service.key.name, names::SLICE_MANAGER: names::MANAGER});
    if service.headless {
        labels["service.kubernetes.io/headless"] = "".into();
    }
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "generateName": format!("{}-", service.key.name),
            "labels": labels,
            "annotations": service.annotations.targets_of.as_ref().map(|source| json!({names::TARGETS_OF: source})),
            // No blockOwnerDeletion: it would take the right to update Services' finalizers.
            "ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": service.key.name, "uid": service.uid, "controller": true}],
        },
        "addressType": shape.family,
        "ports": shape.ports,
        "endpoints": endpoints.iter().map(item).collect::<Vec<_>>(),
    })
}

/// It goes with its pod, even if readygate is not there to delete it.
pub(crate) fn encode_stand_in(stand_in: &StandIn, pod: &Pod) -> Value {
    let (key, uid) = (&pod.key, &pod.uid);
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": stand_in.name,
            "namespace": key.namespace,
            "labels": {names::SLICE_SERVICE: stand_in.service, names::SLICE_MANAGER: names::MANAGER},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": key.name, "uid": uid}],
        },
        "addressType": stand_in.family,
        // The discard port: nothing is routed to it, but a slice with no number is passed over.
        "ports": [{"name": PORT_NAME, "port": 9}],
        "endpoints": [{
            "addresses": [stand_in.ip],
            "conditions": {"ready": true, "serving": true, "terminating": false},
            "nodeName": pod.node,
        }],
    })
}
