//! What part a Service has in a pool that readygate fills.
//!
//! A Service's registration is the pools and ports that last worked for it. Only a clear opt-out ends
//! one at once. After any other edit it goes on until the new pools have a healthy target, which for
//! a mistake is never.

use super::contents::{RegisteredPort, is_presumed};
use super::record::PoolId;
use crate::app::model::service::{Namespace, Port, Service};
use crate::app::model::settings::Settings;
use crate::app::model::settings::annotations::Choice;
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::{Judge, Plan};

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// Its pods join and leave the pool, on these ports.
    Fills(Vec<RegisteredPort>),
    /// It may no longer use the pool. The pods that are in it stay while they run, and none joins.
    Frozen,
    /// It names the pool, but no instance has shown yet that the pool exists.
    Awaits,
    /// It is moving here, and something else fills this pool.
    Observes,
    /// It now calls the same pool by another name, to which its targets pass.
    Renamed(PoolId),
    /// Its targets are to leave.
    Out,
}

/// What [`part`] needs to know beyond the plan.
pub trait Pools {
    /// The ports on which the Service is registered in a pool.
    fn registered(&self, id: &PoolId) -> Option<&[RegisteredPort]>;
    /// Whether the Service is registered in any pool but this one.
    fn is_registered_elsewhere(&self, id: &PoolId) -> bool;
    /// Whether an instance has listed the pool.
    fn was_listed(&self, id: &PoolId) -> bool;
    /// Whether every pool that the plan names has a healthy target of the Service's.
    fn all_serve(&self, plan: &Plan) -> bool;
}

/// The part of the Service with this `plan` in the pool `id`.
pub fn part(plan: &Plan, id: &PoolId, catalog: &Catalog, pools: &impl Pools) -> Part {
    let exists = |id: &PoolId| pools.registered(id).is_some() || pools.was_listed(id);
    let registered = pools.registered(id);
    match &plan.judge {
        Judge::Nobody | Judge::Probe { .. } => return Part::Out,
        Judge::Misconfigured(_) if registered.is_none() => return Part::Frozen,
        Judge::Misconfigured(_) => {}
        Judge::Pools { balancer, .. } if plan.names(id) => {
            return match balancer.registers() {
                true if let Some(ports) = registered.filter(|ports| is_presumed(ports))
                    && !pools.was_listed(id) =>
                {
                    Part::Fills(ports.to_vec())
                }
                true if exists(id) => {
                    let ports = plan.ports_in(&id.pool).cloned();
                    Part::Fills(ports.map(RegisteredPort::Known).collect())
                }
                true => Part::Awaits,
                false if pools.is_registered_elsewhere(id) => Part::Observes,
                false => Part::Out,
            };
        }
        Judge::Pools { .. } => match alias(plan, id, catalog) {
            Some(alias) if exists(&alias) => return Part::Renamed(alias),
            Some(_) if registered.is_none() => return Part::Frozen,
            None if pools.all_serve(plan) => return Part::Out,
            _ => {}
        },
    }
    let Some(ports) = registered else {
        return Part::Out;
    };
    let service = &plan.service;
    match catalog.balancer(&id.balancer) {
        Some(balancer) if balancer.allows(&service.key.namespace, &id.pool) => {
            let now = |port: &RegisteredPort| match port {
                RegisteredPort::Known(port) => {
                    RegisteredPort::Known(current(port, service).clone())
                }
                presumed => presumed.clone(),
            };
            Part::Fills(ports.iter().map(now).collect())
        }
        _ => Part::Frozen,
    }
}

/// The other name by which a plan calls the pool `id`.
pub fn alias(plan: &Plan, id: &PoolId, catalog: &Catalog) -> Option<PoolId> {
    let Judge::Pools { balancer, .. } = &plan.judge else {
        return None;
    };
    let old = catalog.balancer(&id.balancer)?;
    plan.pools()
        .find(|named| old.shares(&id.pool, balancer, &named.pool))
}

/// A registered port as the Service has it now, by its name or else its number.
fn current<'a>(port: &'a Port, service: &'a Service) -> &'a Port {
    let alike = || {
        service
            .ports
            .iter()
            .filter(|now| now.protocol == port.protocol)
    };
    let by_name = alike().find(|now| !now.name.is_empty() && now.name == port.name);
    by_name
        .or_else(|| alike().find(|now| now.number == port.number))
        .unwrap_or(port)
}

/// The warning for an edit that makes `service` opt out, given its Namespace as `defaults` has it.
pub fn opt_out_warning(
    catalog: &Catalog,
    service: &Service,
    defaults: Option<&Namespace>,
) -> Option<String> {
    let registration = catalog.registration(&service.key)?;
    let settings = Settings::resolve(service, defaults, None, Some(registration)).0;
    let opts_out = match settings.balancer {
        Choice::None => true,
        Choice::Probe => settings.probe.is_ok(),
        Choice::Balancer(_) => false,
    };
    let mut pools = registration
        .iter()
        .filter(|id| catalog.balancer(&id.balancer).is_some());
    let first = pools.next().filter(|_| opts_out)?;
    let others = match pools.count() {
        0 => String::new(),
        count => format!(", and {count} more,"),
    };
    Some(format!(
        "Service {} names no Balancer any more, so {first}{others} will be emptied of its pods",
        service.key.name
    ))
}
