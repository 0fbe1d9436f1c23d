//! Register mode: keeps each pool's record in step with its Services, and orders the pool to follow it.

mod claims;
mod inherited;
mod pool;
mod present;
mod reconcile;
mod standing;
mod tracked;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use self::inherited::Verification;
use self::pool::Sighting;
use self::tracked::Tracked;
use crate::app::controller::engine::context::Context;
use crate::app::controller::engine::queue::Queue;
use crate::app::controller::engine::settings::Standing;
use crate::app::controller::protocol::{Outcome, Read, Request, Subject, Write};
use crate::app::index::Links;
use crate::app::model::key::{Key, Name};
use crate::app::model::links;
use crate::app::model::pool::contents::{Found, RegisteredPort};
use crate::app::model::pool::record::PoolId;
use crate::app::model::settings::plan::{Judge, Plan};

#[derive(Debug)]
pub(crate) struct Register {
    /// What the watch has shown, by ConfigMap, while the records are being read. `None` once they are.
    loading: Option<HashMap<Name, Option<Arc<Found>>>>,
    pools: BTreeMap<PoolId, Box<Tracked>>,
    by_record: HashMap<Box<str>, PoolId>,
    by_service: Links<Key, PoolId>,
    by_kept_pod: Links<Key, PoolId>,
    /// The pools in which each Service is registered.
    registrations: Links<Key, PoolId>,
}

impl Register {
    pub fn new() -> Self {
        Self {
            loading: Some(HashMap::new()),
            pools: BTreeMap::new(),
            by_record: HashMap::new(),
            by_service: Links::default(),
            by_kept_pod: Links::default(),
            registrations: Links::default(),
        }
    }

    pub fn is_loaded(&self) -> bool {
        self.loading.is_none()
    }

    pub fn services_of(&self, id: &PoolId) -> Vec<Key> {
        let tracked = self.pools.get(id).into_iter();
        tracked
            .flat_map(|tracked| &tracked.services)
            .cloned()
            .collect()
    }

