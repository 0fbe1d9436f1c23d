//! All that only a leader knows, and the dispatch of each subject to the part that reconciles it.

mod notice;

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::context::Context;
use super::drain::{self, Departures};
use super::early::Slices;
use super::gate::stranded::Stranded;
use super::gate::{Gates, Sources};
use super::group::Groups;
use super::outbox::Outbox;
use super::pool::nudges::Nudges;
use super::pool::polls::Polls;
use super::pool::reachable::Reachable;
use super::pool::register::Register;
use super::queue::{Queue, Work};
use super::settings::Services;
use crate::app::controller::protocol::{Command, Outcome, PollId, Read, Reply, Request, Subject};
use crate::app::index::Index;
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::Gate;
use crate::app::model::pool::record::PoolId;

/// The work of one step, in look-ups of a pod: a few milliseconds. A subject is never cut short.
const STEP: u64 = 2048;
/// What a subject counts for besides the pods that it looks up.
const SUBJECT: u64 = 8;

/// It starts empty in each term.
#[derive(Debug)]
pub(super) struct Leader {
    pub queue: Queue,
    outbox: Outbox,
    pub commands: Vec<Command>,
    changed_nodes: BTreeSet<Name>,
    pub services: Services,
    slices: Slices,
    pub polls: Polls,
    pub register: Register,
    groups: Groups,
    pub gates: Gates,
    departures: Departures,
    stranded: Stranded,
    nudges: Nudges,
    reachable: Reachable,
}

/// The work that a step has left.
struct Budget<'a> {
    index: &'a Index,
    /// The count of look-ups at which it is spent.
    limit: u64,
}

impl<'a> Budget<'a> {
    fn new(index: &'a Index) -> Self {
        Self {
            index,
            limit: index.visits() + STEP,
        }
    }

    fn allows_a_subject(&mut self) -> bool {
        self.limit = self.limit.saturating_sub(SUBJECT);
        self.index.visits() < self.limit
    }
}

impl Leader {
    pub fn new(index: &Index) -> Self {
        let mut leader = Self {
            queue: Queue::default(),
            outbox: Outbox::default(),
            commands: Vec::new(),
            changed_nodes: BTreeSet::new(),
            services: Services::default(),
            slices: Slices::inherit(index),
            polls: Polls::default(),
            register: Register::new(),
            groups: Groups::default(),
            gates: Gates::default(),
            departures: Departures::default(),
            stranded: Stranded::default(),
            nudges: Nudges::default(),
            reachable: Reachable::default(),
        };
        leader.notice_everything(index);
        leader
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_idle() && self.outbox.peek().is_none() && self.commands.is_empty()
    }

    /// Reconciles some subjects, and then starts some requests, however many subjects are left.
    pub fn step(&mut self, index: &Index, now: Timestamp) {
        self.queue.fire_timers(now);
        let mut budget = Budget::new(index);
        while budget.allows_a_subject()
            && let Some(work) = self.queue.next()
        {
            self.reconcile(&work, index, now);
        }
        let mut budget = Budget::new(index);
        while let Some(work) = self.outbox.peek() {
            // A request is out of date while its subject is queued.
            if self.queue.remove(&work) {
                self.reconcile(&work, index, now);
                if self.outbox.peek().as_ref() != Some(&work) {
                    match budget.allows_a_subject() {
                        true => continue,
                        false => break,
                    }
                }
            }
            self.commands.extend(
                self.outbox
                    .take()
                    .map(|(subject, request)| Command::Call(subject, request)),
            );
        }
    }

    pub fn handle(&mut self, reply: Reply, index: &Index, now: Timestamp) {
        match reply {
            Reply::Report(report) => {
                let id = report.id.clone();
                if self.polls.receive(report, &mut self.queue)
                    && let PollId::Pool(id) = id
                {
                    let is_named = |service: &Key, id: &PoolId| {
                        self.services
                            .get(service)
                            .is_some_and(|planned| planned.plan.names(id))
                    };
                    self.register
                        .enqueue_after_report(&id, is_named, &mut self.queue);
                }
            }
            Reply::Done(subject, outcome) => {
                if let Some((work, request)) = self.outbox.finish(subject, &outcome, now) {
                    self.request_ended(&work, request, outcome, index, now);
                    self.queue.add(work);
                }
            }
        }
    }

