//! What a Service's terminating pods need to know of its other pods. It is kept up pod by pod, since a
//! scan for each change would cost the square of their number.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use crate::app::clock::after;
use crate::app::index::{Index, Links};
use crate::app::model::drain::successor::Successor;
use crate::app::model::key::Name;
use crate::app::model::pod::Pod;
use crate::app::model::pool::target;
use crate::app::model::service::Service;

#[derive(Debug, Default)]
pub(super) struct Siblings {
    members: HashMap<Name, Member>,
    successors: Counts<Successor>,
    /// Of the pods that serve: since when, and where.
    serving_since: Counts<Timestamp>,
    serving_on: Counts<Name>,
    /// How many pods are on their way, and do not serve yet.
    starting: usize,
    targets: Counts<IpAddr>,
    leaving: Links<IpAddr, Name>,
    /// The Service's `node-settle`, if its pods get stand-ins.
    node_settle: Option<Duration>,
    /// When a terminating pod last looked. A Node that had settled by then is no news.
    pub looked: Timestamp,
}

#[derive(Debug, PartialEq)]
struct Member {
    successor: Successor,
    serves: Option<(Timestamp, Name)>,
    is_target: bool,
    ip: Option<IpAddr>,
}

/// Whose fate a change may have altered.
pub(super) enum Affected {
    All,
    Only(Vec<Name>),
}

#[derive(Debug)]
struct Counts<K>(BTreeMap<K, usize>);

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Counts<K> {
    fn change(&mut self, key: &K, step: isize) {
        let count = self.0.entry(key.clone()).or_default();
        *count = count.saturating_add_signed(step);
        if *count == 0 {
            self.0.remove(key);
        }
    }
}

impl Siblings {
    pub fn of(service: &Service, index: &Index) -> Self {
        let mut siblings = Self {
            node_settle: index.catalog.node_settle(service),
            ..Self::default()
        };
        for pod in index.selected(service) {
            siblings.set(service, &pod.key.name, Some(pod), index);
        }
        siblings
    }

    /// `pod` is `None` if it is gone, or no longer selected.
    pub fn set(
        &mut self,
        service: &Service,
        name: &Name,
        pod: Option<&Pod>,
        index: &Index,
    ) -> Affected {
        let new = pod.map(|pod| Member {
            successor: Successor::of(pod),
            serves: index.serves(service, pod).then(|| {
                (
                    pod.ready_since().unwrap_or_default(),
                    pod.node.clone().unwrap_or_default(),
                )
            }),
            is_target: !pod.is_leaving() && target::is_fit(service, pod),
            ip: service.ip_of(pod),
        });
        let (before, old) = (self.summary(), self.members.remove(name));
        let mut sharers = Vec::new();
        for (member, step) in [(&old, -1), (&new, 1)] {
            let Some(member) = member.as_ref().filter(|_| old != new) else {
                continue;
            };
            self.count(name, member, step);
            let taken = member.ip.filter(|_| member.is_target);
            sharers.extend(taken.iter().flat_map(|ip| self.leaving.get(ip)).cloned());
        }
        self.members
            .extend(new.map(|member| (name.clone(), member)));
        match self.summary() == before {
            true => Affected::Only(sharers),
            false => Affected::All,
        }
    }

    fn count(&mut self, name: &Name, member: &Member, step: isize) {
        self.successors.change(&member.successor, step);
        if let Some((since, node)) = &member.serves {
            self.serving_since.change(since, step);
            self.serving_on.change(node, step);
        } else if member.successor == Successor::Coming {
            self.starting = self.starting.saturating_add_signed(step);
        }
        match (member.ip, member.successor) {
            (Some(ip), _) if member.is_target => self.targets.change(&ip, step),
            (Some(ip), Successor::None) if step > 0 => self.leaving.add(ip, name.clone()),
            (Some(ip), Successor::None) => self.leaving.remove(&ip, name),
            _ => {}
        }
    }

    /// All that any terminating pod goes by, its own address aside.
    fn summary(&self) -> impl PartialEq + use<> {
        let unsettled = self.settles_at().filter(|time| *time > self.looked);
        let nodes = unsettled.map(|time| (time, self.serving_on.0.len()));
        (self.one_serves(), self.successor(), nodes, self.may_roll())
    }

    /// Whether a pod that is not leaving is Ready.
    pub fn one_serves(&self) -> bool {
        !self.serving_since.0.is_empty()
    }

    pub fn successor(&self) -> Successor {
        let best = self.successors.0.keys().next_back();
        best.copied().unwrap_or_default()
    }

    /// Whether a target has this address too, so that no pool will let go of it.
    pub fn has_target_at(&self, ip: IpAddr) -> bool {
        self.targets.0.contains_key(&ip)
    }

    /// Whether the Service has stand-ins, and the Node's check would fail without one.
    pub fn node_lacks_a_pod(&self, node: &str) -> bool {
        self.node_settle.is_some() && !self.serving_on.0.contains_key(node)
    }

    /// Whether the Service has stand-ins, and a new pod may soon let a rollout delete another.
    pub fn may_roll(&self) -> bool {
        self.node_settle.is_some() && self.starting > 0
    }

    /// When a balancer can be taken to use the Node that has had a Ready pod for longest.
    pub fn settles_at(&self) -> Option<Timestamp> {
        Some(after(
            *self.serving_since.0.keys().next()?,
            self.node_settle?,
        ))
    }
}
