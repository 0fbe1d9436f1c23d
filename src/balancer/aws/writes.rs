//! Which writes bring a target group to its order, and what to try when AWS rejects one.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::health::Target;
use crate::app::balancer::Order;
use crate::app::model::pool::listing::{Listing, Remnant, State};

/// Targets in one call, as the AWS Load Balancer Controller sends them.
const BATCH: usize = 200;
/// How long a refused target is left alone.
const REST: Duration = Duration::from_secs(10);
/// How long a write is remembered: far longer than AWS takes to show one.
const MEMORY: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Register,
    Deregister,
}

/// One call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub change: Change,
    targets: Vec<(SocketAddr, Option<String>)>,
    outside_vpc: bool,
}

impl Batch {
    /// Each address, with the zone to send for it.
    pub fn targets(&self) -> impl Iterator<Item = (SocketAddr, Option<&str>)> {
        let default = self.outside_vpc.then_some("all");
        let targets = self.targets.iter();
        targets.map(move |(address, zone)| (*address, zone.as_deref().or(default)))
    }

    fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.targets.iter().map(|(address, _)| *address)
    }

    /// What to send instead, now that AWS rejected this with `words`. Empty when the culprit is found.
    ///
    /// AWS wants the zone `all` for an address outside the group's VPC, and refuses it inside.
    /// Asking it spares readygate the right to read the VPC.
    pub fn instead(&self, words: &str) -> Vec<Self> {
        if !self.outside_vpc && words.to_lowercase().contains("availability zone") {
            let outside_vpc = true;
            return vec![Self {
                outside_vpc,
                ..self.clone()
            }];
        }
        match self.targets.len() {
            ..=1 => Vec::new(),
            length => batches(self.change, &self.targets, length.div_ceil(2)).collect(),
        }
    }
}

fn batches(
    change: Change,
    targets: &[(SocketAddr, Option<String>)],
    size: usize,
) -> impl Iterator<Item = Batch> {
    targets.chunks(size).map(move |targets| Batch {
        change,
        targets: targets.to_vec(),
        outside_vpc: false,
    })
}

/// The recent writes to one group.
#[derive(Debug, Default)]
pub struct RecentWrites {
    /// Registrations that may have happened, although no listing need show them yet.
    sent: HashMap<SocketAddr, Instant>,
    refused: HashMap<SocketAddr, Refusal>,
}

#[derive(Debug)]
struct Refusal {
    change: Change,
    at: Instant,
    words: String,
}

impl RecentWrites {
    /// Forgets what is old, and says whether anything is left.
    pub fn prune(&mut self, now: Instant) -> bool {
        self.sent.retain(|_, at| now < *at + MEMORY);
        self.refused.retain(|_, refusal| now < refusal.at + MEMORY);
        !(self.sent.is_empty() && self.refused.is_empty())
    }

    /// The calls to make, the most urgent first: removals, then additions, then second tries.
    pub fn plan(&self, order: &Order, listed: &[Target], now: Instant) -> Vec<Batch> {
        let active = listed.iter().filter(|t| t.state != State::Draining);
        let active: HashMap<_, _> = active.map(|t| (t.address, t.zone.clone())).collect();
        let leaving = order.leave.iter().filter_map(|address| {
            let unlisted = self.sent.contains_key(address).then_some(None);
            Some((*address, active.get(address).cloned().or(unlisted)?))
        });
        let joining = order.join.keys().filter(|a| !active.contains_key(a));
        let wanted = [
            (Change::Deregister, leaving.collect::<Vec<_>>()),
            (Change::Register, joining.map(|a| (*a, None)).collect()),
        ];

        let (mut first, mut second) = (Vec::new(), Vec::new());
        for (change, targets) in wanted {
            let refused_at = |address: &SocketAddr| self.refusal(change, *address).map(|r| r.at);
            let (mut again, fresh): (Vec<_>, Vec<_>) =
                (targets.into_iter()).partition(|(address, _)| refused_at(address).is_some());
            again.retain(|(address, _)| refused_at(address).is_some_and(|at| now >= at + REST));
            again.sort_by_key(|(address, _)| refused_at(address));
            first.extend(batches(change, &fresh, BATCH));
            second.extend(batches(change, &again, BATCH));
        }
        first.extend(second);
        first
    }

    /// Comes before the call, whose answer may be lost.
    pub fn sending(&mut self, batch: &Batch, now: Instant) {
        if batch.change == Change::Register {
            self.sent.extend(batch.addresses().map(|a| (a, now)));
        }
    }

    /// AWS did the batch. `listed` follows, which saves reading the group again.
    pub fn accepted(&mut self, batch: &Batch, listed: &mut Vec<Target>) {
        for address in batch.addresses() {
            self.refused.remove(&address);
            listed.retain(|target| target.address != address);
            match batch.change {
                Change::Deregister => drop(self.sent.remove(&address)),
                Change::Register => listed.push(Target {
                    address,
                    zone: None,
                    state: State::Initial,
                    words: "initial: registered".into(),
                }),
            }
        }
    }

