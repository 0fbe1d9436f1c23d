//! The parts of a new pod that only the hook needs. Skimming empties some, so they are read from
//! the whole review, and only for a pod that is to get the hook.

use std::collections::{BTreeMap, HashMap};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::command;
use super::windows::{self, Affinity};
use crate::app::admission::Review;
use crate::app::wire::json::{Pairs, Text, or_default};
use crate::app::wire::lifecycle::{Handler, Lifecycle};

/// Far more than a real pod, and little enough to parse within a few times its size.
const MAX_REVIEW: usize = 512 << 10;
const INIT: &str = "initContainers";

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Pod<'a> {
    spec: Spec<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Spec<'a> {
    #[serde(deserialize_with = "or_default")]
    pub containers: Vec<Container<'a>>,
    pub init_containers: Option<Vec<Container<'a>>>,
    pub volumes: Option<Vec<Volume<'a>>>,
    pub termination_grace_period_seconds: Option<i64>,
    os: Option<Named<'a>>,
    #[serde(deserialize_with = "or_default")]
    node_selector: Pairs<'a>,
    #[serde(deserialize_with = "or_default")]
    affinity: Affinity<'a>,
}

/// A container or a native sidecar, and its place in the pod.
pub struct Taker<'a> {
    list: &'static str,
    pub position: String,
    pub container: &'a Container<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Volume<'a> {
    name: Text<'a>,
    pub image: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Probe {
    termination_grace_period_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Named<'a> {
    name: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Container<'a> {
    #[serde(deserialize_with = "or_default")]
    pub name: Text<'a>,
    pub lifecycle: Option<Lifecycle<'a>>,
    pub volume_mounts: Option<Vec<Mount<'a>>>,
    #[serde(deserialize_with = "or_default")]
    volume_devices: Vec<Mount<'a>>,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<Port<'a>>,
    #[serde(deserialize_with = "or_default")]
    resources: Resources,
    #[serde(deserialize_with = "or_default")]
    pub security_context: Security,
    liveness_probe: Option<Probe>,
    startup_probe: Option<Probe>,
    restart_policy: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Mount<'a> {
    name: Text<'a>,
    #[serde(alias = "devicePath")]
    mount_path: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Port<'a> {
    name: Option<Text<'a>>,
    container_port: u16,
    protocol: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    #[serde(deserialize_with = "or_default")]
    requests: BTreeMap<String, Quantity>,
    #[serde(deserialize_with = "or_default")]
    limits: BTreeMap<String, Quantity>,
}

/// A manifest may have a number where the API server has text.
#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Quantity {
    Text(String),
    Number(serde_json::Number),
}

/// Who a container runs as. Its privileges are left out: the init container needs none.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Security {
    run_as_user: Option<i64>,
    run_as_group: Option<i64>,
    run_as_non_root: Option<bool>,
    se_linux_options: Option<BTreeMap<String, String>>,
    seccomp_profile: Option<BTreeMap<String, String>>,
}

impl<'a> Spec<'a> {
    pub fn read(review: &'a str) -> Result<Self, String> {
        if review.len() > MAX_REVIEW {
            return Err(format!("it is larger than {} KiB", MAX_REVIEW >> 10));
        }
        let review = serde_json::from_str::<Review<Pod>>(review)
            .map_err(|error| format!("its spec cannot be read: {error}"))?;
        let pod = review.request.object;
        Ok(pod.map(|pod| pod.spec).unwrap_or_default())
    }

    pub fn may_run_on_windows(&self) -> bool {
        let os = self.os.as_ref().map(|os| &*os.name);
        windows::is_asked_for(os, &self.node_selector, &self.affinity)
    }

