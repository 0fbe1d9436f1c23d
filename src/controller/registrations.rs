//! Register mode: keeps each pool's record in step with its Services, and orders the pool to follow it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::agenda::{Agenda, Subject};
use super::claims::{claim, under_an_alias};
use super::desk::Desk;
use super::polls::{PollId, Polls};
use super::services::Services;
use crate::balancer::{Joining, Order};
use crate::clock::after;
use crate::cluster::events::Event;
use crate::cluster::freshness;
use crate::cluster::index::{Index, Links};
use crate::cluster::records::StoredRecord;
use crate::cluster::write::{Outcome, Write};
use crate::model::balancer::Balancer;
use crate::model::key::{Key, Name};
use crate::model::plan::{Judge, Plan};
use crate::model::pod::Pod;
use crate::model::record::{Claim, PoolId, Present, Record, Stage};
use crate::model::service::Service;
use crate::model::verdict::{Question, Verdict};

/// A Misconfigured Service may keep pods that it no longer selects, whose changes nothing reports.
const FROZEN_RECHECK: Duration = Duration::from_secs(5);
/// So many failed writes in a row are more than a conflict or a passing fault.
const FAILURES_TO_ANNOUNCE: u32 = 5;

#[derive(Debug, Default)]
struct Ledger {
    record: Record,
    /// What the cluster holds, and its version.
    saved: (Record, Option<u64>),
    /// A write failed, so `saved` must be read again before the next.
    in_doubt: bool,
    /// Failed writes in a row, and whether they have had their Event.
    failures: (u32, bool),
    /// An earlier leader wrote the record, and the index is not yet known to be as new.
    inherited: bool,
    written: Option<Timestamp>,
    /// The addresses that are safely in the stored record. Only these may be registered.
    recorded: BTreeSet<SocketAddr>,
    /// The addresses that have served, and so go straight back in if the balancer forgets them.
    proven: BTreeSet<SocketAddr>,
    /// The Services that claim the pool, or still have addresses in it.
    services: BTreeSet<Key>,
}

#[derive(Debug, Default)]
pub(super) struct Registrations {
    loaded: bool,
    reload: bool,
    ledgers: HashMap<PoolId, Ledger>,
    pools_by_service: Links<Key, PoolId>,
}

impl Registrations {
    pub fn touch_service(&self, service: &Key, agenda: &mut Agenda) {
        self.pools_by_service
            .get(service)
            .for_each(|id| agenda.add(Subject::Pool(id.clone())));
    }

    pub fn touch_balancer(&self, balancer: &Name, agenda: &mut Agenda) {
        self.ledgers
            .keys()
            .filter(|id| id.balancer == *balancer)
            .for_each(|id| agenda.add(Subject::Pool(id.clone())));
    }

    /// Notes the pools that a Service's new plan claims.
    pub fn claim(&mut self, plan: &Plan) {
        if let Judge::Pools { balancer, routes } = &plan.judge
            && balancer.registers()
        {
            for route in routes {
                self.link(
                    PoolId {
                        balancer: balancer.key.name.clone(),
                        pool: route.pool.clone(),
                    },
                    &plan.service.key,
                );
            }
        }
    }

    fn link(&mut self, id: PoolId, service: &Key) {
        self.ledgers
            .entry(id.clone())
            .or_default()
            .services
            .insert(service.clone());
        self.pools_by_service.add(service.clone(), id);
    }

    pub fn review_records(&self, desk: &mut Desk<'_>) {
        desk.offer((!self.loaded || self.reload).then_some(Write::LoadRecords));
    }

    pub fn finish(
        &mut self,
        subject: &Subject,
        outcome: Outcome,
        agenda: &mut Agenda,
        now: Timestamp,
    ) {
        let ledger = match subject {
            Subject::Pool(id) => self.ledgers.get_mut(id),
            _ => None,
        };
        match (outcome, ledger) {
            (Outcome::RecordsLoaded(records), _) => self.load(records, agenda),
            (Outcome::RecordSaved(record, version), Some(ledger)) => {
                ledger.set_saved(record, version);
                (ledger.written, ledger.failures) = (Some(now), (0, false));
            }
            (Outcome::Verified, Some(ledger)) => ledger.inherited = false,
            (Outcome::Failed, Some(ledger)) if !ledger.inherited => {
                (ledger.in_doubt, self.reload) = (true, true);
                ledger.failures.0 = ledger.failures.0.saturating_add(1);
                agenda.add(Subject::Records);
            }
            _ => {}
        }
    }

