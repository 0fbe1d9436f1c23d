//! The controller with no I/O: works out what each change touches, and has those subjects reviewed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::agenda::{Agenda, Subject};
use super::desk::{Action, Desk, Message};
use super::gates::{Gates, Grounds};
use super::groups::Groups;
use super::outbox::Outbox;
use super::polls::Polls;
use super::reachable::Reachable;
use super::registrations::Registrations;
use super::services::Services;
use super::slices::Slices;
use crate::cluster::index::{Change, Index};
use crate::cluster::write::Outcome;
use crate::model::annotations::Choice;
use crate::model::balancer::Balancer;
use crate::model::key::{Key, Name};
use crate::model::plan::Judge;
use crate::model::pod::Pod;

/// Subjects reviewed in one turn, so that a large backlog does not keep a thread from the webhook.
const TURN: usize = 256;

#[derive(Debug)]
pub struct Engine {
    index: Index,
    duties: Option<Duties>,
}

/// All that only a leader knows. It starts empty in each term.
#[derive(Debug, Default)]
struct Duties {
    agenda: Agenda,
    outbox: Outbox,
    actions: Vec<Action>,
    changed_nodes: HashSet<Name>,
    services: Services,
    slices: Slices,
    polls: Polls,
    registrations: Registrations,
    groups: Groups,
    gates: Gates,
    reachable: Reachable,
}

/// The gauges.
#[derive(Debug, Default, PartialEq)]
pub struct Census {
    /// Pods with a closed gate, by reason.
    pub waiting: Vec<(&'static str, usize)>,
    pub oldest_wait: Duration,
    /// Pods that lack a Service's gate, by namespace and Service.
    pub missed: Vec<(String, String, usize)>,
}

impl Engine {
    /// `home` is readygate's own namespace.
    pub fn new(home: &str) -> Self {
        Self {
            index: Index::new(home),
            duties: None,
        }
    }

    /// Ends the present term, and if `leading` begins a new one. Lead only on an index that is complete.
    pub fn set_leading(&mut self, leading: bool) {
        self.duties = leading.then(|| Duties::new(&self.index));
    }

    pub fn apply(&mut self, change: Change) {
        if let Some(duties) = &mut self.duties {
            duties.notice(&change, &self.index);
        }
        self.index.apply(change);
    }

    pub fn receive(&mut self, message: Message, now: Timestamp) {
        let Some(duties) = &mut self.duties else {
            return;
        };
        match message {
            Message::Report(report) => duties.polls.receive(report, &mut duties.agenda),
            Message::Done(subject, outcome) => {
                duties.outbox.finish(&subject, &outcome, now);
                match &subject {
                    Subject::Pod(key) => duties.gates.wrote(key, now),
                    Subject::Slices(key) if matches!(outcome, Outcome::Verified) => {
                        duties.slices.verified(key)
                    }
                    Subject::Nudge(key) => duties.gates.nudged(key, now),
                    Subject::Group(key) => duties.groups.wrote(key, now),
                    Subject::Balancer(name) => duties.reachable.wrote(name, now),
                    _ => duties
                        .registrations
                        .finish(&subject, outcome, &mut duties.agenda, now),
                }
                duties.agenda.add(subject);
            }
        }
    }

    /// Does some of the work that is due. Call it until [`is_idle`](Self::is_idle) before feeding the engine more.
    pub fn turn(&mut self, now: Timestamp) -> Vec<Action> {
        let Some(duties) = &mut self.duties else {
            return Vec::new();
        };
        duties.agenda.ring_alarms(now);
        for _ in 0..TURN {
            let Some(subject) = duties.agenda.next() else {
                break;
            };
            duties.review(&subject, &self.index, now);
        }
        // A queued write may be out of date until its subject has had its review.
        while duties.agenda.is_idle()
            && let Some((subject, write)) = duties.outbox.take()
        {
            duties.actions.push(Action::Write(subject, write));
        }
        std::mem::take(&mut duties.actions)
    }

    pub fn is_idle(&self) -> bool {
        self.duties
            .as_ref()
            .is_none_or(|duties| duties.agenda.is_idle())
    }

    /// When time alone next makes work.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.duties.as_ref()?.agenda.next_alarm()
    }