    fn request_ended(
        &mut self,
        work: &Work,
        request: Request,
        outcome: Outcome,
        index: &Index,
        now: Timestamp,
    ) {
        let Self {
            queue,
            outbox,
            commands,
            ..
        } = self;
        let cx = &mut Context {
            index,
            now,
            work,
            queue,
            outbox,
            commands,
        };
        match (&work.subject, request, outcome) {
            (Subject::Records, _, Outcome::Records(records)) => {
                self.register.load(records, cx.queue);
                // Their Events, and their pods' releases, have waited for this.
                for service in index.catalog.services() {
                    cx.queue.add(Subject::Service(service.key.clone()));
                    self.gates.enqueue_waiting(&service.key, cx.queue);
                }
                self.departures.enqueue_all(cx.queue);
            }
            (Subject::Pool(id), request, outcome) => {
                self.register.request_ended(id, request, outcome, cx)
            }
            (Subject::Slices(key), _, Outcome::Verified) => self.slices.verified(key),
            (
                Subject::Group(key),
                Request::Read(Read::StatefulSet(set)),
                Outcome::StatefulSet(startup),
            ) => {
                self.groups.examine(key, &set.name, startup, cx);
            }
            (Subject::Group(key), ..) => self.groups.request_ended(key, now),
            (Subject::Pod(key), ..) => {
                self.gates.request_ended(key, now);
                self.departures.request_ended(key, now);
            }
            (Subject::Nudge(key), ..) => self.nudges.request_ended(key, now),
            (Subject::Balancer(name), ..) => self.reachable.request_ended(name, now),
            _ => {}
        }
    }

    /// What a subject is decided from. A pool's Services may be in other namespaces, and a request's
    /// subject is taken out of turn, so the queue's order alone does not put these first.
    fn dependencies(&self, subject: &Subject, index: &Index) -> Vec<Subject> {
        match subject {
            Subject::Pool(id) => self
                .register
                .services_of(id)
                .into_iter()
                .map(Subject::Service)
                .collect(),
            Subject::Pod(key) => {
                let Some(pod) = index.pod(key) else {
                    return Vec::new();
                };
                if pod.drain.is_some() {
                    let services = drain::services_of(pod, index);
                    return services
                        .map(|service| Subject::Service(service.key.clone()))
                        .collect();
                }
                let services = pod
                    .gates
                    .iter()
                    .filter(|gate| !gate.is_open())
                    .filter_map(Gate::service);
                let services = services.map(|name| Subject::Service(key.sibling(name)));
                services
                    .chain(pod.group_key().map(Subject::Group))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    fn reconcile(&mut self, work: &Work, index: &Index, now: Timestamp) {
        for dependency in self.dependencies(&work.subject, index) {
            let dependency = Work::from(dependency);
            if self.queue.remove(&dependency) {
                self.reconcile(&dependency, index, now);
            }
        }
        let Self {
            queue,
            outbox,
            commands,
            services,
            register,
            polls,
            gates,
            ..
        } = self;
        let cx = &mut Context {
            index,
            now,
            work,
            queue,
            outbox,
            commands,
        };
        match &work.subject {
            Subject::Namespace(name) => services.reconcile_namespace(name, cx),
            Subject::Service(key) => {
                let changed = services.reconcile(key, register.standing(key), cx);
                let newly_followed = services
                    .get(key)
                    .is_some_and(|planned| register.follow(&planned.plan));
                if changed || newly_followed {
                    register.enqueue_pools_of(key, cx.queue);
                }
                if self.stranded.forget(key) || changed {
                    gates.enqueue_waiting(key, cx.queue);
                }
                if changed {
                    self.departures.review(key, cx);
                }
                cx.queue.add(Subject::Slices(key.clone()));
            }
            Subject::Nodes => self.notice_next_node(index),
            Subject::Records => register.reconcile_records(cx),
            Subject::Pool(id) => register.reconcile(id, services, polls, cx),
            Subject::Slices(key) => self.slices.reconcile(key, cx),
            Subject::Group(key) => self.groups.reconcile(key, cx),
            Subject::Pod(key) => {
                let sources = &mut Sources {
                    services,
                    groups: &self.groups,
                    polls,
                    stranded: &mut self.stranded,
                    nudges: &mut self.nudges,
                    knows_registrations: register.is_loaded(),
                };
                let opening = gates.reconcile(key, sources, cx);
                let departure = self
                    .departures
                    .reconcile(key, services, register, polls, cx);
                cx.offer(opening.or(departure));
            }
            Subject::Poll(id) => polls.reconcile(id, cx),
            Subject::Nudge(_) => cx.withdraw(),
            Subject::Balancer(name) => self.reachable.reconcile(name, polls, cx),
        }
    }
}
