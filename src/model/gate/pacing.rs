//! When a gate's decision is worth a write, and when an Event.
//!
//! A gate opens, and a group's gate closes, at once. The explanations in between can wait a moment,
//! which spares the API server those that a starting pod runs through in its first second.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use jiff::Timestamp;

use super::{Decision, Reason};
use crate::app::clock::after;
use crate::app::model::pod::Condition;

/// Events expire after an hour, and `kubectl describe pod` must still say why a gate is closed.
const REMINDER: Duration = Duration::from_secs(30 * 60);

/// The same reason with another cause gets an Event of its own, but no sooner than this.
const CORRECTION: Duration = Duration::from_secs(60);

/// The recent past of one gate.
#[derive(Clone, Debug, Default)]
pub struct Pace {
    /// The reason last decided, and since when.
    standing: Option<(Reason, Timestamp)>,
    written: Option<Timestamp>,
    /// Each reason's last Event, and the hash of its message.
    announced: Vec<(Reason, Timestamp, u64)>,
}

impl Pace {
    pub fn note(&mut self, reason: Reason, now: Timestamp) {
        if self.reason() != Some(reason) {
            self.standing = Some((reason, now));
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        self.standing.map(|standing| standing.0)
    }

    pub fn wrote(&mut self, now: Timestamp) {
        self.written = Some(now);
    }

    /// When `decision` should replace `current`; `None` if they agree. A `provisional` one only says
    /// that the first answer is on its way.
    pub fn write_due(
        &self,
        current: Option<&Condition>,
        decision: &Decision,
        provisional: bool,
    ) -> Option<Timestamp> {
        let (_, since) = self.standing?;
        let same_reason =
            current.is_some_and(|current| *current.reason == *decision.reason.as_str());
        match (
            current.is_some_and(|current| current.open),
            decision.reason.opens(),
        ) {
            (true, true) if same_reason => return None,
            (false, false) => {}
            _ => return Some(since),
        }
        if same_reason && current.is_some_and(|current| *current.message == *decision.message) {
            return None;
        }
        let stand = Duration::from_millis(if provisional { 2000 } else { 250 });
        let gap = Duration::from_secs(if same_reason && decision.reason == Reason::Waiting {
            10
        } else {
            1
        });
        Some(after(since, stand)).max(self.written.map(|written| after(written, gap)))
    }

    /// When a closed gate has stood long enough to be worth an Event.
    pub fn event_due(&self, message: &str) -> Option<Timestamp> {
        let (reason, since) = self.standing?;
        let patience = Duration::from_secs(match reason {
            Reason::Misconfigured | Reason::BalancerUnreachable | Reason::Unhealthy => 2,
            Reason::NotRegistered | Reason::GroupIncomplete => 5,
            Reason::Waiting => 30,
            _ => return None,
        });
        let last = self
            .announced
            .iter()
            .find(|announced| announced.0 == reason);
        let again = last.map(|(_, at, said)| {
            after(
                *at,
                if *said == hash(message) {
                    REMINDER
                } else {
                    CORRECTION
                },
            )
        });
        Some(after(since, patience)).max(again)
    }

    pub fn announced(&mut self, message: &str, now: Timestamp) {
        if let Some(reason) = self.reason() {
            self.announced.retain(|announced| announced.0 != reason);
            self.announced.reserve_exact(1);
            self.announced.push((reason, now, hash(message)));
        }
    }
}

fn hash(message: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::fixtures::at;

    #[test]
    fn an_event_is_repeated_before_it_expires_and_sooner_when_its_cause_changes() {
        let mut pace = Pace::default();
        pace.note(Reason::Unhealthy, at(0));
        assert_eq!(pace.event_due("refused"), Some(at(2)));
        pace.announced("refused", at(2));
        assert_eq!(pace.event_due("refused"), Some(at(1802)));
        assert_eq!(pace.event_due("404"), Some(at(62)));
    }
}
