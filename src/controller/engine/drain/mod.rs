//! Follows each terminating pod that has a drain, and gathers what its Services and their pools say.
//! `release` turns that into the pod's condition, and `shortfall` into a warning.

mod pools;
mod release;
mod shortfall;
mod siblings;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use self::pools::{Places, Questions};
use self::release::Release;
use self::shortfall::Shortfall;
use self::siblings::Siblings;
use super::context::Context;
use super::pool::polls::Polls;
use super::pool::register::Register;
use super::queue::Queue;
use super::settings::Services;
use crate::app::clock::after;
use crate::app::controller::protocol::{Subject, Write};
use crate::app::index::{Index, Links};
use crate::app::model::drain::Drain;
use crate::app::model::drain::departure::Status;
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::{Gate, Pod};
use crate::app::model::pool::target;
use crate::app::model::service::Service;

/// How many of a pod's Services count.
const MAX_SERVICES: usize = 100;

#[derive(Debug, Default)]
pub(super) struct Departures {
    pods: HashMap<Key, Departure>,
    by_service: Links<Key, Name>,
    /// Of each Service in `by_service`.
    siblings: HashMap<Key, Siblings>,
    /// Those Services that have had a `DrainTooShort`. One is enough for pods that leave together.
    warned: HashSet<Key>,
}

#[derive(Debug)]
struct Departure {
    uid: Name,
    services: Vec<Key>,
    questions: Questions,
    release: Release,
    shortfall: Shortfall,
}

/// The Services whose pools, and whose other pods, a terminating pod may wait for. One that gated it
/// counts even if its selector has moved on, since its pools may not have.
pub(super) fn services_of<'a>(
    pod: &'a Pod,
    index: &'a Index,
) -> impl Iterator<Item = &'a Arc<Service>> {
    let catalog = &index.catalog;
    let former = gating(pod).filter_map(|key| catalog.service(&key));
    (catalog.selecting(&pod.key.namespace, &pod.labels))
        .chain(former.filter(|service| !service.selects(pod)))
        .filter(|service| !service.tolerates_unready())
        .take(MAX_SERVICES)
}

fn gating(pod: &Pod) -> impl Iterator<Item = Key> {
    let names = pod.gates.iter().filter_map(Gate::service);
    names.map(|name| pod.key.sibling(name))
}

impl Departures {
    pub fn enqueue_all(&self, queue: &mut Queue) {
        for pod in self.pods.keys() {
            queue.add(Subject::Pod(pod.clone()));
        }
    }

    /// One of a Service's pods has changed.
    pub fn notice(&self, service: &Key, queue: &mut Queue) {
        if self.siblings.contains_key(service) {
            queue.add(Subject::Service(service.clone()));
        }
    }

    /// Queues a Service's terminating pods, if its plan or its other pods have changed.
    pub fn review(&mut self, key: &Key, plan_changed: bool, cx: &mut Context<'_>) {
        let Some(known) = self.siblings.get_mut(key) else {
            return;
        };
        let service = cx.index.catalog.service(key);
        let siblings = service.map(|service| Siblings::of(service, cx.index));
        if std::mem::replace(known, siblings.unwrap_or_default()) != *known || plan_changed {
            for pod in self.by_service.get(key) {
                cx.queue.add(Subject::Pod(key.sibling(pod.clone())));
            }
        }
    }

    pub fn request_ended(&mut self, pod: &Key, now: Timestamp) {
        if let Some(departure) = self.pods.get_mut(pod) {
            departure.release.written = now;
        }
    }