    /// Empty unless leading, so that a sum over the replicas counts each pod once.
    pub fn census(&self, now: Timestamp) -> Census {
        let (Some(duties), index) = (&self.duties, &self.index) else {
            return Census::default();
        };
        let (waiting, oldest_wait) = duties.gates.census(index, now);
        let gated = duties.services.plans().filter(|plan| {
            plan.judge != Judge::Nobody && index.catalog.is_enabled(&plan.service.key.namespace)
        });
        let mut missed: Vec<_> = gated
            .filter_map(|plan| {
                let Key { namespace, name } = &plan.service.key;
                let pods = index
                    .selected(&plan.service)
                    .filter(|pod| pod.missed_gate(name))
                    .count();
                (pods > 0).then(|| (namespace.to_string(), name.to_string(), pods))
            })
            .collect();
        missed.sort_unstable();
        Census {
            waiting,
            oldest_wait,
            missed,
        }
    }
}

fn needs_review(pod: &Pod) -> bool {
    pod.group.is_some()
        || pod
            .gates
            .iter()
            .any(|gate| !gate.is_open() || gate.service().is_none())
}

impl Duties {
    fn new(index: &Index) -> Self {
        let catalog = &index.catalog;
        let mut duties = Self {
            slices: Slices::inherit(index),
            ..Self::default()
        };
        let subjects = (catalog
            .namespaces()
            .map(|namespace| Subject::Namespace(namespace.key.name.clone())))
        .chain(
            catalog
                .services()
                .map(|service| Subject::Service(service.key.clone())),
        )
        .chain(index.sliced_services().cloned().map(Subject::Slices))
        .chain(index.group_keys().cloned().map(Subject::Group))
        .chain(
            index
                .pods()
                .filter(|pod| needs_review(pod))
                .map(|pod| Subject::Pod(pod.key.clone())),
        )
        .chain([Subject::Records]);
        subjects.for_each(|subject| duties.agenda.add(subject));
        catalog
            .balancers()
            .for_each(|balancer| duties.connect(&balancer.key.name, Some(balancer)));
        duties
    }

    /// Puts on the agenda all that `change` touches. The index still holds the old object.
    fn notice(&mut self, change: &Change, index: &Index) {
        let catalog = &index.catalog;
        match change {
            Change::Namespace(key, new) if catalog.namespace(&key.name) != new.as_ref() => {
                self.touch_namespace(&key.name, index)
            }
            Change::Service(key, new) if catalog.service(key) != new.as_ref() => {
                let services = self.services.mirrors_of(key).chain([key.clone()]);
                services.for_each(|service| self.agenda.add(Subject::Service(service)));
            }
            Change::Balancer(key, new) => {
                self.agenda.add(Subject::Balancer(key.name.clone()));
                if catalog.balancer(&key.name).map(|old| &old.spec)
                    != new.as_ref().map(|new| &new.spec)
                {
                    self.connect(&key.name, new.as_ref());
                    self.touch_users_of(&key.name, index);
                }
            }
            Change::Binding(cloud, key, new) if catalog.binding(*cloud, key) != new.as_ref() => {
                for binding in catalog.binding(*cloud, key).into_iter().chain(new) {
                    self.agenda
                        .add(Subject::Service(key.sibling(binding.service.clone())));
                }
            }
            Change::Node(key, new) if index.node(&key.name) != new.as_deref() => {
                self.changed_nodes.insert(key.name.clone());
                self.agenda.add(Subject::Nodes);
            }
            Change::Pod(key, new) => {
                let old = index.pod(key);
                if self.gates.follows(key)
                    || old.into_iter().chain(new).any(|pod| needs_review(pod))
                {
                    self.agenda.add(Subject::Pod(key.clone()));
                }
                if old
                    .zip(new.as_ref())
                    .is_none_or(|(old, new)| !old.looks_like(new))
                {
                    old.into_iter()
                        .chain(new)
                        .for_each(|pod| self.touch_places_of(pod, index));
                    new.iter().for_each(|pod| self.groups.notice(pod));
                }
            }
            Change::Slice(key, new) => {
                for slice in index.slice(key).into_iter().chain(new) {
                    self.agenda
                        .add(Subject::Slices(key.sibling(slice.service.clone())));
                }
            }
            Change::Group(key, _) => self.agenda.add(Subject::Group(key.clone())),
            Change::Namespace(..)
            | Change::Service(..)
            | Change::Binding(..)
            | Change::Node(..) => {}
        }
    }