    /// AWS will not do the batch, however it is put.
    pub fn refused(&mut self, batch: &Batch, words: &str, now: Instant) {
        for address in batch.addresses() {
            self.sent.remove(&address);
            let refusal = Refusal {
                change: batch.change,
                at: now,
                words: words.to_owned(),
            };
            self.refused.insert(address, refusal);
        }
    }

    /// The group as it stands.
    ///
    /// A leaving target that drains is left out. AWS finishes by itself, and watching it do so would
    /// cost a call a second for the whole deregistration delay.
    pub fn listing(&self, order: &Order, listed: &[Target]) -> Listing {
        let mut listing = Listing::default();
        for target in listed {
            if target.state != State::Draining || !order.leave.contains(&target.address) {
                listing.add(target.address, target.state, &target.words);
            } else {
                listing.add_remnant(target.address, Remnant::Draining);
            }
        }
        for &address in order.join.keys() {
            let state = listing.get(address).map(|health| health.state);
            if let Some(refusal) = self.refusal(Change::Register, address)
                && state.is_none_or(|state| state == State::Draining)
            {
                listing.add(address, State::Refused, &refusal.words);
            }
        }
        for &address in &order.leave {
            if self.sent.contains_key(&address) && listing.get(address).is_none() {
                listing.add(address, State::Initial, "initial: registered");
            }
        }
        listing
    }

    fn refusal(&self, change: Change, address: SocketAddr) -> Option<&Refusal> {
        self.refused.get(&address).filter(|r| r.change == change)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::balancer::Joining;

    fn pod(port: u16) -> SocketAddr {
        SocketAddr::from(([10, 0, 0, 1], port))
    }

    fn order(join: &[u16], leave: &[u16]) -> Order {
        Order {
            join: join.iter().map(|n| (pod(*n), Joining::New)).collect(),
            leave: leave.iter().copied().map(pod).collect(),
        }
    }

    fn target(port: u16, state: State) -> Target {
        Target {
            address: pod(port),
            zone: None,
            state,
            words: String::new(),
        }
    }

    fn ports(plan: &[Batch]) -> Vec<(Change, Vec<u16>)> {
        let ports = |batch: &Batch| batch.addresses().map(|a| a.port()).collect();
        plan.iter().map(|b| (b.change, ports(b))).collect()
    }

    #[test]
    fn only_what_differs_is_written_and_strangers_stay() {
        let listed = [
            target(1, State::Unhealthy),
            target(2, State::Draining),
            target(4, State::Healthy),
            target(5, State::Draining),
            target(9, State::Healthy),
        ];
        let order = order(&[1, 2, 3], &[4, 5, 6]);
        let plan = RecentWrites::default().plan(&order, &listed, Instant::now());
        assert_eq!(
            ports(&plan),
            [
                (Change::Deregister, vec![4]),
                (Change::Register, vec![2, 3])
            ]
        );
    }

    #[test]
    fn a_large_order_goes_in_batches() {
        let pods: Vec<u16> = (1..=450).collect();
        let plan = RecentWrites::default().plan(&order(&pods, &[]), &[], Instant::now());
        let sizes: Vec<usize> = plan.iter().map(|batch| batch.targets.len()).collect();
        assert_eq!(sizes, [200, 200, 50]);
    }

    #[test]
    fn a_registration_that_no_listing_shows_yet_is_still_undone() {
        let (mut recent, now) = (RecentWrites::default(), Instant::now());
        let plan = recent.plan(&order(&[1], &[]), &[], now);
        recent.sending(&plan[0], now);

        let leave = order(&[], &[1]);
        assert!(recent.listing(&leave, &[]).get(pod(1)).is_some());
        let plan = recent.plan(&leave, &[], now);
        assert_eq!(ports(&plan), [(Change::Deregister, vec![1])]);
        recent.accepted(&plan[0], &mut Vec::new());
        assert_eq!(recent.plan(&leave, &[], now), []);
        assert_eq!(recent.listing(&leave, &[]), Listing::default());
    }

    #[test]
    fn a_refused_target_rests_and_is_then_tried_apart_from_the_others() {
        let (mut recent, now) = (RecentWrites::default(), Instant::now());
        let plan = recent.plan(&order(&[1], &[]), &[], now);
        recent.refused(&plan[0], "InvalidTarget", now);

        let both = order(&[1, 2], &[]);
        let state = recent.listing(&both, &[]).get(pod(1)).map(|h| h.state);
        assert_eq!(state, Some(State::Refused));
        assert_eq!(
            ports(&recent.plan(&both, &[], now)),
            [(Change::Register, vec![2])]
        );
        assert_eq!(
            ports(&recent.plan(&both, &[], now + REST)),
            [(Change::Register, vec![2]), (Change::Register, vec![1])]
        );
        assert!(recent.prune(now + REST));
        assert!(!recent.prune(now + MEMORY));
    }

    #[test]
    fn a_drain_that_aws_finishes_by_itself_is_not_watched() {
        let listed = [target(1, State::Draining), target(2, State::Healthy)];
        let listing = RecentWrites::default().listing(&order(&[], &[1, 2]), &listed);
        let left: Vec<SocketAddr> = listing.iter().map(|(address, _)| address).collect();
        assert_eq!(left, [pod(2)]);
    }
}
