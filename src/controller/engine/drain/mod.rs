//! Follows each terminating pod that has a drain, and gathers what its Services and their pools say.
//! `release` turns that into the pod's condition, and `shortfall` into a warning.

mod pools;
mod release;
mod shortfall;
mod siblings;
mod stand_in;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use self::pools::{Places, Questions};
use self::release::{Need, Release};
use self::shortfall::Shortfall;
use self::siblings::{Affected, Siblings};
use super::context::Context;
use super::pool::polls::Polls;
use super::pool::register::Register;
use super::queue::Queue;
use super::settings::Services;
use crate::app::clock::after;
use crate::app::controller::protocol::{Command, Subject, Write};
use crate::app::index::{Index, Links};
use crate::app::model::drain::stand_in::StandIn;
use crate::app::model::drain::successor::Successor;
use crate::app::model::drain::{Drain, SLEEP};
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

/// What a terminating pod's Services say of it.
#[derive(Default)]
struct Findings<'a> {
    services: Vec<Key>,
    places: Places<'a>,
    need: Option<Need>,
    stand_ins: Vec<StandIn>,
    /// One of them has another pod that serves.
    is_followed: bool,
    /// A balancer may send to its Node, and has to find out by itself that the pod is gone.
    is_local: bool,
    /// One whose last pod it was, and whose next pod did not come in time.
    abandoned: Option<Key>,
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

    /// One of a Service's pods, or its Node, has changed. `pod` is `None` if it has left the Service.
    pub fn notice(
        &mut self,
        service: &Service,
        name: &Name,
        pod: Option<&Pod>,
        index: &Index,
        queue: &mut Queue,
    ) {
        let key = &service.key;
        let affected = (self.siblings.get_mut(key)).map(|it| it.set(service, name, pod, index));
        let pods = match &affected {
            None => &[][..],
            Some(Affected::All) => self.by_service.set(key).unwrap_or_default(),
            Some(Affected::Only(pods)) => pods,
        };
        for pod in pods {
            queue.add(Subject::Pod(key.sibling(pod.clone())));
        }
    }

    /// A Service's plan has changed.
    pub fn review(&mut self, key: &Key, cx: &mut Context<'_>) {
        if let Some(known) = self.siblings.get_mut(key) {
            let service = cx.index.catalog.service(key);
            *known = service.map_or_else(Siblings::default, |it| Siblings::of(it, cx.index));
        }
        for pod in self.by_service.get(key) {
            cx.queue.add(Subject::Pod(key.sibling(pod.clone())));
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
        let Some((pod, drain)) = draining else {
            return stand_in::write(key, Vec::new(), index);
        };
        let known = self.pods.remove(key);
        let mut departure = known.unwrap_or_else(|| Departure::new(pod, drain, cx.now));

        let found = self.ask_services(pod, drain, services, register, cx);
        for service in std::mem::replace(&mut departure.services, found.services) {
            if !departure.services.contains(&service) {
                self.unlink(&service, &key.name);
            }
        }
        if found.need.is_some() {
            departure.questions.forget_answers();
        }
        let abandoned = found
            .abandoned
            .filter(|it| departure.release.is_needed_by(it));
        let mut note =
            abandoned.and_then(|service| departure.shortfall.abandon(&service, drain, cx));
        let is_served = |service: &Key| self.siblings.get(service).is_none_or(Siblings::one_serves);
        departure.release.set_role(found.need, is_served, cx.now);

        // Until the records are read, a Service may be registered in pools that it does not name.
        let mut status = None;
        if register.is_loaded() {
            // A termination gate asks the pools until it opens, and a fixed drain just before its end.
            let asks = match &drain.gate {
                Some(_) => !drain.is_released(),
                None => !found.places.is_empty() && departure.shortfall.is_near(cx),
            };
            let hold = asks
                .then(|| departure.questions.ask(found.places, polls, cx))
                .flatten();
            let was_measured = departure.shortfall.is_measured;
            note = note.or(departure.shortfall.measure(hold.as_ref(), drain, cx));
            if let Some(length) = departure
                .shortfall
                .slept(drain, cx.now)
                .filter(|_| !was_measured)
            {
                let drained = shortfall::with_a_drain(&departure.services, index);
                let drained = drained.map(|service| service.key.clone()).collect();
                cx.commands.push(Command::Slept(drained, length));
            }
            if !asks || departure.shortfall.is_measured {
                departure.questions.end(polls, cx.queue);
            }
            let is_last = !found.is_followed && !departure.services.is_empty();
            let relief = if found.is_local {
                SLEEP
            } else {
                Duration::ZERO
            };
            status = (departure.release.due(hold, drain, is_last, relief, cx))
                .filter(|status| status.is_deregistered() || !departure.shortfall.is_measured);
        }
        if let Some(note) = note {
            shortfall::announce(pod, &note, &departure.services, &mut self.warned, cx);
        }
        self.pods.insert(key.clone(), departure);
        let stand_in = stand_in::write(key, found.stand_ins, index);
        stand_in.or(status.map(|status| Write::Departure(pod.clone(), status)))
    }

    fn ask_services<'a>(
        &mut self,
        pod: &Pod,
        drain: &Drain,
        services: &'a Services,
        register: &Register,
        cx: &mut Context<'_>,
    ) -> Findings<'a> {
        let (index, mut found) = (cx.index, Findings::default());
        for service in services_of(pod, index) {
            let (key, siblings) = (&service.key, self.link(service, pod, index));
            siblings.looked = cx.now;
            found.services.push(key.clone());
            found.is_followed |= siblings.one_serves();
            found.is_local |= service.local;
            if service.selects(pod) && target::can_be_last(service, pod) {
                let successor = siblings.successor();
                let until = drain.serves_until(0, index.is_coming(successor, pod));
                if stand_in::is_needed(pod, drain, siblings, cx) {
                    found.stand_ins.extend(StandIn::all(service, pod));
                    found.need = Some(Need::StandIn(key.clone()));
                } else if stand_in::is_in_reserve(pod, drain, siblings, cx) {
                    found.need.get_or_insert(Need::Reserve(key.clone()));
                } else if !siblings.one_serves() && cx.waits_until(until) {
                    found.need.get_or_insert(Need::Last(key.clone()));
                } else if !siblings.one_serves() && successor != Successor::None {
                    found.abandoned = Some(key.clone());
                }
            }
            let is_shared = (service.ip_of(pod)).is_some_and(|ip| siblings.has_target_at(ip));
            if let Some(planned) = services.get(key).filter(|_| !is_shared) {
                (found.places).add(&planned.plan, pod, register, &index.catalog);
            }
        }
        if let Some(gone) = gating(pod).find(|key| index.catalog.service(key).is_none()) {
            found.places.doubt = Some(format!("Service {} is gone", gone.name));
        }
        found
    }

    fn link(&mut self, service: &Service, pod: &Pod, index: &Index) -> &mut Siblings {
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

/// Whether a pod has a termination gate, whose release may yet be taken back, or a fixed drain to be measured.
fn needs_following(pod: &Pod, drain: &Drain, index: &Index) -> bool {
    let is_measured = || drain.limit().is_some() && index.catalog.is_enabled(&pod.key.namespace);
    !pod.finished() && (drain.gate.is_some() || is_measured())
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
