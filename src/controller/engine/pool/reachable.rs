//! A Balancer's `Reachable` condition, from what its polls last heard.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::polls::Polls;
use crate::app::api::balancer::BalancerStatus;
use crate::app::clock::after;
use crate::app::clock::in_seconds;
use crate::app::controller::engine::context::Context;
use crate::app::controller::protocol::{PollId, Write};
use crate::app::model::key::Name;
use crate::app::model::names::one_line;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::listing::Failure;

/// An instance that flaps costs no more writes than one in this time.
const GAP: Duration = Duration::from_secs(1);
/// How many unknown pools the message names.
const NAMED_POOLS: usize = 10;

#[derive(Debug, Default)]
pub(crate) struct Reachable {
    /// When each Balancer's last write ended, well or not.
    written: HashMap<Name, Timestamp>,
}

impl Reachable {
    pub fn request_ended(&mut self, balancer: &Name, now: Timestamp) {
        self.written.insert(balancer.clone(), now);
    }

    pub fn reconcile(&mut self, name: &Name, polls: &Polls, cx: &mut Context<'_>) {
        let Some(balancer) = cx.index.catalog.balancer(name) else {
            self.written.remove(name);
            return cx.withdraw();
        };
        let written = self.written.get(name);
        if written.is_some_and(|written| cx.waits_until(after(*written, GAP))) {
            return cx.withdraw();
        }
        let status = status(balancer, polls, cx.now).filter(|status| *status != balancer.status);
        cx.offer(status.map(|status| Write::BalancerStatus(balancer.key.clone(), status)));
    }
}

/// `None` until there is something to say.
fn status(balancer: &Balancer, polls: &Polls, now: Timestamp) -> Option<BalancerStatus> {
    let name = &balancer.key.name;
    let ping = polls.readings(&PollId::Ping(name.clone()));
    let (mut failing, mut unknown) = (BTreeMap::new(), BTreeMap::new());
    for (pool, readings) in polls.pools_of(name).chain([(name, ping)]) {
        for (label, reading) in readings {
            match reading
                .as_ref()
                .and_then(|reading| reading.result.as_ref().err())
            {
                Some(Failure::UnknownPool(_)) if unknown.len() >= NAMED_POOLS => continue,
                Some(Failure::UnknownPool(words)) => unknown
                    .entry(pool)
                    .or_insert_with(|| format!("pool {pool}: {}", one_line(words, 300))),
                Some(failure) => failing
                    .entry(label)
                    .or_insert_with(|| format!("{label}: {}", one_line(&failure.to_string(), 300))),
                None => continue,
            };
        }
    }
    let (holds, reason) = match (failing.is_empty(), unknown.is_empty()) {
        (false, _) => ("False", "InstanceFailing"),
        _ if ping.is_empty() || ping.iter().any(|(_, reading)| reading.is_none()) => return None,
        (true, false) => ("True", "UnknownPool"),
        (true, true) => ("True", "Reachable"),
    };
    let troubles: Vec<String> = failing.into_values().chain(unknown.into_values()).collect();
    let message = if troubles.is_empty() {
        format!("{0} of {0} instances answer", ping.len())
    } else {
        troubles.join("; ")
    };
    let current = balancer
        .status
        .conditions
        .iter()
        .find(|current| current.type_ == "Reachable" && current.status == holds);
    let condition = Condition {
        type_: "Reachable".into(),
        status: holds.into(),
        reason: reason.into(),
        message: one_line(&message, 8000),
        observed_generation: balancer.generation,
        last_transition_time: current.map_or(Time(in_seconds(now)), |current| {
            current.last_transition_time.clone()
        }),
    };
    Some(BalancerStatus {
        kind: balancer.spec.kind().map(|kind| kind.name().into()),
        conditions: vec![condition],
    })
}