    pub fn volume(&self, name: &str) -> Option<&Volume<'a>> {
        (self.volumes.iter().flatten()).find(|volume| &*volume.name == name)
    }

    /// The containers, and then the native sidecars.
    pub fn running(&self) -> impl DoubleEndedIterator<Item = Taker<'_>> {
        let init = self.init_containers.as_deref().unwrap_or_default();
        let sidecars = Taker::all(INIT, init)
            .filter(|it| it.container.restart_policy.as_deref() == Some("Always"));
        Taker::all("containers", &self.containers).chain(sidecars)
    }

    /// Those that are to get the hook. A sidecar's own starts with the others', but one that has
    /// none gets SIGTERM only after they have ended.
    pub fn takers(&self) -> impl Iterator<Item = Taker<'_>> {
        (self.running()).filter(|it| !it.is_sidecar() || it.container.hook().is_some())
    }

    pub fn has_hook(&self) -> bool {
        self.takers().any(|it| command::is_ours(it.container))
    }

    /// With its position.
    pub fn init_container(&self, name: &str) -> Option<(usize, &Container<'a>)> {
        let mut all = self.init_containers.iter().flatten().enumerate();
        all.find(|(_, container)| &*container.name == name)
    }

    /// As a Service finds them: the first of a name, among the containers and then the sidecars.
    pub fn named_ports(&self) -> HashMap<&str, u16> {
        let ports = self.running().flat_map(|it| &it.container.ports);
        ports.rev().filter_map(Port::named_tcp).collect()
    }
}

impl<'a> Taker<'a> {
    fn all(
        list: &'static str,
        containers: &'a [Container<'a>],
    ) -> impl DoubleEndedIterator<Item = Self> {
        let all = containers.iter().enumerate();
        all.map(move |(position, container)| Self {
            list,
            position: position.to_string(),
            container,
        })
    }

    /// Its list, and its position there.
    pub fn at(&self) -> [&str; 2] {
        [self.list, &self.position]
    }

    pub fn is_sidecar(&self) -> bool {
        self.list == INIT
    }
}

impl<'a> Container<'a> {
    pub fn hook(&self) -> Option<&Handler<'a>> {
        self.lifecycle.as_ref()?.pre_stop.as_deref()
    }

    pub fn exec(&self) -> Option<&[Text<'a>]> {
        self.hook()?.command()
    }

    pub fn sleep(&self) -> Option<i64> {
        self.hook()?.sleep()
    }

    pub fn mounts(&self) -> impl Iterator<Item = &Mount<'a>> {
        (self.volume_mounts.iter().flatten()).chain(&self.volume_devices)
    }

    pub fn tcp_ports(&self) -> impl Iterator<Item = (&str, u16)> {
        self.ports.iter().filter_map(Port::named_tcp)
    }

    pub fn tcp_numbers(&self) -> impl Iterator<Item = u16> {
        let ports = self.ports.iter().filter(|port| port.is_tcp());
        ports.map(|port| port.container_port)
    }

    pub fn has_mount(&self, name: &str, path: &str) -> bool {
        self.mounts().any(|mount| mount.is(name, path))
    }

    /// The fields of the probes that can kill it, and have no grace period of their own.
    pub fn probes_without_grace(&self) -> impl Iterator<Item = &'static str> {
        let probes = [
            ("livenessProbe", &self.liveness_probe),
            ("startupProbe", &self.startup_probe),
        ];
        probes.into_iter().filter_map(|(field, probe)| {
            let grace = probe.as_ref()?.termination_grace_period_seconds;
            grace.is_none().then_some(field)
        })
    }

    pub fn resources(&self) -> Value {
        let Resources { requests, limits } = &self.resources;
        let lists = [("requests", requests), ("limits", limits)].into_iter();
        let lists = lists.filter(|(_, list)| !list.is_empty());
        Map::from_iter(lists.map(|(name, list)| (name.into(), json!(list)))).into()
    }
}

impl Mount<'_> {
    pub fn is(&self, name: &str, path: &str) -> bool {
        (&*self.name, &*self.mount_path) == (name, path)
    }

    /// `folder` is directly under the root.
    pub fn is_within(&self, folder: &str) -> bool {
        let mut parts = self.mount_path.split('/');
        parts.find(|part| !matches!(*part, "" | ".")) == folder.strip_prefix('/')
    }
}

impl Port<'_> {
    fn is_tcp(&self) -> bool {
        matches!(self.protocol.as_deref(), None | Some("TCP"))
    }

    fn named_tcp(&self) -> Option<(&str, u16)> {
        Some((self.name.as_deref()?, self.container_port)).filter(|_| self.is_tcp())
    }
}
