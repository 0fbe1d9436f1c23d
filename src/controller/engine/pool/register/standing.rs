//! What is known of one Service's pools, for the rules of its registration.

use std::collections::{BTreeMap, BTreeSet};

use super::present::View;
use super::tracked::Tracked;
use crate::app::controller::engine::pool::polls::Polls;
use crate::app::index::Index;
use crate::app::model::key::Key;
use crate::app::model::pool::contents::{RegisteredPort, is_presumed};
use crate::app::model::pool::record::{PoolId, Present};
use crate::app::model::pool::registration::{self, Pools};
use crate::app::model::pool::target;
use crate::app::model::settings::catalog::Registration;
use crate::app::model::settings::plan::Plan;

pub(super) struct PoolsOf<'a> {
    pub service: &'a Key,
    pub registration: Option<&'a Registration>,
    pub pools: &'a BTreeMap<PoolId, Box<Tracked>>,
    pub index: &'a Index,
    pub polls: &'a Polls,
}

impl PoolsOf<'_> {
    /// Whether the Service is registered in a pool that its plan does not name, by any name.
    pub fn is_moving(&self, plan: &Plan) -> bool {
        let mut registered = self.registration.into_iter().flatten();
        registered.any(|id| {
            !plan.names(id) && registration::alias(plan, id, &self.index.catalog).is_none()
        })
    }
}

impl Pools for PoolsOf<'_> {
    fn registered(&self, id: &PoolId) -> Option<&[RegisteredPort]> {
        let registrations = &self.pools.get(id)?.pool.contents().registrations;
        let view = View::new(id, self.index, self.polls);
        let is_disproved = || view.unknown().is_some() && !view.exists();
        (registrations.get(self.service)).filter(|ports| !(is_presumed(ports) && is_disproved()))
    }

    fn is_registered_elsewhere(&self, id: &PoolId) -> bool {
        self.registration
            .into_iter()
            .flatten()
            .any(|other| other != id)
    }

    fn was_listed(&self, id: &PoolId) -> bool {
        View::new(id, self.index, self.polls).exists()
    }

    fn all_serve(&self, plan: &Plan) -> bool {
        let service = &plan.service;
        let serves = |id: &PoolId| {
            let view = View::new(id, self.index, self.polls);
            let ports: Vec<_> = plan.ports_in(&id.pool).collect();
            let pods = (self.index.selected(service)).filter(|pod| target::is_fit(service, pod));
            let mut addresses = pods.flat_map(|pod| {
                ports
                    .iter()
                    .flat_map(|port| plan.addresses(pod, port.target_on(pod)))
            });
            view.exists() && addresses.any(|address| view.is_healthy(address))
        };
        plan.pools().collect::<BTreeSet<_>>().iter().all(serves)
    }
}