    /// `None` until the records are read.
    pub fn standing(&self, service: &Key) -> Option<Standing<'_>> {
        let registration = self.registrations.set(service);
        let unknown = self.by_service.get(service).filter_map(|id| {
            let words = self.pools.get(id)?.unknown.as_ref()?;
            let mut others = registration
                .into_iter()
                .flatten()
                .filter(|other| *other != id);
            let meanwhile = others
                .next()
                .map(|other| format!(". Meanwhile {other} follows the pods"));
            Some(format!(
                "{id} does not exist: {words}{}",
                meanwhile.unwrap_or_default()
            ))
        });
        self.is_loaded().then(|| Standing {
            registration,
            unknown_pools: unknown.collect(),
        })
    }

    /// The pools in which a Service is registered, with its ports in each.
    pub fn registration_of<'a>(
        &'a self,
        service: &'a Key,
    ) -> impl Iterator<Item = (&'a PoolId, &'a [RegisteredPort])> {
        self.registrations.get(service).filter_map(|id| {
            let contents = self.pools.get(id)?.pool.contents();
            Some((id, contents.registrations.get(service)?))
        })
    }

    /// Each pool that is in trouble: its Balancer, its name, and the trouble.
    pub fn troubles(&self) -> Vec<(String, String, &'static str)> {
        let troubles = self
            .pools
            .iter()
            .filter_map(|(id, tracked)| Some((id, tracked.trouble?)));
        troubles
            .map(|(id, trouble)| {
                (
                    id.balancer.to_string(),
                    id.pool.to_string(),
                    trouble.label(),
                )
            })
            .collect()
    }

    fn enqueue<'a>(&self, ids: impl IntoIterator<Item = &'a PoolId>, queue: &mut Queue) {
        for id in ids {
            if let Some(tracked) = self.pools.get(id) {
                tracked.enqueue(id, queue);
            }
        }
    }

    pub fn enqueue_pools_of(&self, service: &Key, queue: &mut Queue) {
        self.enqueue(self.by_service.get(service), queue);
    }

    pub fn enqueue_keepers_of(&self, pod: &Key, queue: &mut Queue) {
        self.enqueue(self.by_kept_pod.get(pod), queue);
    }

    /// Queues a Balancer's pools, and their Services.
    pub fn enqueue_users_of(&self, balancer: &Name, queue: &mut Queue) {
        for (id, tracked) in self.pools.iter().filter(|(id, _)| id.balancer == *balancer) {
            tracked.enqueue(id, queue);
            for service in &tracked.services {
                queue.add(Subject::Service(service.clone()));
            }
        }
    }

    /// A pool's poll has news, which may also end a move from another pool to this one.
    pub fn enqueue_after_report(
        &self,
        id: &PoolId,
        is_named: impl Fn(&Key, &PoolId) -> bool,
        queue: &mut Queue,
    ) {
        let Some(tracked) = self.pools.get(id) else {
            return;
        };
        tracked.enqueue(id, queue);
        for service in &tracked.services {
            let others = self.by_service.get(service).filter(|other| *other != id);
            self.enqueue(others.filter(|other| !is_named(service, other)), queue);
        }
    }

    /// Follows the pools that a Service's plan has readygate fill, or that the Service is moving to.
    /// Returns whether any is new to it.
    pub fn follow(&mut self, plan: &Plan) -> bool {
        let key = &plan.service.key;
        let before = self.by_service.get(key).count();
        if let Judge::Pools { balancer, .. } = &plan.judge
            && (balancer.registers() || self.registrations.set(key).is_some())
        {
            for id in plan.pools() {
                self.link(&id, key);
            }
        }
        self.by_service.get(key).count() > before
    }

    fn track(&mut self, id: &PoolId) -> &mut Tracked {
        self.pools.entry(id.clone()).or_insert_with(|| {
            self.by_record.insert(id.record_name().into(), id.clone());
            Box::default()
        })
    }

    fn link(&mut self, id: &PoolId, service: &Key) {
        links::insert(&mut self.track(id).services, service.clone());
        self.by_service.add(service.clone(), id.clone());
    }

    /// Brings the look-ups in line with a pool's record, and has the plans that depend on it made anew.
    fn relink(&mut self, id: &PoolId, queue: &mut Queue) {
        let tracked = self.track(id);
        let contents = tracked.pool.contents();
        let recorded = contents
            .record
            .services()
            .chain(contents.registrations.services());
        let services: BTreeMap<Key, bool> = (recorded.chain(&tracked.services))
            .map(|key| (key.clone(), contents.registrations.get(key).is_some()))
            .collect();
        for (service, is_registered) in services {
            self.link(id, &service);
            if is_registered
                == self
                    .registrations
                    .set(&service)
                    .is_some_and(|pools| pools.contains(id))
            {
                continue;
            }
            match is_registered {
                true => self.registrations.add(service.clone(), id.clone()),
                false => self.registrations.remove(&service, id),
            }
            self.enqueue_pools_of(&service, queue);
            queue.add(Subject::Service(service));
        }
    }

    /// The watch has shown a record, or that it is gone.
    pub fn notice(&mut self, name: &Name, found: Option<&Arc<Found>>, queue: &mut Queue) {
        if let Some(seen) = &mut self.loading {
            seen.insert(name.clone(), found.cloned());
            return;
        }
        let known = self.by_record.get(&**name);
        let Some(id) = known.or(found.and_then(|found| found.id.as_ref())).cloned() else {
            return;
        };
        let tracked = self.track(&id);
        tracked
            .pool
            .sighted(found.map_or(Sighting::Deleted, |found| Sighting::Version(found.version)));
        tracked.enqueue(&id, queue);
    }

    pub fn reconcile_records(&self, cx: &mut Context<'_>) {
        cx.offer((!self.is_loaded()).then_some(Read::Records));
    }

    pub fn load(&mut self, records: Vec<Found>, queue: &mut Queue) {
        for found in records {
            // One that does not say whose it is turns up when its pool's first write meets it.
            if let Some(id) = found.id.clone() {
                self.track(&id).pool.found(Some(found));
                self.relink(&id, queue);
            }
        }
        for (name, found) in self.loading.take().unwrap_or_default() {
            self.notice(&name, found.as_ref(), queue);
        }
        self.enqueue(self.pools.keys(), queue);
    }

    pub fn request_ended(
        &mut self,
        id: &PoolId,
        request: Request,
        outcome: Outcome,
        cx: &mut Context<'_>,
    ) {
        let Tracked {
            pool, verification, ..
        } = self.track(id);
        if matches!(request, Request::Write(_)) && *verification == Verification::Failed {
            *verification = Verification::Due;
        }
        match (request, outcome) {
            (Request::Write(Write::Record { contents, .. }), Outcome::RecordSaved(version)) => {
                pool.saved(contents, version, cx.now)
            }
            (_, Outcome::Record(found)) => pool.found(found),
            (_, Outcome::Verified) => pool.adopt(),
            (Request::Read(Read::Verify(_)), _) => *verification = Verification::Failed,
            _ => pool.failed(),
        }
        self.relink(id, cx.queue);
    }
}
