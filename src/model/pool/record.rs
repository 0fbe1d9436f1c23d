//! What readygate has put into one pool, and how that follows the pool's Services.
//!
//! An address enters the record before it enters the pool, and leaves the pool before it leaves the
//! record. So the record is all that readygate may ever remove.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::target;
use crate::app::clock;
use crate::app::model::key::{Key, Name};
use crate::app::model::names;
use crate::app::model::pod::Pod;
use crate::app::model::service::Service;

/// The longest that a target stays after its Service has dropped it.
pub const OVERLAP: Duration = Duration::from_secs(120);

/// What the name of every record's ConfigMap starts with.
pub(crate) const RECORD_PREFIX: &str = "pool-";

/// A pool of a Balancer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId {
    pub balancer: Name,
    pub pool: Name,
}

impl PoolId {
    /// The name of the ConfigMap that holds the pool's record.
    pub(crate) fn record_name(&self) -> String {
        let stem = names::derived(&format!("{}/{}", self.balancer, self.pool));
        format!("{RECORD_PREFIX}{stem}")
    }
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pool {} of Balancer {}", self.pool, self.balancer)
    }
}

/// The addresses, by the Service that they were registered for.
pub type Maps = BTreeMap<Key, BTreeMap<SocketAddr, Entry>>;

/// [`Maps`] as sorted lists, which take a third of the room. The leader has an entry for every registered pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record(Box<[(Key, Entries)]>);

type Entries = Box<[(SocketAddr, Entry)]>;

