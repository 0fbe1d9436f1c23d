//! Pods.

use std::net::IpAddr;

use jiff::Timestamp;

use super::convert::Convert;
use crate::app::model::group::membership as own_group;
use crate::app::model::key::{Key, Name};
use crate::app::model::labels::Labels;
use crate::app::model::names;
use crate::app::model::pod::{self as own, Gate, NamedPort, Phase};
use crate::app::wire::Wire;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Name,
    /// The `resourceVersion`.
    pub version: u64,
    pub created: Timestamp,
    pub labels: Labels,
    pub node: Option<Box<str>>,
    pub ips: Box<[IpAddr]>,
    pub ports: Box<[NamedPort]>,
    pub phase: Phase,
    pub terminating: bool,
    /// Since when it is `ContainersReady`.
    pub containers_ready: Option<Timestamp>,
    pub ready: bool,
    /// readygate's gates only, each once.
    pub gates: Box<[Gate]>,
    /// The webhook passes over it: it opted out, or is a mirror pod.
    pub exempt: bool,
    /// Every regular container has a `preStop` hook, or the grace period leaves no time for one.
    pub hooked: bool,
    pub group: Option<Box<Membership>>,
}

mirror!(Pod, own::Pod: key, uid, version, created, labels, ips, phase, terminating,
    containers_ready, ready, gates, exempt, hooked; node, ports, group; ..Default::default());
decode_as!(Pod, own::Pod);

impl Pod {
    pub fn finished(&self) -> bool {
        self.convert().finished()
    }

    pub fn is_leaving(&self) -> bool {
        self.convert().is_leaving()
    }

    pub fn service_gate(&self, service: &str) -> Option<&Gate> {
        (self.gates.iter()).find(|gate| gate.service() == Some(service))
    }

    pub fn group_gate(&self) -> Option<&Gate> {
        self.gates.iter().find(|gate| &*gate.name == names::GROUP)
    }

    pub fn group_key(&self) -> Option<Key> {
        self.convert().group_key()
    }

    pub fn missed_gate(&self, service: &str) -> bool {
        self.convert().missed_gate(service)
    }

    pub fn waits_for_group(&self) -> bool {
        self.convert().waits_for_group()
    }

    pub fn looks_like(&self, other: &Self) -> bool {
        self.convert().looks_like(&other.convert())
    }
}

/// What a pod's labels and annotations say of a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    /// The group as the pod names it; empty if it names none.
    pub group: Name,
    /// The name of the group's ReadinessGroup; empty if it names none.
    pub object: Name,
    /// A member without one counts towards the group, and gets no gate.
    pub size: Option<u32>,
    /// It is a member by Kueue's keys, which count only where the Namespace says so.
    pub by_kueue: bool,
    pub problem: Option<String>,
    /// The StatefulSet that owns the pod.
    pub stateful_set: Option<Name>,
}

mirror!(Membership, own_group::Membership: size, by_kueue, problem, stateful_set; group, object;);

impl Convert<Option<Name>> for Name {
    fn convert(&self) -> Option<Name> {
        Some(self.clone()).filter(|name| !name.is_empty())
    }
}

impl Convert<Name> for Option<Name> {
    fn convert(&self) -> Name {
        self.clone().unwrap_or_default()
    }
}

impl Membership {
    pub fn read<'a>(
        labels: &'a Labels,
        annotation: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<Self> {
        own_group::Membership::read(labels, annotation).convert()
    }

    pub fn counts(&self, kueue_groups: bool) -> bool {
        self.convert().counts(kueue_groups)
    }
}
