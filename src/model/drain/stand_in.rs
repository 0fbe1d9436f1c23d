//! The stand-in: an EndpointSlice that keeps a terminating pod's Node healthy under
//! `externalTrafficPolicy: Local`, until the balancer uses another Node.

use std::net::IpAddr;
use std::time::Duration;

use crate::app::model::key::Name;
use crate::app::model::names;
use crate::app::model::pod::Pod;
use crate::app::model::service::{Family, Service};
use crate::app::model::settings::catalog::Catalog;

/// No Service port has this name, so the slice routes nothing.
pub const PORT_NAME: &str = "readygate";
/// The default of `readygate.io/node-settle`.
const NODE_SETTLE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct StandIn {
    /// It follows from the rest, so no leader can make a second.
    pub name: Name,
    pub service: Name,
    pub family: Family,
    pub ip: IpAddr,
}

impl StandIn {
    /// One for each of the Service's IP families.
    pub fn all(service: &Service, pod: &Pod) -> impl Iterator<Item = Self> {
        service.families.iter().filter_map(|&family| {
            let service = service.key.name.clone();
            Some(Self {
                name: names::derived(&format!("{service} stand-in {family:?} {}", pod.uid)).into(),
                service,
                family,
                ip: family.ip(pod)?,
            })
        })
    }
}

impl Catalog {
    /// How long a balancer needs to use a Node that has got a Ready pod. `None` if the Service has no stand-ins.
    pub fn node_settle(&self, service: &Service) -> Option<Duration> {
        let defaults = self.namespace(&service.key.namespace);
        let written =
            (service.annotations.node_settle).or_else(|| defaults?.annotations.node_settle);
        let is_free = service.ports.iter().all(|port| &*port.name != PORT_NAME);
        let applies = service.local && is_free && self.settings(service).hook_range().is_some();
        Some(written.unwrap_or(NODE_SETTLE)).filter(|settle| applies && !settle.is_zero())
    }
}
