//! How long a pod's hooks wait, given its Services, its own sleeps and its grace period.
//!
//! The patch overwrites both of the pod's own figures, so it keeps them in annotations for the next call.

use super::command;
use super::spec::Spec;
use crate::app::admission::drain::grace::{self, DEFAULT_GRACE};
use crate::app::model::drain::hook::Range;
use crate::app::model::drain::setting::USUAL_SECONDS;
use crate::app::model::names::OWN_GRACE;
use crate::app::wire::json::Metadata;

/// A longer sleep was not put there to wait for a balancer.
const LONGEST_SLEEP: u64 = 3600;
/// What the kubelet gives a process after SIGTERM, however late its hook ends.
const LAST_SECONDS: u64 = 2;

/// A pod's grace period, in seconds.
pub struct Grace {
    pub now: i64,
    /// Before readygate raised it.
    pub own: i64,
    /// By an earlier call.
    pub added: i64,
}

impl Grace {
    pub fn of(spec: &Spec<'_>, metadata: &Metadata<'_>) -> Self {
        let now = (spec.termination_grace_period_seconds).unwrap_or(DEFAULT_GRACE);
        let has_hook = spec.has_hook();
        let is_borne_out = |seconds: &i64| {
            has_hook || (spec.containers.iter()).any(|it| it.sleep() == Some(*seconds))
        };
        let added = grace::marked(metadata).filter(is_borne_out).unwrap_or(0);
        let noted = metadata.annotation(OWN_GRACE).filter(|_| has_hook);
        let own = [noted.and_then(|it| it.parse().ok()), now.checked_sub(added)];
        let own = own.into_iter().flatten().find(|own| *own > 0);
        Self {
            now,
            own: own.unwrap_or(DEFAULT_GRACE),
            added,
        }
    }

    /// Somebody took back some of what was added. To raise it again would defeat their policy.
    pub fn is_lowered(&self) -> bool {
        self.added > 0 && self.now < self.own.saturating_add(self.added)
    }

    /// The application keeps its own period if it can, but not at the cost of the usual sleep.
    pub fn fit(&self, range: Range) -> Range {
        if !self.is_lowered() {
            return range;
        }
        let (now, own) = (self.now.max(0).unsigned_abs(), self.own.unsigned_abs());
        let needed = (range.min.max(USUAL_SECONDS)).min(now.saturating_sub(LAST_SECONDS));
        let max = now.saturating_sub(own).max(needed).max(1).min(range.max);
        let min = range.min.min(max);
        Range { min, max }
    }

    /// How long an own hook lasts that does nothing but sleep. The grace period would have ended it.
    pub fn sleep_in(&self, own_hook: &[String]) -> Option<u64> {
        let seconds = command::only_sleep(own_hook)?.min(self.own.unsigned_abs());
        as_sleep(seconds)
    }
}

pub fn as_sleep(seconds: u64) -> Option<u64> {
    Some(seconds).filter(|seconds| (1..=LONGEST_SLEEP).contains(seconds))
}