    fn load(&mut self, records: Vec<StoredRecord>, agenda: &mut Agenda) {
        let first = !std::mem::replace(&mut self.loaded, true);
        let mut stored: HashMap<PoolId, StoredRecord> = records
            .into_iter()
            .map(|stored| (stored.id.clone(), stored))
            .collect();
        stored.retain(|id, _| first || self.ledgers.get(id).is_some_and(|ledger| ledger.in_doubt));
        for (id, stored) in &stored {
            self.ledgers.entry(id.clone()).or_default();
            stored
                .record
                .0
                .keys()
                .for_each(|service| self.link(id.clone(), service));
        }
        for (id, ledger) in self
            .ledgers
            .iter_mut()
            .filter(|(_, ledger)| first || ledger.in_doubt)
        {
            let (record, version) = stored
                .remove(id)
                .map(|stored| (stored.record, Some(stored.version)))
                .unwrap_or_default();
            if first {
                (ledger.proven, ledger.inherited) = (record.staying(), true);
            }
            ledger.record.absorb(&record);
            ledger.set_saved(record, version);
            ledger.in_doubt = false;
            agenda.add(Subject::Pool(id.clone()));
        }
        self.reload = false;
    }

    pub fn review(
        &mut self,
        id: &PoolId,
        services: &Services,
        polls: &mut Polls,
        desk: &mut Desk<'_>,
    ) {
        let Some(ledger) = self.ledgers.get_mut(id).filter(|_| self.loaded) else {
            return;
        };
        let (index, poll) = (desk.index, PollId::Pool(id.clone()));
        let claims: BTreeMap<Key, Claim> = ledger
            .services
            .iter()
            .filter_map(|key| Some((key.clone(), claim(&services.get(key)?.plan, id, index)?)))
            .collect();

        let mut order = None;
        match index.catalog.balancer(&id.balancer) {
            // With nobody to call, the pool keeps its targets, and the record waits for the Balancer's return.
            None => {}
            // Something else registers the pods now, and the targets are its to remove.
            Some(balancer) if !balancer.registers() => {
                (ledger.record, ledger.inherited) = (Record::default(), false)
            }
            Some(balancer) => {
                // Removing these would take them out of the pool that the Service has moved to.
                for (key, entries) in &mut ledger.record.0 {
                    if let Some(planned) = services.get(key).filter(|_| !claims.contains_key(key)) {
                        let moved = under_an_alias(&planned.plan, (balancer, &id.pool), index);
                        entries.retain(|address, _| !moved.contains(address));
                    }
                }
                let present = Now {
                    index,
                    polls,
                    poll: &poll,
                    balancer,
                };
                let next = ledger.record.advance(&claims, &present, desk.now);
                if let Some(check) = ledger.doubts(&next, index) {
                    return desk.offer(Some(check));
                }
                (ledger.record, ledger.inherited) = (next, false);
                order = ledger.order(&present);
            }
        }
        let overlap_ends = ledger.record.overlap_ends().filter(|_| order.is_some());
        overlap_ends.into_iter().for_each(|end| desk.wake_at(end));
        if order.is_some() && claims.values().any(|claim| matches!(claim, Claim::Frozen)) {
            desk.wake_at(after(desk.now, FROZEN_RECHECK));
        }
        polls.set_order(&poll, order, overlap_ends.is_some(), desk.agenda);

        ledger.announce_failures(id, desk);
        let due = ledger.save_due();
        if !ledger.in_doubt {
            let is_due = due.is_some_and(|time| desk.has_come(time));
            desk.offer(is_due.then(|| Write::Record {
                id: id.clone(),
                record: ledger.record.clone(),
                version: ledger.saved.1,
            }));
        }
        let has_part = |key: &Key| {
            ledger.record.0.contains_key(key)
                || matches!(claims.get(key), Some(Claim::Targets { .. }))
        };
        for key in ledger.services.extract_if(.., |key| !has_part(key)) {
            self.pools_by_service.remove(&key, id);
        }
        if ledger.services.is_empty()
            && due.is_none()
            && !ledger.in_doubt
            && !desk.outbox.holds(desk.subject)
        {
            self.ledgers.remove(id);
        }
    }
}

