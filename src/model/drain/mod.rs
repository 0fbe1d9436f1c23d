//! The time for which a terminating pod goes on serving.

pub mod departure;
pub mod hook;
pub mod hooked_pod;
pub mod setting;

use std::time::Duration;

use jiff::Timestamp;

use self::departure::Status;
use crate::app::clock::after;

/// How long before its drain ends a pool's last target leaves, for the removal to take effect.
const MARGIN: Duration = Duration::from_secs(1);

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
    pub replacement: Replacement,
    pub status: Option<Status>,
}

/// Whether another pod will be made while this one still runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// Nothing controls the pod, or its controller waits until it is gone.
    Never,
    /// It may have been deleted in order to scale down.
    Perhaps,
    /// It was evicted.
    Likely,
}

impl Replacement {
    /// How long its controller is given to create it.
    fn patience(self) -> Duration {
        Duration::from_secs(match self {
            Self::Never => 0,
            Self::Perhaps => 2,
            Self::Likely => 10,
        })
    }
}

impl Drain {
    /// Until when the pod may be sent new requests, if no other can take them.
    ///
    /// A hook that is no sleep is taken to last the `asked` seconds of its Service's drain, as the
    /// webhook tells its author that it should. A termination gate lasts while another pod `is_coming`.
    pub fn serves_until(&self, asked: u64, is_coming: bool) -> Timestamp {
        let before = |end: Duration| end.min(self.grace).saturating_sub(MARGIN);
        let length = match &self.gate {
            Some(gate) if is_coming && gate.replacement != Replacement::Never => before(gate.max),
            Some(gate) => (before(gate.min).max(gate.replacement.patience())).min(before(gate.max)),
            None if self.has_other_hook => before(self.sleep.max(Duration::from_secs(asked))),
            None => before(self.sleep),
        };
        after(self.began, length)
    }

    /// The longest that its hooks wait, the grace period aside, if that is known.
    pub fn limit(&self) -> Option<Duration> {
        match &self.gate {
            Some(gate) => Some(gate.max),
            None => Some(self.sleep).filter(|sleep| !sleep.is_zero() && !self.has_other_hook),
        }
    }
}
