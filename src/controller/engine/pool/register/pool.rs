//! One pool's record as the leader holds it: how it stands to the stored one, and the order that follows.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::app::clock::after;
use crate::app::controller::protocol::{Read, Write};
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::{Gate, Pod};
use crate::app::model::pool::contents::{Contents, Found, Integrity};
use crate::app::model::pool::order::{Joining, Order};
use crate::app::model::pool::record::{Entry, PoolId, Record, Stage};

/// So many failed requests in a row are more than a conflict or a passing fault.
const FAILURES_TO_ANNOUNCE: u32 = 5;

#[derive(Debug, Default)]
pub(super) struct Pool {
    contents: Arc<Contents>,
    state: State,
    /// The addresses that no write has stored yet, in order. Until one has, they may not be registered.
    unrecorded: Box<[SocketAddr]>,
    /// The addresses that have yet to pass the balancer's checks, each with when it became a target.
    unproven: BTreeMap<SocketAddr, Timestamp>,
    /// What the watch last showed, if that has not been compared with the stored record yet.
    sighting: Option<Sighting>,
    /// Failed requests since the last write that succeeded.
    failures: u32,
    written: Option<Timestamp>,
}

#[derive(Clone, Debug)]
enum State {
    /// Somebody else wrote the record. No target may leave until the index is known to be as new as it.
    Inherited(Stored),
    Owned(Stored),
    /// A write failed, or the watch showed a change. The record must be read before the next write.
    /// The state that it was in is the one to go back to.
    InDoubt(Box<State>),
    /// A later release wrote the record. It and its pool are left alone.
    Foreign,
}