    fn connect(&mut self, name: &Name, balancer: Option<&Arc<Balancer>>) {
        self.polls
            .restart(name, &mut self.agenda, &mut self.actions);
        self.actions
            .push(Action::Connect(name.clone(), balancer.cloned()));
        self.registrations.touch_balancer(name, &mut self.agenda);
    }

    fn touch_users_of(&mut self, balancer: &Name, index: &Index) {
        let (catalog, choice) = (&index.catalog, Choice::Balancer(balancer.clone()));
        for service in catalog
            .services()
            .filter(|service| catalog.settings(service).balancer == choice)
        {
            self.agenda.add(Subject::Service(service.key.clone()));
        }
        for namespace in catalog
            .namespaces()
            .filter(|namespace| namespace.annotations.balancer.as_ref() == Some(&choice))
        {
            self.agenda
                .add(Subject::Namespace(namespace.key.name.clone()));
        }
    }

    fn touch_namespace(&mut self, name: &Name, index: &Index) {
        self.agenda.add(Subject::Namespace(name.clone()));
        index
            .catalog
            .services_in(name)
            .for_each(|service| self.agenda.add(Subject::Service(service.key.clone())));
        for group in index.group_keys().filter(|group| group.namespace == *name) {
            self.agenda.add(Subject::Group(group.clone()));
            index
                .members(group)
                .for_each(|pod| self.agenda.add(Subject::Pod(pod.key.clone())));
        }
    }

    /// The pools, slices and group that a pod is in.
    fn touch_places_of(&mut self, pod: &Pod, index: &Index) {
        for service in index.catalog.selecting(&pod.key.namespace, &pod.labels) {
            self.registrations
                .touch_service(&service.key, &mut self.agenda);
            self.services
                .mirrors_of(&service.key)
                .for_each(|mirror| self.agenda.add(Subject::Slices(mirror)));
        }
        pod.group_key()
            .into_iter()
            .for_each(|group| self.agenda.add(Subject::Group(group)));
    }

    /// One pass over the pods, however many Nodes changed together.
    fn touch_pods_on_changed_nodes(&mut self, index: &Index) {
        let nodes = std::mem::take(&mut self.changed_nodes);
        for pod in index
            .pods()
            .filter(|pod| pod.node.as_deref().is_some_and(|node| nodes.contains(node)))
        {
            self.touch_places_of(pod, index);
            if needs_review(pod) {
                self.agenda.add(Subject::Pod(pod.key.clone()));
            }
        }
    }

    fn review(&mut self, subject: &Subject, index: &Index, now: Timestamp) {
        let Self {
            agenda,
            outbox,
            actions,
            services,
            slices,
            polls,
            registrations,
            groups,
            gates,
            reachable,
            ..
        } = self;
        let desk = &mut Desk {
            index,
            now,
            subject,
            agenda,
            outbox,
            actions,
        };
        match subject {
            Subject::Namespace(name) => services.review_namespace(name, desk),
            Subject::Service(key) => {
                services.review(key, desk);
                services
                    .get(key)
                    .inspect(|planned| registrations.claim(&planned.plan));
                registrations.touch_service(key, desk.agenda);
                gates.touch_service(key, desk.agenda);
            }
            Subject::Nodes => self.touch_pods_on_changed_nodes(index),
            Subject::Records => registrations.review_records(desk),
            Subject::Pool(id) => registrations.review(id, services, polls, desk),
            Subject::Slices(key) => slices.review(key, desk),
            Subject::Group(key) => groups.review(key, desk),
            Subject::Pod(key) => gates.review(
                key,
                &mut Grounds {
                    services,
                    groups,
                    polls,
                },
                desk,
            ),
            Subject::Poll(id) => polls.review(id, desk),
            Subject::Nudge(_) => desk.offer(None),
            Subject::Balancer(name) => reachable.review(name, polls, desk),
        }
    }
}