impl From<Maps> for Record {
    fn from(maps: Maps) -> Self {
        let lists = maps.into_iter();
        Self(
            lists
                .map(|(service, entries)| (service, entries.into_iter().collect()))
                .collect(),
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Entry {
    pub pod: Name,
    /// The pod's labels when it was last a target. If they still hold and it is no target now, then
    /// the Service changed; if not, somebody took the pod out on purpose.
    pub labels: u32,
    #[serde(default, skip_serializing_if = "Stage::is_target")]
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    #[default]
    Target,
    /// Its Service dropped it at this time. It stays until the new targets are healthy.
    KeptSince(Timestamp),
    Leaving,
}

impl Stage {
    fn is_target(&self) -> bool {
        *self == Self::Target
    }
}

/// What one Service asks of the pool. A Service with no claim gives up all its addresses.
#[derive(Debug)]
pub enum Claim<'a> {
    Targets {
        service: &'a Service,
        targets: Vec<(SocketAddr, &'a Pod)>,
    },
    /// It adds nothing, and keeps what it has for as long as those pods run.
    Frozen,
}

/// What [`Record::next`] needs to know of the present.
pub trait Present {
    fn pod(&self, key: &Key) -> Option<&Pod>;
    fn is_stranded(&self, pod: &Pod) -> bool;
    fn is_healthy(&self, address: SocketAddr) -> bool;
    /// Every instance has carried out the order to remove the address.
    fn is_removed(&self, address: SocketAddr) -> bool;
}

impl Record {
    pub fn to_maps(&self) -> Maps {
        let lists = self.by_service();
        lists
            .map(|(service, entries)| (service.clone(), entries.iter().cloned().collect()))
            .collect()
    }

    pub fn edit<T>(&mut self, change: impl FnOnce(&mut Maps) -> T) -> T {
        let mut maps = self.to_maps();
        let result = change(&mut maps);
        *self = maps.into();
        result
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn by_service(&self) -> impl Iterator<Item = (&Key, &[(SocketAddr, Entry)])> {
        self.0
            .iter()
            .map(|(service, entries)| (service, &**entries))
    }

    pub fn services(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().map(|list| &list.0)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Key, SocketAddr, &Entry)> {
        self.by_service().flat_map(|(service, entries)| {
            (entries.iter()).map(move |(address, entry)| (service, *address, entry))
        })
    }

    pub fn of(&self, service: &Key) -> Option<&[(SocketAddr, Entry)]> {
        let position = self.0.binary_search_by(|list| list.0.cmp(service)).ok()?;
        Some(&self.0[position].1)
    }

    pub fn get(&self, service: &Key, address: SocketAddr) -> Option<&Entry> {
        let entries = self.of(service)?;
        let position = entries
            .binary_search_by_key(&address, |entry| entry.0)
            .ok()?;
        Some(&entries[position].1)
    }

    /// The addresses that some Service still wants in the pool.
    pub fn staying(&self) -> BTreeSet<SocketAddr> {
        self.entries()
            .filter(|entry| entry.2.stage != Stage::Leaving)
            .map(|entry| entry.1)
            .collect()
    }

    /// When the first overlap runs out.
    pub fn overlap_ends(&self) -> Option<Timestamp> {
        let ends = self
            .entries()
            .filter_map(|(_, _, entry)| match entry.stage {
                Stage::KeptSince(since) => Some(clock::after(since, OVERLAP)),
                _ => None,
            });
        ends.min()
    }

    /// Takes over whatever `other` has and this lacks.
    pub fn absorb(&mut self, other: &Record) {
        self.edit(|maps| {
            for (service, address, entry) in other.entries() {
                let entries = maps.entry(service.clone()).or_default();
                entries.entry(address).or_insert_with(|| entry.clone());
            }
        });
    }

    /// Takes out the addresses that a Service still wants in the pool.
    pub fn take_staying(&mut self, service: &Key) -> Record {
        let staying = self.edit(|maps| {
            let entries = maps.get_mut(service).into_iter();
            let is_staying = |_: &SocketAddr, entry: &mut Entry| entry.stage != Stage::Leaving;
            BTreeMap::from_iter(entries.flat_map(|entries| entries.extract_if(.., is_staying)))
        });
        Maps::from_iter((!staying.is_empty()).then(|| (service.clone(), staying))).into()
    }

    /// The record as it should be now.
    pub(crate) fn next(
        &self,
        claims: &BTreeMap<Key, Claim<'_>>,
        present: &impl Present,
        now: Timestamp,
    ) -> Record {
        let mut targets = Vec::new();
        for (key, claim) in claims {
            if let Claim::Targets {
                targets: claimed, ..
            } = claim
            {
                targets.extend(claimed.iter().map(|(address, pod)| (key, *address, *pod)));
            }
        }
        target::spare_the_last(&mut targets, |target| present.is_stranded(target.2));
        let mut next = Maps::new();
        for (service, address, pod) in targets {
            let entry = Entry {
                pod: pod.key.name.clone(),
                labels: pod.labels.fingerprint(),
                stage: Stage::Target,
            };
            next.entry(service.clone())
                .or_default()
                .insert(address, entry);
        }

        for (service, before) in self.by_service() {
            let entries = next.entry(service.clone()).or_default();
            let dropped: Vec<_> = before
                .iter()
                .filter(|(address, _)| !entries.contains_key(address))
                .collect();
            let replaced = !dropped.is_empty()
                && !entries.is_empty()
                && entries.keys().all(|address| present.is_healthy(*address));
            for &(address, ref entry) in dropped {
                let pod = present
                    .pod(&service.sibling(entry.pod.clone()))
                    .filter(|pod| pod.ips.contains(&address.ip()));
                let stage = match (entry.stage, claims.get(service), pod) {
                    (Stage::Leaving, ..) if present.is_removed(address) => continue,
                    (stage, Some(Claim::Frozen), Some(pod)) if !pod.is_leaving() => stage,
                    (stage, Some(Claim::Targets { service, .. }), Some(pod))
                        if !replaced
                            && target::is_fit(service, pod)
                            && !present.is_stranded(pod)
                            && pod.labels.fingerprint() == entry.labels =>
                    {
                        if stage == Stage::Target {
                            Stage::KeptSince(now)
                        } else {
                            stage
                        }
                    }
                    _ => Stage::Leaving,
                };
                let overdue = matches!(stage, Stage::KeptSince(since) if clock::between(since, now) >= OVERLAP);
                let stage = if overdue { Stage::Leaving } else { stage };
                entries.insert(
                    address,
                    Entry {
                        stage,
                        ..entry.clone()
                    },
                );
            }
        }

        // An address that another Service holds is that Service's to remove.
        let all = next.values().flatten();
        let staying = all.filter(|(_, entry)| entry.stage != Stage::Leaving);
        let staying = BTreeSet::from_iter(staying.map(|(address, _)| *address));
        next.retain(|_, entries| {
            entries.retain(|address, entry| {
                entry.stage != Stage::Leaving || !staying.contains(address)
            });
            !entries.is_empty()
        });
        next.into()
    }
}