impl Ledger {
    fn set_saved(&mut self, record: Record, version: Option<u64>) {
        self.recorded = record.entries().map(|entry| entry.1).collect();
        self.saved = (record, version);
    }

    /// The gates say only that the pool does not list their pods, which points at the balancer.
    fn announce_failures(&mut self, id: &PoolId, desk: &mut Desk<'_>) {
        let (count, announced) = &mut self.failures;
        if *count < FAILURES_TO_ANNOUNCE || std::mem::replace(announced, true) {
            return;
        }
        let catalog = &desk.index.catalog;
        for service in self.services.iter().filter_map(|key| catalog.service(key)) {
            let note = format!(
                "no new pod is registered in pool {} of Balancer {}, because readygate cannot store the pool's record; its log has the cause",
                id.pool, id.balancer
            );
            let (key, uid) = (&service.key, service.uid.clone());
            desk.announce(Event::warning::<Service>(key, uid, "RecordNotSaved", note));
        }
    }

    /// The live reads to make before an inherited record may become `next`, if that loses it any target.
    fn doubts(&self, next: &Record, index: &Index) -> Option<Write> {
        let staying = self.inherited.then(|| next.staying())?;
        let entries = self.record.entries();
        let lost = entries.filter(|(_, address, entry)| {
            entry.stage != Stage::Leaving && !staying.contains(address)
        });
        let (pods, services): (BTreeSet<Key>, BTreeSet<Key>) = lost
            .map(|(service, _, entry)| (service.sibling(entry.pod.clone()), service.clone()))
            .unzip();
        (!pods.is_empty()).then(|| Write::Verify(freshness::beliefs(index, pods, services)))
    }

    /// When the record should be stored. Each write carries all of it, so a large one is written less
    /// often; and only a new address has anything waiting for it.
    fn save_due(&self) -> Option<Timestamp> {
        let has_new = self.record.entries().any(|(_, address, entry)| {
            entry.stage != Stage::Leaving && !self.recorded.contains(&address)
        });
        let gap = Duration::from_millis(self.recorded.len() as u64 * if has_new { 1 } else { 20 });
        (has_new || self.record != self.saved.0).then(|| {
            self.written
                .map_or(Timestamp::MIN, |written| after(written, gap))
        })
    }

    fn order(&mut self, present: &Now<'_>) -> Option<Order> {
        let all: BTreeSet<SocketAddr> = self.record.entries().map(|entry| entry.1).collect();
        let staying = self.record.staying();
        self.recorded.retain(|address| all.contains(address));
        self.proven = staying
            .iter()
            .copied()
            .filter(|address| self.proven.contains(address) || present.is_healthy(*address))
            .collect();

        let mut order = Order {
            leave: &all - &staying,
            ..Order::default()
        };
        for (service, address, entry) in self.record.entries() {
            if staying.contains(&address) && self.recorded.contains(&address) {
                let is_ready = present
                    .pod(&service.sibling(entry.pod.clone()))
                    .is_some_and(|pod| pod.ready);
                order.join.insert(
                    address,
                    if is_ready && self.proven.contains(&address) {
                        Joining::Serving
                    } else {
                        Joining::New
                    },
                );
            }
        }
        (order != Order::default()).then_some(order)
    }
}

struct Now<'a> {
    index: &'a Index,
    polls: &'a Polls,
    poll: &'a PollId,
    balancer: &'a Balancer,
}

impl Present for Now<'_> {
    fn pod(&self, key: &Key) -> Option<&Pod> {
        self.index.pod(key).map(|pod| &**pod)
    }

    fn is_stranded(&self, pod: &Pod) -> bool {
        self.index.is_stranded(pod)
    }

    fn is_healthy(&self, address: SocketAddr) -> bool {
        let question = Question {
            pool: "",
            address,
            since: Timestamp::MIN,
            min_instances: self.balancer.spec.min_instances,
        };
        Verdict::of(self.polls.readings(self.poll), question).is_good()
    }

    fn is_removed(&self, address: SocketAddr) -> bool {
        self.polls.has_removed(self.poll, address)
    }
}
