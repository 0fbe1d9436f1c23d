//! Services, Namespaces, their annotations, and Nodes.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::convert::Convert;
use super::pod::Pod;
use crate::app::model::drain::setting::DrainSetting;
use crate::app::model::key::{Key, Name};
use crate::app::model::labels::Labels;
use crate::app::model::pool::target;
use crate::app::model::service::{self as own, Family, Port};
use crate::app::model::settings::annotations::{self as written, Choice, Pools, Scope};
use crate::app::model::settings::discovery::Discovered;
use crate::app::wire::Wire;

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
    /// `spec.publishNotReadyAddresses`.
    pub publishes_unready: bool,
    /// The old tolerate-unready annotation.
    pub old_tolerance: Option<bool>,
    /// The groups in GKE's `neg-status` annotation.
    pub negs: Vec<Discovered>,
    pub annotations: Annotations,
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
    pub zone: Option<Name>,
}

mirror!(Service, own::Service: key, uid, selector, ports, families, headless, external_name,
    publishes_unready, old_tolerance, negs; annotations; ..Default::default());
mirror!(Namespace, own::Namespace: key, uid, enabled; annotations;);
mirror!(Node, own::Node: key, not_ready, zone;; ..Default::default());
decode_as!(Service, own::Service);
decode_as!(Namespace, own::Namespace);
decode_as!(Node, own::Node);

impl Service {
    pub fn tolerates_unready(&self) -> bool {
        self.convert().tolerates_unready()
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.convert().selects(&pod.convert())
    }

    pub fn ip_of(&self, pod: &Pod) -> Option<IpAddr> {
        self.convert().ip_of(&pod.convert())
    }

    pub fn address_of(&self, pod: &Pod, port: &Port) -> Option<SocketAddr> {
        self.convert().address_of(&pod.convert(), port)
    }

    pub fn ports_called<'a>(&'a self, name_or_number: &'a str) -> impl Iterator<Item = &'a Port> {
        (self.ports.iter()).filter(move |port| port.is_called(name_or_number))
    }
}

impl Port {
    pub fn on(&self, pod: &Pod) -> Option<u16> {
        self.target_on(&pod.convert())
    }
}

impl Family {
    pub fn ip_of(self, pod: &Pod) -> Option<IpAddr> {
        self.ip(&pod.convert())
    }
}

pub fn is_fit(service: &Service, pod: &Pod) -> bool {
    target::is_fit(&service.convert(), &pod.convert())
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations {
    pub balancer: Option<Choice>,
    pub pool: Option<Result<Pools, String>>,
    pub settle: Option<Duration>,
    /// The inner `None` is `never`.
    pub timeout: Option<Option<Duration>>,
    /// Zero is `none`. For `auto` or a range, it is the sleep of a pod that cannot take the hook.
    pub drain: Option<Duration>,
    /// With `probe-ports`, those follow a `#`.
    pub probe_path: Option<Result<Name, String>>,
    pub targets_of: Option<Name>,
    pub kueue_groups: bool,
    /// A sentence for each bad value or unknown key, up to ten.
    pub problems: Vec<String>,
}

impl Annotations {
    pub fn parse<'a>(scope: Scope, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        written::Annotations::parse(scope, pairs).convert()
    }
}

impl Convert<written::Annotations> for Annotations {
    fn convert(&self) -> written::Annotations {
        let old = self.clone();
        let (probe_path, probe_ports) = match &old.probe_path {
            Some(Ok(both)) if let Some((path, ports)) = both.split_once('#') => (
                (!path.is_empty()).then(|| Ok(path.into())),
                Some(Ok(ports.split(',').map(Name::from).collect())),
            ),
            path => (path.clone(), None),
        };
        written::Annotations {
            balancer: old.balancer,
            pool: old.pool,
            settle: old.settle,
            timeout: old.timeout,
            drain: old.drain.map(DrainSetting::sleep_for),
            node_settle: None,
            probe_path,
            probe_ports,
            targets_of: old.targets_of,
            kueue_groups: old.kueue_groups,
            problems: old.problems,
        }
    }
}

impl Convert<Annotations> for written::Annotations {
    fn convert(&self) -> Annotations {
        let new = self.clone();
        Annotations {
            balancer: new.balancer,
            pool: new.pool,
            settle: new.settle,
            timeout: new.timeout,
            drain: new.drain.map(|drain| match drain {
                DrainSetting::Sleep(length) => length,
                other => Duration::from_secs(other.seconds()),
            }),
            probe_path: match (new.probe_path, new.probe_ports) {
                (path, None) => path,
                (path, Some(ports)) => Some(path.transpose().and_then(|path| {
                    Ok(format!("{}#{}", path.unwrap_or_default(), ports?.join(",")).into())
                })),
            },
            targets_of: new.targets_of,
            kueue_groups: new.kueue_groups,
            problems: new.problems,
        }
    }
}
