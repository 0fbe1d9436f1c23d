//! Follows each terminating pod that has a drain: opens its termination gate when the balancers have let
//! go of it, and warns if its drain runs out before they have.

mod pools;
mod siblings;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use self::pools::{Places, Questions};
use self::siblings::Siblings;
use super::context::Context;
use super::pool::polls::{Polls, Waiter};
use super::pool::register::Register;
use super::queue::Queue;
use super::settings::Services;
use crate::app::clock::{after, between};
use crate::app::controller::protocol::{Subject, Write};
use crate::app::index::{Index, Links};
use crate::app::model::drain::departure::{Grip, Hold, Reason, Status};
use crate::app::model::drain::{Drain, TerminationGate};
use crate::app::model::duration::show;
use crate::app::model::key::{Key, Name};
use crate::app::model::names::{DEREGISTERED, DRAIN_TOO_SHORT};
use crate::app::model::pod::{Gate, Pod};
use crate::app::model::pool::target;
use crate::app::model::service::Service;
use crate::app::wire::event::Event;

/// How long a pod is held when nobody can say that its traffic has moved: the usual fixed drain.
const BLIND_DRAIN: Duration = Duration::from_secs(15);
/// How many of a pod's Services count.
const MAX_SERVICES: usize = 100;
/// The least time between two writes that only explain, and before the first.
const PACE: Duration = Duration::from_secs(2);
/// Deletion times are in whole seconds.
const SECOND: Duration = Duration::from_secs(1);
/// How long before a fixed drain ends its pools are asked, while the pod still serves.
const LEAD: Duration = Duration::from_millis(500);
/// For so long after a drain has run out, what the pools say still tells why.
const AFTERMATH: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Departures {
    pods: HashMap<Key, Departure>,
    by_service: Links<Key, Name>,
    /// Of each Service in `by_service`.
    services: HashMap<Key, Vacated>,
}

/// A Service that pods are leaving.
#[derive(Debug)]
struct Vacated {
    siblings: Siblings,
    /// It has had a `DrainTooShort`. One is enough for pods that leave together.
    warned: bool,
}

#[derive(Debug)]
struct Departure {
    uid: Name,
    /// When it was deleted, more exactly than the pod says.
    began: Timestamp,
    /// When the pools were first asked about it.
    asked_since: Option<Timestamp>,
    questions: Questions,
    services: Vec<Key>,
    role: Role,
    written: Timestamp,
    /// It has been seen whether its drain was long enough.
    is_measured: bool,
}

