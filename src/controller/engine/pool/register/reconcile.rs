//! One pool's reconcile: from its Services' parts to its next record, its order and its write.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Register;
use super::claims::{Claims, Parts};
use super::inherited::{Lost, Verification};
use super::present::View;
use super::standing::PoolsOf;
use super::tracked::Tracked;
use crate::app::clock::after;
use crate::app::controller::engine::context::Context;
use crate::app::controller::engine::pool::polls::{Attention, Polls};
use crate::app::controller::engine::settings::Services;
use crate::app::controller::protocol::{PollId, Read, Subject};
use crate::app::model::key::Key;
use crate::app::model::pod::Gate;
use crate::app::model::pool::contents::{Contents, RegisteredPort, Registrations};
use crate::app::model::pool::order::Order;
use crate::app::model::pool::record::{Claim, Entry, PoolId, Stage};
use crate::app::model::pool::registration::{self, Part};

/// How often a record that waits for its successor's looks again.
const SUCCESSOR_RECHECK: Duration = Duration::from_millis(500);

/// The Services of a pool.
struct Members<'a> {
    parts: Parts<'a>,
    /// Those that are moving here from another pool.
    arriving: BTreeSet<Key>,
}

/// What a pool needs of its poll, and of the API server.
#[derive(Default)]
struct Needs {
    order: Option<Order>,
    attention: Attention,
    /// The live reads that its removals wait for.
    verification: Option<Read>,
}

impl Register {
    pub fn reconcile(
        &mut self,
        id: &PoolId,
        services: &Services,
        polls: &mut Polls,
        cx: &mut Context<'_>,
    ) {
        if !self.is_loaded() || !self.pools.contains_key(id) {
            return;
        }
        let view = View::new(id, cx.index, polls);
        let members = self.members(id, services, polls, cx);
        let tracked = self.track(id);
        if !cx.outbox.is_under_way(&cx.work.subject) {
            tracked.pool.check_sighting();
        }
        tracked.note_existence(&view, cx.queue);
        tracked.announce_unwritable(id, cx);

        let mut needs = match self.advance(id, &members, &view, cx) {
            Ok(needs) => needs,
            Err(verification) => {
                let read = self.track(id).pool.read(id);
                return cx.request(read.unwrap_or(verification));
            }
        };
        needs.attention = needs.attention.max(self.attention(id, &members));
        let routes = members.parts.values().flat_map(|(plan, _)| plan.routes());
        let zones = routes
            .filter(|(named, _)| named == id)
            .flat_map(|(_, route)| &route.zones)
            .cloned()
            .collect();
        polls.set_order(
            &PollId::Pool(id.clone()),
            needs.order,
            needs.attention,
            &zones,
            cx,
        );
        let Tracked {
            pool, verification, ..
        } = self.track(id);
        let writes_first = *verification == Verification::Failed && pool.has_unrecorded();
        match needs.verification.filter(|_| !writes_first) {
            Some(verification) => cx.request(pool.read(id).unwrap_or(verification)),
            None => self.store(id, cx),
        }
        self.tidy(id, &members.parts, cx);
    }

