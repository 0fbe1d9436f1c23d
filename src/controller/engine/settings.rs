//! Each Service's plan, and the Events about what its author got wrong.

use std::collections::HashMap;

use jiff::Timestamp;

use super::context::Context;
use crate::app::clock::after;
use crate::app::controller::protocol::Subject;
use crate::app::model::gate::{PATIENCE, Reason};
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::Pod;
use crate::app::model::service::{Namespace, Service};
use crate::app::model::settings::annotations::MAX_PROBLEMS;
use crate::app::model::settings::catalog::Registration;
use crate::app::model::settings::plan::{Judge, Missing, Plan, namespace_problems};
use crate::app::wire::Wire;
use crate::app::wire::event::Event;

#[derive(Debug, PartialEq)]
pub(super) struct Planned {
    pub plan: Plan,
    /// Its namespace has opted in.
    pub enabled: bool,
    /// Since when its fault has been that something is missing.
    pub missing_since: Option<Timestamp>,
}

/// What the records and the polls add to a Service's annotations.
pub(super) struct Standing<'a> {
    pub registration: Option<&'a Registration>,
    /// A sentence for each pool that it names and the balancer lacks.
    pub unknown_pools: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Services {
    planned: HashMap<Key, Box<Planned>>,
    /// For each gated Service, how many of its pods lack its gate.
    missed: HashMap<Key, usize>,
    /// The problems that have had their Event, and the UID of the object that has them.
    announced: HashMap<Subject, (Name, Vec<String>)>,
}

impl Services {
    pub fn get(&self, key: &Key) -> Option<&Planned> {
        self.planned.get(key).map(|planned| &**planned)
    }

    pub fn missed_gates(&self) -> impl Iterator<Item = (&Key, usize)> {
        let counts = self.missed.iter().map(|(key, pods)| (key, *pods));
        counts.filter(|count| count.1 > 0)
    }

    /// Counts a pod that a Service selects in (`+1`) or out (`-1`).
    pub fn count(&mut self, service: &Key, pod: &Pod, step: isize) {
        if (self.get(service)).is_some_and(|it| it.plan.service.gate_was_missed_by(pod))
            && let Some(count) = self.missed.get_mut(service)
        {
            *count = count.saturating_add_signed(step);
        }
    }

    /// Returns whether the plan changed. `standing` is `None` until the records have been read.
    pub fn reconcile(
        &mut self,
        key: &Key,
        standing: Option<Standing<'_>>,
        cx: &mut Context<'_>,
    ) -> bool {
        let (index, catalog) = (cx.index, &cx.index.catalog);
        let old = self.planned.remove(key);
        self.missed.remove(key);
        let Some(service) = catalog.service(key) else {
            self.announced.remove(&cx.work.subject);
            return true;
        };
        let registration = standing.as_ref().and_then(|standing| standing.registration);
        let plan = Plan::with(catalog, service, registration);
        let enabled = catalog.is_enabled(&key.namespace);
        if enabled && plan.judge != Judge::Nobody {
            let missed = index
                .selected(service)
                .filter(|pod| service.gate_was_missed_by(pod));
            self.missed.insert(key.clone(), missed.count());
        }

        let missing = plan.fault().and_then(|fault| fault.missing);
        let same_fault = old
            .as_ref()
            .filter(|old| old.plan.service.uid == service.uid && old.plan.fault() == plan.fault());
        let missing_since = missing.map(|_| {
            same_fault
                .and_then(|old| old.missing_since)
                .unwrap_or(cx.now)
        });
        if let Some(standing) = standing {
            let mut problems = plan.problems(catalog);
            // Another controller makes these pools, and needs a moment to.
            if let (Some(Missing::DiscoveredPool), Some(since), Some(fault)) =
                (missing, missing_since, plan.fault())
                && cx.waits_until(after(since, PATIENCE))
            {
                problems.retain(|problem| *problem != fault.message);
            }
            // Pools are found missing in any order, and one must not take an announced one's place.
            let mut unknown = standing.unknown_pools;
            if let Some((_, known)) = self.announced.get(&cx.work.subject) {
                unknown.sort_by_key(|problem| !known.contains(problem));
            }
            problems.splice(..0, unknown);
            problems.truncate(MAX_PROBLEMS);
            self.announce::<Service>(key, &service.uid, problems, cx);
        }
        let planned = Box::new(Planned {
            plan,
            enabled,
            missing_since,
        });
        let changed = old.is_none_or(|old| old != planned);
        self.planned.insert(key.clone(), planned);
        changed
    }

    pub fn reconcile_namespace(&mut self, name: &str, cx: &mut Context<'_>) {
        let catalog = &cx.index.catalog;
        match catalog.namespace(name) {
            Some(namespace) => {
                let problems = namespace_problems(catalog, namespace);
                self.announce::<Namespace>(&namespace.key, &namespace.uid, problems, cx);
            }
            None => drop(self.announced.remove(&cx.work.subject)),
        }
    }

    fn announce<W: Wire>(
        &mut self,
        key: &Key,
        uid: &Name,
        problems: Vec<String>,
        cx: &mut Context<'_>,
    ) {
        let known = self
            .announced
            .remove(&cx.work.subject)
            .filter(|known| known.0 == *uid);
        let (_, known) = known.unwrap_or_default();
        for problem in problems.iter().filter(|problem| !known.contains(problem)) {
            let reason = Reason::Misconfigured.as_str();
            cx.announce(Event::warning::<W>(
                key,
                uid.clone(),
                reason,
                problem.clone(),
            ));
        }
        if !problems.is_empty() {
            self.announced
                .insert(cx.work.subject.clone(), (uid.clone(), problems));
        }
    }
}
