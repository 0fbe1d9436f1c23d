//! What a hook is told about its pod.

use super::hook::Range;
use crate::app::model::key::{Key, Name};
use crate::app::model::labels::Labels;
use crate::app::model::pod::Pod;

/// What every replica keeps of a pod that has the hook, to answer it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HookedPod {
    pub key: Key,
    pub uid: Name,
    pub labels: Labels,
    pub node: Option<Name>,
    pub range: Range,
    pub stage: Stage,
    /// The seconds that its deletion gave it.
    pub grace: Option<u64>,
    /// The size of each request with which the kubelet probes it, once it is terminating.
    pub probe_bytes: Box<[usize]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Running,
    /// It is terminating, and the leader has not said that it may stop.
    Held,
    Released,
    /// It is released, and no other pod will take its traffic.
    Last,
}

impl HookedPod {
    /// `None` for a pod with no hook.
    pub fn of(pod: &Pod) -> Option<Self> {
        let drain = pod.drain.as_deref();
        let gate = drain.and_then(|drain| drain.gate.as_ref());
        Some(Self {
            range: pod.hook_range?,
            key: pod.key.clone(),
            uid: pod.uid.clone(),
            labels: pod.labels.clone(),
            node: pod.node.clone(),
            stage: match gate.and_then(|gate| gate.status.as_ref()) {
                _ if !pod.terminating => Stage::Running,
                Some(status) if status.is_last => Stage::Last,
                Some(status) if status.is_deregistered() => Stage::Released,
                _ => Stage::Held,
            },
            grace: drain.map(|drain| drain.grace.as_secs()),
            probe_bytes: gate.map_or_else(Box::default, |gate| gate.probe_bytes.clone()),
        })
    }
}
