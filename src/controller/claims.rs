//! What a Service's plan asks of one pool.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crate::cluster::index::Index;
use crate::model::balancer::Balancer;
use crate::model::plan::{Judge, Plan};
use crate::model::pod::Pod;
use crate::model::record::{Claim, PoolId};
use crate::model::service::{Port, Service};
use crate::model::target;

pub(super) fn claim<'a>(plan: &'a Plan, id: &PoolId, index: &'a Index) -> Option<Claim<'a>> {
    let service = &*plan.service;
    let ports: Vec<_> = match &plan.judge {
        Judge::Misconfigured(_) => return Some(Claim::Frozen),
        Judge::Pools { balancer, routes }
            if balancer.key.name == id.balancer && balancer.registers() =>
        {
            routes
                .iter()
                .filter(|route| route.pool == id.pool)
                .map(|route| &route.port)
                .collect()
        }
        _ => Vec::new(),
    };
    if ports.is_empty() {
        return None;
    }
    let mut targets = targets(service, &ports, index);
    // Pods on the host's network can share an address; the same one must stand for it each time.
    targets.sort_unstable_by_key(|(address, pod)| (*address, pod.created, &pod.key.name));
    Some(Claim::Targets { service, targets })
}

/// The Service's targets in the same pool under another name, or through another Balancer.
pub(super) fn under_an_alias(
    plan: &Plan,
    (old, pool): (&Balancer, &str),
    index: &Index,
) -> BTreeSet<SocketAddr> {
    let Judge::Pools { balancer, routes } = &plan.judge else {
        return BTreeSet::new();
    };
    let aliases = routes
        .iter()
        .filter(|route| old.shares(pool, balancer, &route.pool));
    let ports: Vec<_> = aliases.map(|route| &route.port).collect();
    let targets = targets(&plan.service, &ports, index).into_iter();
    targets.map(|(address, _)| address).collect()
}

fn targets<'a>(
    service: &'a Service,
    ports: &[&Port],
    index: &'a Index,
) -> Vec<(SocketAddr, &'a Pod)> {
    let pods = index
        .selected(service)
        .filter(|pod| target::is_fit(service, pod));
    pods.flat_map(|pod| {
        ports
            .iter()
            .filter_map(move |port| Some((service.address_of(pod, port)?, pod)))
    })
    .collect()
}
