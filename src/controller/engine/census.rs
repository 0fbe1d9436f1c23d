//! The gauges for each Service. They are empty unless leading, so that each pod and pool counts once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::Engine;
use crate::app::clock;
use crate::app::controller::protocol::PollId;
use crate::app::model::gate;
use crate::app::model::pool::census::{Counts, Targets, Waiting};

impl Engine {
    /// A pod counts for each gate that holds it.
    pub(in crate::app::controller) fn waiting_by_service(&self, now: Timestamp) -> Vec<Waiting> {
        let mut held = BTreeMap::<_, (usize, Duration)>::new();
        let pods = self.leader.iter().flat_map(|_| self.index.pods());
        for pod in pods.filter(|pod| !pod.is_leaving()) {
            for closed in pod.gates.iter().filter(|gate| !gate.is_open()) {
                let (count, oldest) = held
                    .entry((&pod.key.namespace, closed.service()))
                    .or_default();
                *count += 1;
                if pod.containers_ready.is_some() {
                    *oldest = clock::between(gate::waiting_since(pod), now).max(*oldest);
                }
            }
        }
        held.into_iter()
            .map(|((namespace, service), (pods, oldest))| Waiting {
                namespace: namespace.clone(),
                service: service.map(Into::into),
                pods,
                oldest,
            })
            .collect()
    }

    /// The pools that are being read, for each Service that names one or is registered in it.
    pub(in crate::app::controller) fn targets_by_service(&self) -> Vec<Targets> {
        let Some(leader) = &self.leader else {
            return Vec::new();
        };
        let (mut all, mut counted) = (Vec::new(), HashMap::new());
        for service in self.index.catalog.services() {
            let named = leader.services.get(&service.key).into_iter();
            let mut pools: BTreeSet<_> = named.flat_map(|planned| planned.plan.pools()).collect();
            let standing = leader.register.standing(&service.key);
            let registration = standing.and_then(|standing| standing.registration);
            pools.extend(registration.into_iter().flatten().cloned());
            for pool in pools {
                let count = || Counts::of(leader.polls.readings(&PollId::Pool(pool.clone())));
                if let Some(counts) = *counted.entry(pool.clone()).or_insert_with(count) {
                    all.push(Targets {
                        service: service.key.clone(),
                        pool,
                        counts,
                    });
                }
            }
        }
        all
    }
}
