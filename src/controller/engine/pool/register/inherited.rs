//! The targets of an inherited record that the index calls gone. They stay until live reads agree.

use std::collections::BTreeSet;

use crate::app::controller::protocol::Read;
use crate::app::index::{Index, beliefs};
use crate::app::model::key::Key;
use crate::app::model::pool::contents::Contents;
use crate::app::model::pool::order::{Joining, Order};
use crate::app::model::pool::record::{Record, Stage};

/// How the live reads have fared. A pool has one request at a time, so they take turns with its writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Verification {
    /// The whole pool waits for the first answer.
    #[default]
    Untried,
    /// Only removals wait, and a write of new addresses goes next.
    Failed,
    /// As `Failed`, but the write has had its turn.
    Due,
}

pub(super) struct Lost(Record);

impl Lost {
    /// `None` if `next` keeps every target of `record`.
    pub fn between(record: &Record, next: &Record) -> Option<Self> {
        let (staying, mut lost) = (next.staying(), record.to_maps());
        lost.retain(|_, entries| {
            entries.retain(|address, entry| {
                entry.stage != Stage::Leaving && !staying.contains(address)
            });
            !entries.is_empty()
        });
        (!lost.is_empty()).then(|| Self(lost.into()))
    }

    pub fn read(&self, index: &Index) -> Read {
        let (pods, services): (BTreeSet<Key>, BTreeSet<Key>) = (self.0.entries())
            .map(|(service, _, entry)| (service.sibling(entry.pod.clone()), service.clone()))
            .unzip();
        Read::Verify(beliefs(index, pods, services))
    }

    /// `next`, with these targets as they were, and with every registration that there was `before`.
    pub fn kept_in(&self, next: &Contents, before: &Contents) -> Contents {
        let mut record = self.0.clone();
        record.absorb(&next.record);
        let registrations = next.registrations.iter().chain(before.registrations.iter());
        Contents {
            record,
            registrations: registrations.collect(),
        }
    }

    /// They may well be gone, so a balancer that has forgotten them checks them first.
    pub fn distrust(&self, order: &mut Order) {
        for (_, address, _) in self.0.entries() {
            if let Some(joining) = order.join.get_mut(&address) {
                *joining = Joining::New;
            }
        }
    }
}
