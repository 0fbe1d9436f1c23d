//! A model of a load balancer, and of the task that polls one of its pools.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;

use crate::app::clock::after;
use crate::app::controller::protocol::{PollId, PollSpec, Report};
use crate::app::model::pool::listing::{Failure, Listing, State};
use crate::app::model::pool::order::{Joining, Order};
use crate::app::model::pool::verdict::Reading;

/// Somebody else's server, in every pool. It is down, so that it keeps no pool lit.
pub const STRANGER: SocketAddr = SocketAddr::new(
    std::net::IpAddr::V4(std::net::Ipv4Addr::new(10, 9, 9, 9)),
    8080,
);

pub type Servers = BTreeMap<SocketAddr, State>;

pub fn empty_pool() -> Servers {
    [(STRANGER, State::Unhealthy)].into()
}

/// Carries out an order. A removal takes two calls, as the first only drains.
pub fn converge(servers: &mut Servers, order: &Order, can_join_as_up: bool) {
    for address in &order.leave {
        if servers
            .remove(address)
            .is_some_and(|state| state != State::Draining)
        {
            servers.insert(*address, State::Draining);
        }
    }
    for (address, joining) in &order.join {
        if servers
            .get(address)
            .is_none_or(|state| *state == State::Draining)
        {
            let is_up = can_join_as_up && *joining == Joining::Serving;
            servers.insert(
                *address,
                if is_up {
                    State::Healthy
                } else {
                    State::Initial
                },
            );
        }
    }
}

/// One round of health checks.
pub fn check(servers: &mut Servers, answering: &BTreeSet<SocketAddr>) {
    for (address, state) in servers
        .iter_mut()
        .filter(|server| *server.1 != State::Draining)
    {
        *state = if answering.contains(address) {
            State::Healthy
        } else {
            State::Unhealthy
        };
    }
}

pub fn listing(servers: &Servers) -> Listing {
    let mut listing = Listing::default();
    for (address, state) in servers {
        listing.add(*address, *state, "");
    }
    listing
}

pub struct Poller {
    pub spec: PollSpec,
    started: u64,
    /// The serial that the last call was made under, and its answer.
    last: Option<(u64, Arc<Reading>)>,
}

impl Poller {
    pub fn new(spec: PollSpec) -> Self {
        Self {
            started: spec.demand.serial,
            spec,
            last: None,
        }
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        let demand = &self.spec.demand;
        self.last.as_ref().is_none_or(|(serial, reading)| {
            *serial != demand.serial
                || reading.result.is_err()
                || after(reading.asked, demand.interval) <= now
        })
    }

    pub fn has_failed(&self) -> bool {
        self.last
            .as_ref()
            .is_some_and(|last| last.1.result.is_err())
    }

    /// The report, if the answer is worth one.
    pub fn answer(
        &mut self,
        id: &PollId,
        result: Result<Listing, Failure>,
        now: Timestamp,
    ) -> Option<Report> {
        let (serial, reading) = (
            self.spec.demand.serial,
            Arc::new(Reading::new(None, now, result)),
        );
        let before = self.last.replace((serial, reading.clone()));
        let is_news =
            before.is_none_or(|before| before.0 != serial || !before.1.says_the_same_as(&reading));
        (is_news || self.spec.every_answer).then(|| Report {
            id: id.clone(),
            started: self.started,
            carried_out: serial,
            readings: vec![("lb".into(), Some(reading))],
        })
    }
}
