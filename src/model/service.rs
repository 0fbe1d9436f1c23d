//! The little that readygate keeps of Services, Namespaces and Nodes.

use std::net::{IpAddr, SocketAddr};

use super::key::{Key, Name};
use super::labels::Labels;
use super::names::{ARGO_HASH, PROBE_PORTS};
use super::pod::Pod;
use super::settings::annotations::{Annotations, problem};
use super::settings::discovery::Discovered;
pub use super::transport::Protocol;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub key: Key,
    pub uid: Name,
    /// Empty for an ExternalName Service, whose selector Kubernetes ignores.
    pub selector: Labels,
    pub ports: Vec<Port>,
    /// Empty until the API server has chosen them.
    pub families: Vec<Family>,
    pub headless: bool,
    pub external_name: bool,
    /// It has `externalTrafficPolicy: Local`.
    pub local: bool,
    /// `spec.publishNotReadyAddresses`.
    pub publishes_unready: bool,
    /// The old tolerate-unready annotation.
    pub old_tolerance: Option<bool>,
    /// The groups in GKE's `neg-status` annotation.
    pub negs: Vec<Discovered>,
    /// The ClusterIP and the port `hook`, if it is named as readygate's own Service is.
    pub hook_address: Option<SocketAddr>,
    pub annotations: Annotations,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub name: Name,
    pub number: u16,
    pub protocol: Protocol,
    pub app_protocol: Option<Name>,
    pub target: PortRef,
}

/// A port by number or by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortRef {
    Number(u16),
    Name(Name),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize,
)]
pub enum Family {
    IPv4,
    IPv6,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    pub key: Key,
    pub uid: Name,
    /// It has the label `readygate.io/inject=enabled`.
    pub enabled: bool,
    pub annotations: Annotations,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub key: Key,
    pub not_ready: bool,
    /// It takes no new pods, because it is being drained or removed.
    pub is_cordoned: bool,
    pub zone: Option<Name>,
}

impl Service {
    pub fn tolerates_unready(&self) -> bool {
        self.publishes_unready || self.old_tolerance == Some(true)
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.key.namespace == pod.key.namespace && self.selector.selects(&pod.labels)
    }

    /// Whether a pod that it selects and gates lacks that gate through a fault. After a blue-green
    /// promotion, Argo Rollouts points it at pods that got its drain and could never get its gate.
    pub(crate) fn gate_was_missed_by(&self, pod: &Pod) -> bool {
        pod.missed_gate(&self.key.name) && !(pod.hooked && self.selector.get(ARGO_HASH).is_some())
    }

    /// The pod's address in the Service's first IP family.
    pub fn ip_of(&self, pod: &Pod) -> Option<IpAddr> {
        match self.families.first() {
            Some(family) => family.ip(pod),
            None => pod.ips.first().copied(),
        }
    }

    /// Where `port` leads on this pod.
    pub fn address_of(&self, pod: &Pod, port: &Port) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.ip_of(pod)?, port.target_on(pod)?))
    }

    /// The ports with this name or number. TCP and UDP can share a number.
    pub fn ports_called<'a>(&'a self, name_or_number: &'a str) -> impl Iterator<Item = &'a Port> {
        self.ports
            .iter()
            .filter(move |port| port.is_called(name_or_number))
    }

    /// The ports that `probe` tries.
    pub(crate) fn probed_ports(&self) -> impl Iterator<Item = &Port> {
        self.tcp_ports()
            .filter(|port| match &self.annotations.probe_ports {
                Some(Ok(chosen)) => chosen.iter().any(|name| port.is_called(name)),
                _ => true,
            })
    }

    /// Makes a problem of a name in `probe-ports` that is no TCP port: to skip it could open gates unprobed.
    pub(crate) fn check_probed_ports(&mut self) {
        let Some(Ok(chosen)) = &self.annotations.probe_ports else {
            return;
        };
        let is_unknown = |name: &&Name| !self.tcp_ports().any(|port| port.is_called(name));
        if let Some(name) = chosen.iter().find(is_unknown) {
            let what = "the Service has no such TCP port; expected a port's name or number";
            let problem = problem(PROBE_PORTS, name, what);
            self.annotations.complain(|| problem.clone());
            self.annotations.probe_ports = Some(Err(problem));
        }
    }

    pub fn tcp_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports
            .iter()
            .filter(|port| port.protocol == Protocol::Tcp)
    }
}

impl Port {
    pub(crate) fn is_called(&self, name_or_number: &str) -> bool {
        *self.name == *name_or_number || name_or_number.parse() == Ok(self.number)
    }

    /// The target port on this pod, unless the pod has none by that name.
    pub(crate) fn target_on(&self, pod: &Pod) -> Option<u16> {
        match &self.target {
            PortRef::Number(number) => Some(*number),
            PortRef::Name(name) => {
                let mut ports = pod.ports.iter();
                ports
                    .find(|port| *port.name == **name && port.protocol == self.protocol)
                    .map(|port| port.number)
            }
        }
    }
}

impl Family {
    pub(crate) fn ip(self, pod: &Pod) -> Option<IpAddr> {
        pod.ips
            .iter()
            .copied()
            .find(|ip| ip.is_ipv4() == (self == Self::IPv4))
    }
}
