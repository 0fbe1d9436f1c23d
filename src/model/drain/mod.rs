//! The time for which a terminating pod goes on serving.

pub mod departure;
pub mod hook;
pub mod hooked_pod;
pub mod setting;
pub mod stand_in;
pub mod successor;

use std::time::Duration;

use jiff::Timestamp;

use self::departure::Status;
use self::setting::USUAL_SECONDS;
use crate::app::clock::after;

/// How long before its drain ends a pool's last target leaves, for the removal to take effect.
const MARGIN: Duration = Duration::from_secs(1);

/// The usual fixed drain. It is how long readygate waits for whatever it cannot find out.
pub const SLEEP: Duration = Duration::from_secs(USUAL_SECONDS);

/// The `preStop` hooks of a pod that has been deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drain {
    /// When the pod was deleted, rounded down to a second.
    pub began: Timestamp,
    pub grace: Duration,
    /// The longest of its `sleep` hooks.
    pub sleep: Duration,
    /// It has a hook of another type, whose length cannot be known.
    pub has_other_hook: bool,
    /// It has `readygate-hook`.
    pub gate: Option<TerminationGate>,
}

/// A drain that ends when the pod's `readygate.io/deregistered` condition allows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TerminationGate {
    pub min: Duration,
    pub max: Duration,
    /// Another pod can be made while this one still runs. That is not so if nothing controls it, if
    /// its controller waits until it is gone, or if it was preempted, since then a pod waits for it.
    pub is_replaceable: bool,
    /// The size of each request with which the kubelet probes it.
    pub probe_bytes: Box<[usize]>,
    pub status: Option<Status>,
}

impl Drain {
    /// Until when the pod may be sent new requests, if no other can take them.
    ///
    /// A hook that is no sleep is taken to last the `asked` seconds of its Service's drain, as the
    /// webhook tells its author that it should. A termination gate lasts while another pod
    /// `is_coming`, and gives one the time of the usual sleep to appear.
    pub fn serves_until(&self, asked: u64, is_coming: bool) -> Timestamp {
        self.shortly_before(match &self.gate {
            Some(gate) if !gate.is_replaceable => gate.min,
            Some(gate) if is_coming => gate.max,
            Some(gate) => gate.min.max(SLEEP + MARGIN).min(gate.max),
            None if self.has_other_hook => self.sleep.max(Duration::from_secs(asked)),
            None => self.sleep,
        })
    }

    /// When a stand-in has to go, for a balancer to notice before the pod stops.
    pub fn stands_in_until(&self) -> Timestamp {
        let length = self.limit().unwrap_or_default().min(self.grace);
        self.shortly_before(length.saturating_sub(SLEEP))
    }

    fn shortly_before(&self, length: Duration) -> Timestamp {
        after(self.began, length.min(self.grace).saturating_sub(MARGIN))
    }

    /// What the leader has said of a pod with the hook.
    pub fn status(&self) -> Option<&Status> {
        self.gate.as_ref()?.status.as_ref()
    }

    pub fn is_released(&self) -> bool {
        self.status().is_some_and(Status::is_deregistered)
    }

    /// The longest that its hooks wait, the grace period aside, if that is known.
    pub fn limit(&self) -> Option<Duration> {
        match &self.gate {
            Some(gate) => Some(gate.max),
            None => Some(self.sleep).filter(|sleep| !sleep.is_zero() && !self.has_other_hook),
        }
    }
}
