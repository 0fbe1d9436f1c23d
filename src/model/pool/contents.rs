//! All that a pool's record holds, and the state in which it was found.

use std::borrow::Borrow;

use super::record::{PoolId, Record, Stage};
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::service::{Port, PortRef};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub record: Record,
    pub registrations: Registrations,
}

/// The Services that are registered in a pool, in order, each with the ports that last worked.
/// Most pools have one, for which a map would take six times the room.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registrations(Box<[(Key, Box<[RegisteredPort]>)]>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegisteredPort {
    /// A port of the Service.
    Known(Port),
    /// A target port, inferred from a record that has only addresses.
    Presumed(u16),
}

impl RegisteredPort {
    pub fn target(&self) -> PortRef {
        match self {
            Self::Known(port) => port.target.clone(),
            Self::Presumed(number) => PortRef::Number(*number),
        }
    }

    pub fn target_on(&self, pod: &Pod) -> Option<u16> {
        match self {
            Self::Known(port) => port.target_on(pod),
            Self::Presumed(number) => Some(*number),
        }
    }
}

impl Registrations {
    pub fn get(&self, service: &Key) -> Option<&[RegisteredPort]> {
        let position = self.0.binary_search_by(|entry| entry.0.cmp(service)).ok()?;
        Some(&self.0[position].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &[RegisteredPort])> {
        self.0.iter().map(|(service, ports)| (service, &**ports))
    }

    pub fn services(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().map(|entry| &entry.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Of two entries for a Service, the first stands.
impl<K: Borrow<Key>, P: Into<Box<[RegisteredPort]>>> FromIterator<(K, P)> for Registrations {
    fn from_iter<I: IntoIterator<Item = (K, P)>>(entries: I) -> Self {
        let entries = entries
            .into_iter()
            .map(|(service, ports)| (service.borrow().clone(), ports.into()));
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self(entries.into())
    }
}

/// A record's ConfigMap.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    /// `None` if its keys no longer say whose it is. Its name still does, to whoever knows the pool.
    pub id: Option<PoolId>,
    /// The ConfigMap's `resourceVersion`.
    pub version: u64,
    /// As much as could be read.
    pub contents: Contents,
    pub integrity: Integrity,
    /// Why its pool or its targets are not known, if they are not.
    pub unreadable: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integrity {
    Whole,
    /// A key or its label is missing or unreadable, so it is to be written again.
    Incomplete,
    /// A later release wrote it.
    LaterFormat,
}

impl Contents {
    pub fn is_empty(&self) -> bool {
        self.record.is_empty() && self.registrations.is_empty()
    }
}

/// Without its `registrations` key, a record's targets show who is registered, and on which target ports.
impl From<Record> for Contents {
    fn from(record: Record) -> Self {
        let mut registrations = Vec::new();
        for (service, entries) in record.by_service() {
            let has_targets = entries
                .iter()
                .any(|(_, entry)| entry.stage == Stage::Target);
            let telling = entries.iter().filter(|(_, entry)| match entry.stage {
                Stage::Target => true,
                Stage::KeptSince(_) => !has_targets,
                Stage::Leaving => false,
            });
            let mut numbers: Vec<u16> = telling.map(|(address, _)| address.port()).collect();
            numbers.sort_unstable();
            numbers.dedup();
            if !numbers.is_empty() {
                registrations.push((
                    service,
                    Vec::from_iter(numbers.into_iter().map(RegisteredPort::Presumed)),
                ));
            }
        }
        let registrations = registrations.into_iter().collect();
        Self {
            record,
            registrations,
        }
    }
}

/// Whether a registration was only inferred from a record's targets. Those were recorded whether or
/// not their pool existed.
pub fn is_presumed(ports: &[RegisteredPort]) -> bool {
    (ports.iter()).any(|port| matches!(port, RegisteredPort::Presumed(_)))
}
