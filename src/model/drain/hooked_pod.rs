//! What a hook is told about its pod.

use super::departure::Status;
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Running,
    /// It is terminating, and the leader has not said that it may stop.
    Held,
    Released,
}

impl HookedPod {
    /// `None` for a pod with no hook.
    pub fn of(pod: &Pod) -> Option<Self> {
        let drain = pod.drain.as_deref();
        let status = drain.and_then(|drain| drain.gate.as_ref()?.status.as_ref());
        Some(Self {
            range: pod.hook_range?,
            key: pod.key.clone(),
            uid: pod.uid.clone(),
            labels: pod.labels.clone(),
            node: pod.node.as_deref().map(Name::from),
            stage: match pod.terminating {
                false => Stage::Running,
                true if status.is_some_and(Status::is_deregistered) => Stage::Released,
                true => Stage::Held,
            },
            grace: drain.map(|drain| drain.grace.as_secs()),
        })
    }
}
