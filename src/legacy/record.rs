//! A pool's record, without its registrations.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;

use jiff::Timestamp;

use super::convert::Convert;
use super::pod::Pod;
use super::service::Service;
use crate::app::cluster::api::{Api, Error};
use crate::app::cluster::records;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod as OwnPod;
use crate::app::model::pool::contents::{Contents, Found, Integrity};
use crate::app::model::pool::record::{self as own, Entry, PoolId};
use crate::app::wire::json::Object;
use crate::app::wire::record::LABEL;
use crate::app::wire::{Resource, Wire};

/// The addresses, by the Service that they were registered for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record(pub BTreeMap<Key, BTreeMap<SocketAddr, Entry>>);

#[derive(Clone, Debug, PartialEq)]
pub struct StoredRecord {
    pub id: PoolId,
    pub record: Record,
    /// The ConfigMap's `resourceVersion`.
    pub version: u64,
}

impl StoredRecord {
    /// As much as could be read, unless a later release wrote it.
    pub(super) fn of(found: &Found) -> Option<Self> {
        Some(Self {
            id: (found.id.clone()).filter(|_| found.integrity != Integrity::LaterFormat)?,
            record: Record(found.contents.record.to_maps()),
            version: found.version,
        })
    }
}

impl Convert<Found> for StoredRecord {
    fn convert(&self) -> Found {
        Found {
            id: Some(self.id.clone()),
            version: self.version,
            contents: self.record.contents(),
            integrity: Integrity::Whole,
            unreadable: None,
        }
    }
}

impl Wire for StoredRecord {
    type Slim = Result<Self, String>;
    const RESOURCE: Resource = Resource {
        labels: Some(LABEL),
        ..Found::RESOURCE
    };

    fn decode(json: &str) -> serde_json::Result<Self::Slim> {
        let key = serde_json::from_str::<Object>(json)?.metadata.key();
        let found = Found::decode(json)?;
        Ok(match found.as_ref().and_then(|it| it.unreadable.clone()) {
            Some(why) => Err(why),
            None => (found.as_deref().and_then(Self::of))
                .ok_or_else(|| format!("ConfigMap {key}: it is not named as a record is")),
        })
    }
}

/// Every record that is labelled and whole. The others are logged.
pub async fn load(api: &Api, home: &str) -> Result<Vec<StoredRecord>, Error> {
    let mut records = Vec::new();
    for record in api.list::<StoredRecord>(home).await? {
        match record {
            Ok(record) => records.push(record),
            Err(error) => tracing::error!(error, "cannot read a registration record"),
        }
    }
    Ok(records)
}

/// Replaces `version` of a pool's record, and returns the new one. An empty record is deleted.
pub async fn save(
    api: &Api,
    home: &str,
    id: &PoolId,
    record: &Record,
    version: Option<u64>,
) -> Result<Option<u64>, Error> {
    records::store(api, home, id, &record.contents(), version).await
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

/// What [`Record::advance`] needs to know of the present.
pub trait Present {
    fn pod(&self, key: &Key) -> Option<&Pod>;
    fn is_stranded(&self, pod: &Pod) -> bool;
    fn is_healthy(&self, address: SocketAddr) -> bool;
    /// Every instance has carried out the order to remove the address.
    fn is_removed(&self, address: SocketAddr) -> bool;
}

/// With the record's pods, converted.
struct Converted<'a, P>(&'a P, HashMap<Key, OwnPod>);

impl<P: Present> own::Present for Converted<'_, P> {
    fn pod(&self, key: &Key) -> Option<&OwnPod> {
        self.1.get(key)
    }

    fn is_stranded(&self, pod: &OwnPod) -> bool {
        self.0.is_stranded(&pod.convert())
    }

    fn is_healthy(&self, address: SocketAddr) -> bool {
        self.0.is_healthy(address)
    }

    fn is_removed(&self, address: SocketAddr) -> bool {
        self.0.is_removed(address)
    }
}

impl Record {
    fn own(&self) -> own::Record {
        self.0.clone().into()
    }

    pub(super) fn contents(&self) -> Contents {
        self.own().into()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Key, SocketAddr, &Entry)> {
        self.0.iter().flat_map(|(service, entries)| {
            (entries.iter()).map(move |(address, entry)| (service, *address, entry))
        })
    }

    pub fn staying(&self) -> BTreeSet<SocketAddr> {
        self.own().staying()
    }

    pub fn overlap_ends(&self) -> Option<Timestamp> {
        self.own().overlap_ends()
    }

    pub fn absorb(&mut self, other: &Record) {
        let mut own = self.own();
        own.absorb(&other.own());
        self.0 = own.to_maps();
    }

    pub fn take_staying(&mut self, service: &Key) -> Record {
        let mut own = self.own();
        let taken = own.take_staying(service);
        self.0 = own.to_maps();
        Record(taken.to_maps())
    }

    pub fn advance(
        &self,
        claims: &BTreeMap<Key, Claim<'_>>,
        present: &impl Present,
        now: Timestamp,
    ) -> Record {
        let converted = Vec::from_iter(claims.values().map(|claim| match claim {
            Claim::Frozen => None,
            Claim::Targets { service, targets } => {
                let targets = targets.iter().map(|(at, pod)| (*at, pod.convert()));
                Some((service.convert(), Vec::from_iter(targets)))
            }
        }));
        let converted = converted.iter().map(|claim| match claim {
            None => own::Claim::Frozen,
            Some((service, targets)) => own::Claim::Targets {
                service,
                targets: targets.iter().map(|(at, pod)| (*at, pod)).collect(),
            },
        });
        let pods = self.entries().filter_map(|(service, _, entry)| {
            let key = service.sibling(entry.pod.clone());
            present.pod(&key).map(|pod| (key, pod.convert()))
        });
        let claims = claims.keys().cloned().zip(converted).collect();
        let present = Converted(present, pods.collect());
        Record(self.own().next(&claims, &present, now).to_maps())
    }
}