    /// Returns the write that is due.
    pub fn reconcile(
        &mut self,
        key: &Key,
        services: &Services,
        register: &Register,
        polls: &mut Polls,
        cx: &mut Context<'_>,
    ) -> Option<Write> {
        let index = cx.index;
        let draining = index
            .pod(key)
            .and_then(|pod| Some((pod, pod.drain.as_deref()?)));
        let draining = draining.filter(|(pod, drain)| needs_following(pod, drain, index));
        let known = self.pods.get(key);
        if known.is_some_and(|known| draining.is_none_or(|(pod, _)| pod.uid != known.uid)) {
            self.forget(key, polls, cx.queue);
        }
        let (pod, drain) = draining?;
        let known = self.pods.remove(key);
        let mut departure = known.unwrap_or_else(|| Departure::new(pod, drain, cx.now));

        let (mut places, mut last_of, mut linked) = (Places::default(), None, Vec::new());
        for service in services_of(pod, index) {
            let siblings = self.link(service, pod, index);
            linked.push(service.key.clone());
            if drain.gate.is_some()
                && !siblings.one_serves
                && service.selects(pod)
                && target::can_be_last(service, pod)
                && cx.waits_until(drain.serves_until(0, siblings.one_stays))
            {
                last_of = Some(service.key.clone());
                departure.questions.forget_answers();
            }
            let is_shared = (service.ip_of(pod)).is_some_and(|ip| siblings.shared.contains(&ip));
            if let Some(planned) = services.get(&service.key).filter(|_| !is_shared) {
                places.add(&planned.plan, pod, register, &index.catalog);
            }
        }
        if let Some(gone) = gating(pod).find(|key| index.catalog.service(key).is_none()) {
            places.doubt = Some(format!("Service {} is gone", gone.name));
        }
        for service in std::mem::replace(&mut departure.services, linked) {
            if !departure.services.contains(&service) {
                self.unlink(&service, &key.name);
            }
        }
        let is_served = |service: &Key| self.siblings.get(service).is_none_or(|it| it.one_serves);
        departure.release.set_role(last_of, is_served, cx.now);

        // Until the records are read, a Service may be registered in pools that it does not name.
        let mut write = None;
        if register.is_loaded() {
            // A termination gate asks the pools throughout, and a fixed drain only just before its end.
            let asks =
                drain.gate.is_some() || !places.is_empty() && departure.shortfall.is_near(cx);
            let hold = asks
                .then(|| departure.questions.ask(places, polls, cx))
                .flatten();
            if let Some(note) = departure.shortfall.measure(hold.as_ref(), drain, cx) {
                shortfall::announce(pod, &note, &departure.services, &mut self.warned, cx);
            }
            write = (departure.release.due(hold, drain, cx))
                .filter(|status| status.is_deregistered() || !departure.shortfall.is_measured);
        }
        if departure.shortfall.is_measured {
            departure.questions.end(polls, cx.queue);
        }
        self.pods.insert(key.clone(), departure);
        write.map(|status| Write::Departure(pod.clone(), status))
    }

    fn link(&mut self, service: &Service, pod: &Pod, index: &Index) -> &Siblings {
        let key = &service.key;
        self.by_service.add(key.clone(), pod.key.name.clone());
        (self.siblings.entry(key.clone())).or_insert_with(|| Siblings::of(service, index))
    }

    fn unlink(&mut self, service: &Key, pod: &Name) {
        self.by_service.remove(service, pod);
        if self.by_service.set(service).is_none() {
            self.siblings.remove(service);
            self.warned.remove(service);
        }
    }

    fn forget(&mut self, pod: &Key, polls: &mut Polls, queue: &mut Queue) {
        if let Some(mut departure) = self.pods.remove(pod) {
            departure.questions.end(polls, queue);
            for service in &departure.services {
                self.unlink(service, &pod.name);
            }
        }
    }
}

/// Whether a pod has a termination gate that is still closed, or a fixed drain to be measured.
fn needs_following(pod: &Pod, drain: &Drain, index: &Index) -> bool {
    let is_due = match &drain.gate {
        Some(gate) => !gate.status.as_ref().is_some_and(Status::is_deregistered),
        None => drain.limit().is_some() && index.catalog.is_enabled(&pod.key.namespace),
    };
    is_due && !pod.finished()
}

impl Departure {
    fn new(pod: &Pod, drain: &Drain, now: Timestamp) -> Self {
        // The pod gives its deletion in whole seconds. The moment it was first seen may be more exact.
        let began = now.clamp(drain.began, after(drain.began, Duration::from_secs(1)));
        Self {
            uid: pod.uid.clone(),
            services: Vec::new(),
            questions: Questions::about(&pod.key),
            release: Release::new(began, drain, now),
            shortfall: Shortfall::new(began, drain),
        }
    }
}