#[derive(Debug)]
enum Role {
    Ordinary,
    /// The last serving pod of this Service.
    Last(Name),
    /// It was that until this time. Its traffic only began to move then.
    Relieved(Timestamp),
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
        if self.services.contains_key(service) {
            queue.add(Subject::Service(service.clone()));
        }
    }

    /// Queues a Service's terminating pods, if its plan or its other pods have changed.
    pub fn review(&mut self, key: &Key, plan_changed: bool, cx: &mut Context<'_>) {
        let Some(vacated) = self.services.get_mut(key) else {
            return;
        };
        let service = cx.index.catalog.service(key);
        let siblings = service.map(|service| Siblings::of(service, cx.index));
        let siblings = siblings.unwrap_or_default();
        if plan_changed || siblings != vacated.siblings {
            vacated.siblings = siblings;
            for pod in self.by_service.get(key) {
                cx.queue.add(Subject::Pod(key.sibling(pod.clone())));
            }
        }
    }

    pub fn request_ended(&mut self, pod: &Key, now: Timestamp) {
        if let Some(departure) = self.pods.get_mut(pod) {
            departure.written = now;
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
        let draining = index.drain(key).and_then(|drain| {
            let pod = index
                .pod(key)
                .filter(|pod| needs_following(pod, drain, index))?;
            Some((pod, drain))
        });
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
                && !cx.has_come(drain.serves_until(0, siblings.one_stays))
            {
                last_of = Some(service.key.name.clone());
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
        let is_relieved = departure.services.iter().all(|service| {
            let vacated = self.services.get(service);
            vacated.is_some_and(|vacated| {
                vacated.siblings.one_serves || !departure.was_last_of(service)
            })
        });
        departure.take_role(last_of, is_relieved, cx.now);

        // Until the records are read, a Service may be registered in pools that it does not name.
        let mut write = None;
        if register.is_loaded() {
            let hold = departure.consult(places, key, drain, polls, cx);
            if let Some(note) = departure.measure(hold.as_ref(), drain, cx) {
                self.warn(pod, &departure.services, &note, cx);
            }
            write = (drain.gate.as_ref()).and_then(|gate| departure.status_due(hold, gate, cx));
        }
        if departure.is_measured {
            departure.questions.end(&waiter(key), polls, cx.queue);
        }
        self.pods.insert(key.clone(), departure);
        write.map(|status| Write::Departure(pod.clone(), status))
    }

    fn link(&mut self, service: &Service, pod: &Pod, index: &Index) -> &Siblings {
        let key = &service.key;
        self.by_service.add(key.clone(), pod.key.name.clone());
        let vacated = self.services.entry(key.clone()).or_insert_with(|| Vacated {
            siblings: Siblings::of(service, index),
            warned: false,
        });
        &vacated.siblings
    }

    fn unlink(&mut self, service: &Key, pod: &Name) {
        self.by_service.remove(service, pod);
        if self.by_service.set(service).is_none() {
            self.services.remove(service);
        }
    }

    fn forget(&mut self, pod: &Key, polls: &mut Polls, queue: &mut Queue) {
        if let Some(mut departure) = self.pods.remove(pod) {
            departure.questions.end(&waiter(pod), polls, queue);
            for service in &departure.services {
                self.unlink(service, &pod.name);
            }
        }
    }

    fn warn(&mut self, pod: &Pod, services: &[Key], note: &str, cx: &mut Context<'_>) {
        let (key, uid, catalog) = (&pod.key, pod.uid.clone(), &cx.index.catalog);
        cx.announce(Event::warning::<Pod>(
            key,
            uid,
            DRAIN_TOO_SHORT,
            note.into(),
        ));
        for service in services.iter().filter_map(|key| catalog.service(key)) {
            if let Some(vacated) = self.services.get_mut(&service.key)
                && catalog.settings(service).drain > 0
                && !std::mem::replace(&mut vacated.warned, true)
            {
                let (uid, note) = (service.uid.clone(), format!("pod {}: {note}", key.name));
                cx.announce(Event::warning::<Service>(
                    &service.key,
                    uid,
                    DRAIN_TOO_SHORT,
                    note,
                ));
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

fn waiter(pod: &Key) -> Waiter {
    (pod.clone(), DEREGISTERED.into())
}

impl Departure {
    fn new(pod: &Pod, drain: &Drain, now: Timestamp) -> Self {
        Self {
            uid: pod.uid.clone(),
            began: now.clamp(drain.began, after(drain.began, SECOND)),
            asked_since: None,
            questions: Questions::default(),
            services: Vec::new(),
            // A new leader cannot know when a last pod was relieved, so it counts from now.
            role: match drain.gate.as_ref().and_then(|gate| gate.status.as_ref()) {
                Some(status) if status.reason == Reason::LastTarget => Role::Last(Name::default()),
                _ => Role::Ordinary,
            },
            written: now,
            is_measured: false,
        }
    }

    /// An earlier leader's pod may have been the last of any.
    fn was_last_of(&self, service: &Key) -> bool {
        matches!(&self.role, Role::Last(name) if name.is_empty() || *name == service.name)
    }

    fn take_role(&mut self, last_of: Option<Name>, is_relieved: bool, now: Timestamp) {
        self.role = match (last_of, std::mem::replace(&mut self.role, Role::Ordinary)) {
            (Some(service), _) => {
                self.questions.forget_answers();
                Role::Last(service)
            }
            (None, Role::Last(_)) if is_relieved => Role::Relieved(now),
            (None, Role::Last(_)) => Role::Ordinary,
            (None, role) => role,
        };
    }

    fn end(&self, drain: &Drain) -> Timestamp {
        after(
            self.began,
            drain.limit().unwrap_or_default().min(drain.grace),
        )
    }

    /// A termination gate asks the pools throughout, and a fixed drain only just before its end.
    fn consult(
        &mut self,
        places: Places<'_>,
        key: &Key,
        drain: &Drain,
        polls: &mut Polls,
        cx: &mut Context<'_>,
    ) -> Option<Hold> {
        if drain.gate.is_none() {
            let quiet = between(self.began, self.end(drain)).saturating_sub(LEAD);
            if self.is_measured || places.is_empty() || !cx.has_come(after(self.began, quiet)) {
                return None;
            }
        }
        let since = *self.asked_since.get_or_insert(cx.now);
        (self.questions).ask(places, since, &waiter(key), polls, cx.queue)
    }

    /// When the drain runs out, what to say if it was too short.
    fn measure(
        &mut self,
        hold: Option<&Hold>,
        drain: &Drain,
        cx: &mut Context<'_>,
    ) -> Option<String> {
        let end = self.end(drain);
        if self.is_measured || !cx.has_come(end) {
            return None;
        }
        let is_awaited = hold.is_some_and(|hold| hold.grip == Grip::Pending);
        if is_awaited && !cx.has_come(after(end, AFTERMATH)) {
            return None;
        }
        self.is_measured = true;
        let hold = hold.filter(|hold| hold.grip >= Grip::Connected)?;
        let length = show(between(self.began, end));
        let advice = match &drain.gate {
            _ if drain.limit() > Some(drain.grace) => {
                "The deletion's grace period cut the drain short: delete with a longer one"
            }
            Some(_) => "Raise the MAX of readygate.io/drain, or have the balancer let go sooner",
            None => "Lengthen readygate.io/drain, or set it to auto",
        };
        let cause = &hold.message;
        (cx.now < after(end, AFTERMATH))
            .then(|| format!("the drain ended after {length}, and {cause}. {advice}"))
    }

    /// The condition, if it is to be written now.
    fn status_due(
        &self,
        hold: Option<Hold>,
        gate: &TerminationGate,
        cx: &mut Context<'_>,
    ) -> Option<Status> {
        let status = self.status(hold, gate, cx);
        let is_news = gate.status.as_ref() != Some(&status);
        (is_news
            && (status.is_deregistered()
                || !self.is_measured && cx.has_come(after(self.written, PACE))))
        .then_some(status)
    }

    fn status(&self, hold: Option<Hold>, gate: &TerminationGate, cx: &mut Context<'_>) -> Status {
        let blind_until = after(self.began, BLIND_DRAIN);
        match (&self.role, hold) {
            (Role::Last(service), _) => Status::new(
                Reason::LastTarget,
                &format!("it is the last serving pod of Service {service}, until another is Ready"),
            ),
            (Role::Relieved(since), _) if !cx.has_come(after(*since, gate.min)) => Status::new(
                Reason::LastTarget,
                "it was its Service's last serving pod, and the traffic is moving to the new one",
            ),
            (_, Some(hold)) if hold.grip > Grip::Unknowable => {
                Status::new(Reason::InPool, &hold.message)
            }
            (_, Some(hold)) if !cx.has_come(blind_until) => Status::new(
                Reason::InPool,
                &format!(
                    "it is held for {}, because {}",
                    show(BLIND_DRAIN),
                    hold.message
                ),
            ),
            (_, Some(hold)) => Status::new(
                Reason::Deregistered,
                &format!(
                    "it was held for {}, because {}",
                    show(BLIND_DRAIN),
                    hold.message
                ),
            ),
            (_, None) => Status::new(Reason::Deregistered, "no pool holds it"),
        }
    }
}