    fn members<'a>(
        &self,
        id: &PoolId,
        services: &'a Services,
        polls: &Polls,
        cx: &Context<'_>,
    ) -> Members<'a> {
        let (mut parts, mut arriving) = (Parts::new(), BTreeSet::new());
        for key in self.services_of(id) {
            let Some(plan) = services.get(&key).map(|planned| &planned.plan) else {
                continue;
            };
            let pools = PoolsOf {
                service: &key,
                registration: self.registrations.set(&key),
                pools: &self.pools,
                index: cx.index,
                polls,
            };
            let part = registration::part(plan, id, &cx.index.catalog, &pools);
            if plan.names(id) && pools.is_moving(plan) {
                arriving.insert(key.clone());
            }
            parts.insert(key, (plan, part));
        }
        Members { parts, arriving }
    }

    /// Brings the record up to date. The error is the read that has to be tried first.
    fn advance<'a>(
        &mut self,
        id: &PoolId,
        members: &Members<'a>,
        view: &View<'a>,
        cx: &mut Context<'_>,
    ) -> Result<Needs, Read> {
        let (index, now, parts) = (view.index, cx.now, &members.parts);
        let tracked = self.track(id);
        tracked.trouble = None;
        let pool = &mut tracked.pool;
        match index.catalog.balancer(&id.balancer) {
            _ if pool.is_foreign() => return Ok(Needs::default()),
            // With nobody to call, the pool keeps its targets, and the record waits for the Balancer's return.
            None => {
                let (record, registrations) =
                    (pool.record().clone(), registrations(pool.contents(), parts));
                pool.replace(
                    Contents {
                        record,
                        registrations,
                    },
                    |_, _| true,
                    now,
                );
                return Ok(Needs::default());
            }
            // Something else registers the pods now, and the targets are its to remove.
            Some(balancer) if !balancer.registers() => {
                pool.replace(Contents::default(), |_, _| true, now);
                tracked.note_trouble(id, parts, false, view);
                return Ok(Needs::default());
            }
            Some(_) => {}
        }

        let claims = Claims::new(parts, pool.record(), view, now);
        let next = || pool.record().next(&claims.by_service, view, now);
        let lost = (pool.is_inherited())
            .then(|| Lost::between(pool.record(), &next()))
            .flatten();
        match &lost {
            Some(lost) if tracked.verification == Verification::Untried => {
                return Err(lost.read(index));
            }
            Some(_) => {}
            None => {
                pool.adopt();
                tracked.verification = Verification::Untried;
                self.hand_over(id, parts, cx);
            }
        }

        let tracked = self.track(id);
        let pool = &mut tracked.pool;
        // A pod whose gate is open has proven itself only in the pool and on the ports that it had.
        let mut afresh = BTreeSet::new();
        for (key, (_, part)) in parts {
            if let Part::Fills(ports) = part {
                let before = pool.contents().registrations.get(key);
                if before.map_or(members.arriving.contains(key), |before| {
                    !before
                        .iter()
                        .map(RegisteredPort::target)
                        .eq(ports.iter().map(RegisteredPort::target))
                }) {
                    afresh.insert(key);
                }
            }
        }
        let served_before = |service: &Key, entry: &Entry| {
            let pod = index.pod(&service.sibling(entry.pod.clone()));
            // After its node's reboot a pod is not Ready, while all else about it is as it was.
            !afresh.contains(service)
                && pod
                    .filter(|pod| pod.ready)
                    .and_then(|pod| pod.service_gate(&service.name))
                    .is_some_and(Gate::is_open)
        };
        let mut next = Contents {
            record: pool.record().next(&claims.by_service, view, now),
            registrations: registrations(pool.contents(), parts),
        };
        if let Some(lost) = &lost {
            next = lost.kept_in(&next, pool.contents());
        }
        pool.replace(next, served_before, now);
        pool.note_proven(|address, since| view.is_healthy_since(address, since));

        let mut order = pool.order(|key| index.pod(key).map(|pod| &**pod));
        if let (Some(lost), Some(order)) = (&lost, &mut order) {
            lost.distrust(order);
        }
        let held_until = claims
            .last_until
            .into_iter()
            .chain(pool.record().overlap_ends())
            .min();
        if let Some(time) = held_until {
            cx.wake_at(time);
        }
        tracked.note_trouble(id, parts, claims.has_pods, view);
        self.note_kept(id, &claims.by_service);
        let attention = if held_until.is_some() {
            Attention::Eager
        } else {
            Attention::None
        };
        Ok(Needs {
            order,
            attention,
            verification: lost.map(|lost| lost.read(index)),
        })
    }

    /// Passes on the targets of each Service that now names this pool another way. To remove them would
    /// empty the pool that it has moved to.
    fn hand_over(&mut self, id: &PoolId, parts: &Parts<'_>, cx: &mut Context<'_>) {
        for (service, (_, part)) in parts {
            let Part::Renamed(successor) = part else {
                continue;
            };
            let transfer = self.track(id).pool.take(service);
            let balancer = cx.index.catalog.balancer(&successor.balancer);
            if !transfer.is_empty() && balancer.is_some_and(|balancer| balancer.registers()) {
                self.track(successor).pool.receive(transfer, cx.now);
                self.relink(successor, cx.queue);
                self.enqueue([successor], cx.queue);
                self.track(id).successors.insert(successor.clone());
            }
        }
    }

    /// Changes to these pods lead to no Service of the pool, so they get a look-up of their own.
    fn note_kept(&mut self, id: &PoolId, claims: &BTreeMap<Key, Claim<'_>>) {
        let tracked = self.track(id);
        let is_kept = |service: &Key, entry: &Entry| match entry.stage {
            Stage::Target => matches!(claims.get(service), Some(Claim::Frozen)),
            Stage::KeptSince(_) => true,
            Stage::Leaving => false,
        };
        let kept = tracked
            .pool
            .record()
            .entries()
            .filter(|(service, _, entry)| is_kept(service, entry));
        let kept: Vec<Key> = kept
            .map(|(service, _, entry)| service.sibling(entry.pod.clone()))
            .collect();
        for pod in std::mem::replace(&mut tracked.kept, kept.clone()) {
            self.by_kept_pod.remove(&pod, id);
        }
        for pod in kept {
            self.by_kept_pod.add(pod, id.clone());
        }
    }

    /// How closely the pool must be read, apart from its order and the targets that it holds on to.
    fn attention(&mut self, id: &PoolId, members: &Members<'_>) -> Attention {
        let tracked = self.track(id);
        let is_wanted = |(_, part): &(_, Part)| matches!(part, Part::Awaits | Part::Observes);
        if !members.arriving.is_empty() && tracked.unknown.is_none() {
            Attention::Eager
        } else if tracked.pool.has_unrecorded()
            || tracked.unknown.is_some() && members.parts.values().any(|(plan, _)| plan.names(id))
            || members.parts.values().any(is_wanted)
        {
            Attention::Idle
        } else {
            Attention::None
        }
    }

    fn store(&mut self, id: &PoolId, cx: &mut Context<'_>) {
        let mut successors = std::mem::take(&mut self.track(id).successors);
        successors.retain(|successor| {
            self.pools
                .get(successor)
                .is_some_and(|tracked| tracked.pool.has_unrecorded())
        });
        let tracked = self.track(id);
        tracked.successors = successors;
        if let Some(read) = tracked.pool.read(id) {
            return cx.request(read);
        }
        // Handed-over addresses stay in this stored record until they are in the other. Its own new
        // addresses go first, so two pools never wait for each other.
        let is_held = !tracked.successors.is_empty() && !tracked.pool.has_unrecorded();
        let earliest = is_held.then(|| after(cx.now, SUCCESSOR_RECHECK));
        let write = tracked.pool.write(id).filter(|(_, due)| {
            (*due)
                .max(earliest)
                .is_none_or(|time| !cx.waits_until(time))
        });
        cx.offer(write.map(|write| write.0));
    }

    /// Lets go of the Services that have nothing more to do with the pool, and then of the pool.
    fn tidy(&mut self, id: &PoolId, parts: &Parts<'_>, cx: &mut Context<'_>) {
        self.relink(id, cx.queue);
        let tracked = self.track(id);
        let contents = tracked.pool.contents();
        let has_part = |key: &Key| {
            contents.record.of(key).is_some()
                || contents.registrations.get(key).is_some()
                || parts
                    .get(key)
                    .is_some_and(|(plan, part)| plan.names(id) && *part != Part::Out)
        };
        let gone: Vec<Key> = tracked
            .services
            .extract_if(.., |key| !has_part(key))
            .collect();
        let is_void = tracked.services.is_empty() && tracked.pool.is_void();
        let was_announced = tracked.unknown.is_some();
        for service in gone {
            self.by_service.remove(&service, id);
            if was_announced {
                cx.queue.add(Subject::Service(service));
            }
        }
        if is_void && !cx.outbox.holds(&cx.work.subject) {
            self.note_kept(id, &BTreeMap::new());
            self.pools.remove(id);
            self.by_record.remove(id.record_name().as_str());
        }
    }
}

/// Who is registered in a pool from now on.
fn registrations(before: &Contents, parts: &Parts<'_>) -> Registrations {
    let registered = parts.iter().filter_map(|(service, (_, part))| match part {
        Part::Fills(ports) => Some((service, &ports[..])),
        Part::Frozen => Some((service, before.registrations.get(service)?)),
        Part::Awaits | Part::Observes | Part::Renamed(_) | Part::Out => None,
    });
    registered.collect()
}
