//! The little that readygate keeps of a pod. There is one for every pod in the cluster.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::drain::Drain;
use super::drain::hook::Range;
use super::group::membership::Membership;
use super::key::{Key, Name};
use super::labels::Labels;
use super::names::{self, one_line};
use super::transport::Protocol;

/// How many open Service gates the controller keeps, and how many closed ones. Further closed ones
/// come into view as these open.
const MAX_GATES: usize = 100;
const MAX_NAMED_PORTS: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Name,
    /// The `resourceVersion`.
    pub version: u64,
    pub created: Timestamp,
    pub labels: Labels,
    pub node: Option<Name>,
    pub ips: Box<[IpAddr]>,
    pub ports: Arc<[NamedPort]>,
    pub phase: Phase,
    pub terminating: bool,
    /// Since when it is `ContainersReady`.
    pub containers_ready: Option<Timestamp>,
    pub ready: bool,
    pub obstacle: Option<Obstacle>,
    /// readygate's gates only, each once.
    pub gates: Box<[Gate]>,
    /// The webhook passes over it: it opted out, or is a mirror pod.
    pub exempt: bool,
    /// Every regular container has a `preStop` hook, or the grace period leaves no time for one.
    pub hooked: bool,
    /// It has `readygate-hook`, with this range.
    pub hook_range: Option<Range>,
    /// It is terminating, and has a `preStop` hook.
    pub drain: Option<Box<Drain>>,
    pub group: Option<Box<Membership>>,
}

/// What keeps a new pod from starting, and may be the pod that it replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// It has a PersistentVolumeClaim, and no sandbox yet.
    Volume,
    Unschedulable,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedPort {
    pub name: Box<str>,
    pub number: u16,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Alive,
    /// It did its work.
    Succeeded,
    /// It failed, or was told to stop. Kubernetes calls the latter Succeeded when the exit code is 0.
    Ended,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    /// The condition type.
    pub name: Name,
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub open: bool,
    pub since: Option<Timestamp>,
    pub reason: Box<str>,
    /// Kept only while the gate is closed.
    pub message: Box<str>,
}

impl Gate {
    pub fn is_open(&self) -> bool {
        self.condition
            .as_ref()
            .is_some_and(|condition| condition.open)
    }

    /// The Service's name, or `None` for the group gate.
    pub fn service(&self) -> Option<&str> {
        self.name.strip_prefix(names::SERVICE_GATE)
    }
}

impl Pod {
    /// Cut to a size at which the controller can keep every pod of the cluster.
    pub fn bounded(mut self) -> Self {
        if self.gates.len() > MAX_GATES {
            let mut closed_and_open = [0, 0];
            let fits = |gate: &Gate| {
                let count = &mut closed_and_open[usize::from(gate.is_open())];
                *count += usize::from(gate.service().is_some());
                *count <= MAX_GATES || gate.service().is_none()
            };
            self.gates = self.gates.into_iter().filter(fits).collect();
        }
        // Longer than any that readygate writes.
        for condition in self.gates.iter_mut().flat_map(|gate| &mut gate.condition) {
            for (text, limit) in [(&mut condition.reason, 64), (&mut condition.message, 1000)] {
                if text.len() > limit {
                    *text = one_line(text, limit).into();
                }
            }
        }
        if self.ports.len() > MAX_NAMED_PORTS {
            self.ports = self.ports[..MAX_NAMED_PORTS].into();
        }
        self
    }

    pub fn finished(&self) -> bool {
        self.phase != Phase::Alive
    }

    /// Terminating or finished: its gates are never written again.
    pub fn is_leaving(&self) -> bool {
        self.terminating || self.finished()
    }

    /// For a Ready pod: when its containers were ready and the last of readygate's gates had opened.
    pub fn ready_since(&self) -> Option<Timestamp> {
        let gates = self.gates.iter();
        let opened = gates.filter_map(|gate| gate.condition.as_ref()?.since);
        opened.chain(self.containers_ready).max()
    }

    pub fn service_gate(&self, service: &str) -> Option<&Gate> {
        self.gates
            .iter()
            .find(|gate| gate.service() == Some(service))
    }

    pub fn group_gate(&self) -> Option<&Gate> {
        self.gates.iter().find(|gate| &*gate.name == names::GROUP)
    }

    /// The ReadinessGroup of the group that it names.
    pub fn group_key(&self) -> Option<Key> {
        Some(self.key.sibling(self.group.as_ref()?.object.clone()?))
    }

    /// Whether the webhook should have given it a gate of a gated Service that selects it, and did not.
    pub fn missed_gate(&self, service: &str) -> bool {
        !self.exempt && !self.is_leaving() && self.service_gate(service).is_none()
    }

    pub fn waits_for_group(&self) -> bool {
        self.group_gate().is_some_and(|gate| !gate.is_open())
    }

    /// Whether pools, slices and groups can tell the two apart. Most updates to a pod leave them alone.
    pub fn looks_like(&self, other: &Self) -> bool {
        let state = |pod: &Self| {
            (
                pod.phase,
                pod.terminating,
                pod.containers_ready,
                pod.ready,
                pod.obstacle,
                pod.waits_for_group(),
            )
        };
        let same_gate = |(a, b): (&Gate, &Gate)| a.name == b.name && a.is_open() == b.is_open();
        state(self) == state(other)
            && self.gates.len() == other.gates.len()
            && self.gates.iter().zip(&other.gates).all(same_gate)
            && (
                &self.uid,
                &self.labels,
                &self.node,
                &self.ips,
                &self.ports,
                &self.group,
            ) == (
                &other.uid,
                &other.labels,
                &other.node,
                &other.ips,
                &other.ports,
                &other.group,
            )
    }
}
