//! The controller with no I/O: it takes changes and replies, and returns commands.

mod census;
mod context;
mod drain;
mod early;
mod gate;
mod group;
mod leader;
mod outbox;
mod pool;
mod queue;
mod settings;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

use self::leader::Leader;
use super::protocol::{Command, Reply};
use crate::app::index::{Change, Index};
use crate::app::model::settings::catalog::Catalog;

#[derive(Debug)]
pub struct Engine {
    index: Index,
    leader: Option<Leader>,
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
    pub fn new(catalog: Catalog) -> Self {
        Self {
            index: Index::new(catalog),
            leader: None,
        }
    }

    /// Ends the present term, and if `leading` begins a new one. Lead only on an index that is complete.
    pub fn set_leading(&mut self, leading: bool) {
        self.leader = leading.then(|| Leader::new(&self.index));
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn apply(&mut self, change: Change) {
        if let Some(leader) = &mut self.leader {
            leader.notice(&change, &self.index);
        }
        self.index.apply(change);
    }

    pub fn handle(&mut self, reply: Reply, now: Timestamp) {
        if let Some(leader) = &mut self.leader {
            leader.handle(reply, &self.index, now);
        }
    }

    /// Does a bounded share of the work that is due. Changes and replies may come between any two steps.
    pub fn step(&mut self, now: Timestamp) -> Vec<Command> {
        let Some(leader) = &mut self.leader else {
            return Vec::new();
        };
        leader.step(&self.index, now);
        std::mem::take(&mut leader.commands)
    }

    /// Whether a step would do nothing until a change, a reply or [`next_wake`](Self::next_wake).
    pub fn is_idle(&self) -> bool {
        self.leader.as_ref().is_none_or(Leader::is_idle)
    }

    /// When time alone next makes work.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.leader.as_ref()?.queue.next_timer()
    }

    /// Empty unless leading, so that a sum over the replicas counts each pod once.
    pub fn census(&self, now: Timestamp) -> Census {
        let Some(leader) = &self.leader else {
            return Census::default();
        };
        let (waiting, oldest_wait) = leader.gates.census(&self.index, now);
        let missed = leader.services.missed_gates();
        let mut missed: Vec<_> = missed
            .map(|(key, pods)| (key.namespace.to_string(), key.name.to_string(), pods))
            .collect();
        missed.sort_unstable();
        Census {
            waiting,
            oldest_wait,
            missed,
        }
    }

    /// The pools that are unknown or have no healthy target: each one's Balancer, name and trouble.
    pub fn pools_in_trouble(&self) -> Vec<(String, String, &'static str)> {
        let leader = self.leader.as_ref();
        leader.map_or_else(Vec::new, |leader| leader.register.troubles())
    }
}
