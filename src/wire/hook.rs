//! What the termination gate reads of Services, Namespaces and pods, beside their other slim types.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{Condition, Object, Text, or_default};
use super::{Resource, Wire};
use crate::app::model::drain::hook::{Asked, Extras, HookedPod, Range, Stage};
use crate::app::model::names::{DEREGISTERED, DRAIN, HOOK, OWN_SERVICE};

/// The name of the hook's port on readygate's Service.
const PORT: &str = "hook";

/// A Service or a Namespace, and its [`Extras`].
pub(crate) struct WithExtras<W>(PhantomData<W>);

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct ServiceSpec<'a> {
    #[serde(rename = "clusterIP")]
    cluster_ip: Option<Text<'a>>,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<ServicePort<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct ServicePort<'a> {
    name: Option<Text<'a>>,
    port: u16,
}

impl<W: Wire> Wire for WithExtras<W> {
    type Slim = (Arc<W::Slim>, Extras);
    const RESOURCE: Resource = W::RESOURCE;

    fn decode(json: &str) -> serde_json::Result<Self::Slim> {
        Ok((Arc::new(W::decode(json)?), extras(json)?))
    }
}

pub(crate) fn extras(json: &str) -> serde_json::Result<Extras> {
    let Object { metadata, spec, .. } = serde_json::from_str::<Object<ServiceSpec>>(json)?;
    let hook_address = || {
        let mut ports = spec.ports.iter();
        let port = ports.find(|port| port.name.as_deref() == Some(PORT))?;
        let ip = spec.cluster_ip.as_deref()?.parse().ok()?;
        Some(SocketAddr::new(ip, port.port))
    };
    Ok(Extras {
        asked: metadata.annotation(DRAIN).and_then(Asked::parse),
        hook_address: hook_address().filter(|_| &*metadata.name == OWN_SERVICE),
    })
}

/// A pod, and what its hook is told if it has one.
pub(crate) struct WithHook<W>(PhantomData<W>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct PodSpec<'a> {
    node_name: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct PodStatus<'a> {
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Condition<'a>>,
}

#[derive(Deserialize)]
struct Deleted {
    metadata: Grace,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grace {
    deletion_grace_period_seconds: Option<i64>,
}

impl<W: Wire> Wire for WithHook<W> {
    type Slim = (W::Slim, Option<HookedPod>);
    const RESOURCE: Resource = W::RESOURCE;

    fn decode(json: &str) -> serde_json::Result<Self::Slim> {
        Ok((W::decode(json)?, hooked_pod(json)?))
    }
}

fn hooked_pod(json: &str) -> serde_json::Result<Option<HookedPod>> {
    // Most pods have no hook, and are not parsed again.
    if !json.contains(HOOK) {
        return Ok(None);
    }
    let Object {
        metadata,
        spec,
        status,
    } = serde_json::from_str::<Object<PodSpec, PodStatus>>(json)?;
    let mut conditions = status.conditions.iter();
    let is_released = conditions.any(|it| &*it.name == DEREGISTERED && it.is_true());
    let grace = serde_json::from_str::<Deleted>(json)?
        .metadata
        .deletion_grace_period_seconds;
    let grace = grace.and_then(|seconds| seconds.try_into().ok());
    let range = metadata.annotation(HOOK).and_then(Range::parse);
    Ok(range.map(|range| HookedPod {
        key: metadata.key(),
        uid: (*metadata.uid).into(),
        labels: metadata.labels(),
        node: spec.node_name.as_deref().map(Into::into),
        range,
        grace,
        stage: match metadata.deletion_timestamp {
            None => Stage::Running,
            Some(IgnoredAny) if is_released => Stage::Released,
            Some(IgnoredAny) => Stage::Held,
        },
    }))
}
