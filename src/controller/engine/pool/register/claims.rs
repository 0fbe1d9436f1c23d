//! The targets that a pool's Services ask for, its last targets included.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use jiff::Timestamp;

use super::present::View;
use crate::app::model::drain::successor::Successor;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::pool::record::{Claim, Record, Stage};
use crate::app::model::pool::registration::Part;
use crate::app::model::pool::target;
use crate::app::model::pool::verdict::Finding;
use crate::app::model::service::Service;
use crate::app::model::settings::plan::Plan;

/// The Services that have a part in a pool. One that is gone has none.
pub(super) type Parts<'a> = BTreeMap<Key, (&'a Plan, Part)>;

type Targets<'a> = Vec<(SocketAddr, &'a Pod)>;

#[derive(Default)]
pub(super) struct Claims<'a> {
    pub by_service: BTreeMap<Key, Claim<'a>>,
    /// When the first of the terminating pods that are held has to leave.
    pub last_until: Option<Timestamp>,
    /// Some Service has a pod that is not on its way out, fit or not.
    pub has_pods: bool,
}

impl<'a> Claims<'a> {
    pub fn new(parts: &Parts<'a>, record: &Record, view: &View<'a>, now: Timestamp) -> Self {
        let (mut claims, index) = (Self::default(), view.index);
        let (mut fit, mut draining) = (BTreeMap::new(), Vec::new());
        for (key, (plan, part)) in parts {
            let service = &*plan.service;
            let Part::Fills(ports) = part else {
                if *part == Part::Frozen {
                    claims.by_service.insert(key.clone(), Claim::Frozen);
                }
                continue;
            };
            let pods: Vec<&Pod> = index.selected(service).collect();
            let successor = Successor::among(pods.iter().copied());
            claims.has_pods |= successor != Successor::None;
            let mut targets = Targets::new();
            for pod in pods {
                let addresses = (ports.iter())
                    .filter_map(|port| Some((service.ip_of(pod)?, port.target_on(pod)?).into()));
                if target::is_fit(service, pod) {
                    targets.extend(addresses.map(|address| (address, pod)));
                } else if let Some(until) =
                    serves_until(plan, pod, successor, view).filter(|until| now < *until)
                {
                    let held =
                        addresses.filter(|address| may_stay(key, *address, pod, record, view));
                    draining.extend(held.map(|address| (key, address, pod, until)));
                }
            }
            fit.insert(key, (service, targets));
        }

        let has_healthy = !draining.is_empty()
            && fit
                .values()
                .any(|(service, targets)| any_healthy(service, targets, view));
        for (key, address, pod, until) in draining {
            // A pod that shares its address with a new one keeps that address up until its drain ends.
            if let Some((_, targets)) = fit.get_mut(key)
                && (!has_healthy || targets.iter().any(|target| target.0 == address))
            {
                targets.push((address, pod));
                claims.last_until = Some(claims.last_until.map_or(until, |first| first.min(until)));
            }
        }
        for (key, (service, mut targets)) in fit {
            // The last pod at an address stands for it.
            let rank = |pod| target::rank(service, pod, index.is_stranded(pod));
            targets.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| rank(a.1).cmp(&rank(b.1))));
            claims
                .by_service
                .insert(key.clone(), Claim::Targets { service, targets });
        }
        claims
    }
}

/// Until when a terminating pod can be a last target.
fn serves_until(
    plan: &Plan,
    pod: &Pod,
    successor: Successor,
    view: &View<'_>,
) -> Option<Timestamp> {
    let can = target::can_be_last(&plan.service, pod) && !view.index.is_stranded(pod);
    let drain = pod.drain.as_ref().filter(|_| can)?;
    let is_coming = view.index.is_coming(successor, pod);
    Some(drain.serves_until(plan.settings.drain.seconds(), is_coming))
}

/// Whether a terminating pod is still in the pool, and has not failed its checks.
fn may_stay(
    service: &Key,
    address: SocketAddr,
    pod: &Pod,
    record: &Record,
    view: &View<'_>,
) -> bool {
    let entry = record.get(service, address);
    entry.is_some_and(|entry| entry.stage != Stage::Leaving && entry.pod == pod.key.name)
        && view.finding(address) != Some(Finding::Unhealthy)
}

/// While the balancer says nothing, as just after a change of leader, a pod that serves counts.
fn any_healthy(service: &Service, targets: &Targets<'_>, view: &View<'_>) -> bool {
    let is_healthy = |&(address, pod): &(_, &Pod)| match view.finding(address) {
        Some(finding) => finding <= Finding::Unchecked,
        None => view.index.serves(service, pod),
    };
    targets.iter().any(is_healthy)
}
