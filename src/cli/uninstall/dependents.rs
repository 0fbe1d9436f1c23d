//! What would break without readygate: pools that it fills, and early endpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::app::model::early::{self, Slice};
use crate::app::model::key::Key;
use crate::app::model::pool::contents::Found;
use crate::app::model::pool::record::PoolId;
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::{Judge, Plan};

/// A sentence for each. Records and slices count too: readygate may not have caught up with their Service.
pub fn list(
    catalog: &Catalog,
    records: &[Arc<Found>],
    slices: &[Slice],
    is_installed: bool,
) -> Vec<String> {
    let mut pools: BTreeMap<PoolId, BTreeSet<String>> = BTreeMap::new();
    let mut mirrors: BTreeSet<Key> = BTreeSet::new();
    for service in catalog.services() {
        if let Judge::Pools { balancer, routes } = Plan::new(catalog, service).judge
            && balancer.registers()
        {
            for route in routes {
                let id = PoolId {
                    balancer: balancer.key.name.clone(),
                    pool: route.pool,
                };
                pools.entry(id).or_default().insert(service.key.to_string());
            }
        }
        // The annotation outlasts an uninstall, and must not make the next one refuse.
        if is_installed && let Ok(Some(_)) = early::source(catalog, service) {
            mirrors.insert(service.key.clone());
        }
    }
    for found in records.iter().filter(|found| found.unreadable.is_none()) {
        let Some(id) = &found.id else { continue };
        // With any other Balancer, readygate has stopped touching the pool already.
        let balancer = catalog.balancer(&id.balancer);
        if balancer.is_some_and(|balancer| balancer.registers()) {
            let services = found.contents.record.services().map(Key::to_string);
            pools.entry(id.clone()).or_default().extend(services);
        }
    }
    let sliced = slices
        .iter()
        .map(|slice| slice.key.sibling(slice.service.clone()));
    mirrors.extend(sliced.filter(|service| catalog.service(service).is_some()));

    let pools = pools.into_iter().map(|(id, services)| {
        let (PoolId { balancer, pool }, services) = (id, Vec::from_iter(services).join(", "));
        format!("pool {pool} of Balancer {balancer} (Service {services}) would get no new pods, and keep the old ones")
    });
    let mirrors = (mirrors.iter()).map(|service| {
        format!("Service {service} would lose its early endpoints, and its traffic")
    });
    let unreadable = (records.iter().filter_map(|found| found.unreadable.as_ref()))
        .map(|why| format!("a pool may be in use, but its record cannot be read: {why}"));
    pools.chain(mirrors).chain(unreadable).collect()
}