/// What the cluster holds.
#[derive(Clone, Debug)]
enum Stored {
    Nothing,
    Whole {
        version: u64,
        contents: Arc<Contents>,
    },
    Incomplete {
        version: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Sighting {
    Version(u64),
    Deleted,
}

/// A Service's targets on their way to the same pool under another name.
pub(super) struct Transfer {
    contents: Contents,
    unproven: BTreeMap<SocketAddr, Timestamp>,
}

impl Transfer {
    pub fn is_empty(&self) -> bool {
        self.contents.is_empty()
    }
}

impl Default for State {
    fn default() -> Self {
        Self::Owned(Stored::Nothing)
    }
}

impl State {
    fn stored(&self) -> Option<&Stored> {
        match self {
            Self::Inherited(stored) | Self::Owned(stored) => Some(stored),
            Self::InDoubt(_) | Self::Foreign => None,
        }
    }

    fn or_before_doubt(&self) -> &Self {
        match self {
            Self::InDoubt(before) => before,
            _ => self,
        }
    }

    /// The same state, once the cluster is known to hold `stored`.
    fn with(&self, stored: Stored) -> Self {
        match self.or_before_doubt() {
            Self::Owned(_) => Self::Owned(stored),
            _ => Self::Inherited(stored),
        }
    }
}

impl Stored {
    fn version(&self) -> Option<u64> {
        match *self {
            Self::Nothing => None,
            Self::Whole { version, .. } | Self::Incomplete { version } => Some(version),
        }
    }
}

impl Pool {
    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    pub fn record(&self) -> &Record {
        &self.contents.record
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.state.or_before_doubt(), State::Foreign)
    }

    pub fn has_unrecorded(&self) -> bool {
        !self.unrecorded.is_empty()
    }

    fn is_recorded(&self, address: SocketAddr) -> bool {
        self.unrecorded.binary_search(&address).is_err()
    }

    /// Whether so many requests have failed that the pool's Services should hear of it.
    pub fn is_unwritable(&self) -> bool {
        self.failures >= FAILURES_TO_ANNOUNCE || self.is_foreign()
    }

    /// Whether it holds nothing, and the cluster holds nothing of it.
    pub fn is_void(&self) -> bool {
        let has_no_record = matches!(self.state.stored(), Some(Stored::Nothing) | None)
            && !matches!(self.state, State::InDoubt(_));
        self.contents.is_empty() && self.sighting.is_none() && has_no_record
    }

    /// Takes in a live read of the record. What it has that is not known here is taken over.
    pub fn found(&mut self, found: Option<Found>) {
        let Some(Found {
            version,
            contents,
            integrity,
            ..
        }) = found
        else {
            self.state = self.state.with(Stored::Nothing);
            return;
        };
        let contents = Arc::new(contents);
        let stored = match integrity {
            Integrity::LaterFormat => return self.state = State::Foreign,
            Integrity::Incomplete => Stored::Incomplete { version },
            Integrity::Whole => Stored::Whole {
                version,
                contents: contents.clone(),
            },
        };
        let before = self.state.or_before_doubt().stored();
        if before.and_then(Stored::version) == Some(version) {
            self.state = self.state.with(stored);
            return;
        }
        let known = self.record().staying();
        if self.contents.is_empty() {
            self.contents = contents;
        } else {
            Arc::make_mut(&mut self.contents)
                .record
                .absorb(&contents.record);
        }
        self.written = None;
        self.state = match self.record().staying() == known {
            true => self.state.with(stored),
            false => State::Inherited(stored),
        };
    }

    pub fn sighted(&mut self, sighting: Sighting) {
        self.sighting = Some(sighting);
    }

    /// Compares what the watch showed with what was stored. No request may be under way, since the
    /// watch can show a write before its answer has come.
    pub fn check_sighting(&mut self) {
        let Some(sighting) = self.sighting.take() else {
            return;
        };
        let is_expected = self.state.stored().is_some_and(|stored| match sighting {
            Sighting::Version(version) => Some(version) <= stored.version(),
            Sighting::Deleted => stored.version().is_none(),
        });
        if !is_expected {
            self.written = None;
            self.doubt();
        }
    }

    fn doubt(&mut self) {
        self.state = State::InDoubt(Box::new(self.state.or_before_doubt().clone()));
    }

    pub fn saved(&mut self, contents: Arc<Contents>, version: Option<u64>, now: Timestamp) {
        if self.has_unrecorded() {
            let stored = holders(&contents.record);
            let left = self
                .unrecorded
                .iter()
                .filter(|address| !stored.contains_key(address));
            self.unrecorded = left.copied().collect();
        }
        let stored = match version {
            Some(version) => Stored::Whole { version, contents },
            None => Stored::Nothing,
        };
        (self.state, self.failures, self.written) = (self.state.with(stored), 0, Some(now));
    }

    /// A read or a write of the record failed. A write may have landed all the same.
    pub fn failed(&mut self) {
        self.failures = self.failures.saturating_add(1);
        self.doubt();
    }

    pub fn is_inherited(&self) -> bool {
        matches!(self.state.or_before_doubt(), State::Inherited(_))
    }

    /// The index is new enough to be believed about this record.
    pub fn adopt(&mut self) {
        let state = match &mut self.state {
            State::InDoubt(before) => before,
            state => state,
        };
        if let State::Inherited(stored) = state {
            *state = State::Owned(stored.clone());
        }
    }

    /// Makes `next` the record. New addresses need health checks, unless the pod `served_before`.
    pub fn replace(
        &mut self,
        next: Contents,
        served_before: impl Fn(&Key, &Entry) -> bool,
        now: Timestamp,
    ) {
        if next == *self.contents {
            return;
        }
        let before = holders(&self.contents.record);
        let mut addresses = BTreeSet::new();
        for (service, address, entry) in next.record.entries() {
            addresses.insert(address);
            let holder = before.get(&address);
            if entry.stage != Stage::Leaving && holder != Some(&Some(&entry.pod)) {
                match served_before(service, entry) {
                    true => self.unproven.remove(&address),
                    false => self.unproven.insert(address, now),
                };
            }
        }
        let is_new =
            |address: &&SocketAddr| !before.contains_key(address) || !self.is_recorded(**address);
        self.unrecorded = addresses.iter().filter(is_new).copied().collect();
        self.unproven
            .retain(|address, _| addresses.contains(address));
        self.contents = Arc::new(next);
    }

    /// `is_healthy` goes by the answers that were asked for since the time given.
    pub fn note_proven(&mut self, is_healthy: impl Fn(SocketAddr, Timestamp) -> bool) {
        self.unproven
            .retain(|address, since| !is_healthy(*address, *since));
        if self.unproven.is_empty() {
            // An emptied map keeps its last node.
            self.unproven = BTreeMap::new();
        }
    }

    pub fn take(&mut self, service: &Key) -> Transfer {
        let contents = Arc::make_mut(&mut self.contents);
        let record = contents.record.take_staying(service);
        let (taken, left): (Vec<_>, Vec<_>) = contents
            .registrations
            .iter()
            .partition(|entry| entry.0 == service);
        let (registrations, left) = (taken.into_iter().collect(), left.into_iter().collect());
        contents.registrations = left;
        let unproven = record
            .entries()
            .filter_map(|(_, address, _)| Some((address, *self.unproven.get(&address)?)))
            .collect();
        Transfer {
            contents: Contents {
                record,
                registrations,
            },
            unproven,
        }
    }

    pub fn receive(&mut self, transfer: Transfer, now: Timestamp) {
        let mut next = Contents::clone(&self.contents);
        next.record.absorb(&transfer.contents.record);
        next.registrations = next
            .registrations
            .iter()
            .chain(transfer.contents.registrations.iter())
            .collect();
        self.replace(next, |_, _| true, now);
        self.unproven.extend(transfer.unproven);
    }

    /// The read that has to come before any write.
    pub fn read(&self, id: &PoolId) -> Option<Read> {
        matches!(self.state, State::InDoubt(_)).then(|| Read::Record(id.clone()))
    }

    /// The write that the record needs, and when. Each carries all of it, so a large one is written less
    /// often; and one that only forgets or removes addresses has nothing waiting for it.
    pub fn write(&self, id: &PoolId) -> Option<(Write, Option<Timestamp>)> {
        let stored = self.state.stored()?;
        let is_urgent = match stored {
            Stored::Nothing if self.contents.is_empty() => return None,
            Stored::Whole { contents, .. } if !self.has_unrecorded() => {
                if *contents == self.contents {
                    return None;
                }
                contents.registrations != self.contents.registrations
            }
            _ => true,
        };
        let size = self.record().entries().count();
        let gap = Duration::from_millis(size as u64 * if is_urgent { 1 } else { 20 });
        let write = Write::Record {
            id: id.clone(),
            contents: self.contents.clone(),
            version: stored.version(),
        };
        Some((write, self.written.map(|written| after(written, gap))))
    }

    pub fn order<'a>(&self, pod: impl Fn(&Key) -> Option<&'a Pod>) -> Option<Order> {
        let mut order = Order::default();
        for (service, address, entry) in self.record().entries() {
            if entry.stage == Stage::Leaving {
                order.leave.insert(address);
                continue;
            }
            let pod = pod(&service.sibling(entry.pod.clone()));
            let is_let_in =
                pod.is_some_and(|pod| pod.service_gate(&service.name).is_none_or(Gate::is_open));
            let has_served = is_let_in && !self.unproven.contains_key(&address);
            // A pod that has served goes back in even while its record cannot be written.
            if self.is_recorded(address) || (has_served && self.failures > 0) {
                let joining = order.join.entry(address).or_insert(Joining::New);
                if has_served {
                    *joining = Joining::Serving;
                }
            }
        }
        if !order.leave.is_empty() {
            order.leave = &order.leave - &self.record().staying();
        }
        (order != Order::default()).then_some(order)
    }
}

/// Every address, with its pod unless it is leaving.
fn holders(record: &Record) -> BTreeMap<SocketAddr, Option<&Name>> {
    let mut holders = BTreeMap::new();
    for (_, address, entry) in record.entries() {
        let holder = holders.entry(address).or_insert(None);
        *holder = holder.or((entry.stage != Stage::Leaving).then_some(&entry.pod));
    }
    holders
}
