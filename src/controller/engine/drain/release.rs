//! The condition that tells a pod's hook whether the pod may stop.

use std::time::Duration;

use jiff::Timestamp;

use crate::app::clock::after;
use crate::app::controller::engine::context::Context;
use crate::app::model::drain::Drain;
use crate::app::model::drain::departure::{Grip, Hold, Reason, Status};
use crate::app::model::duration::show;
use crate::app::model::key::Key;

/// How long a pod is held when nobody can say that its traffic has moved: the usual fixed drain.
const FALLBACK: Duration = Duration::from_secs(15);
/// The least time between two writes that only explain, and before the first.
const PACE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Release {
    began: Timestamp,
    role: Role,
    pub written: Timestamp,
}

#[derive(Debug)]
enum Role {
    Ordinary,
    /// The last serving pod of this Service.
    Last(Key),
    /// Another pod took over at this time. The traffic only began to move then.
    Relieved(Timestamp),
}

impl Release {
    pub fn new(began: Timestamp, drain: &Drain, now: Timestamp) -> Self {
        let status = drain.gate.as_ref().and_then(|gate| gate.status.as_ref());
        Self {
            began,
            // A new leader cannot know when another pod took over, so it counts from now.
            role: match status.map(|status| status.reason) {
                Some(Reason::LastTarget) => Role::Relieved(now),
                _ => Role::Ordinary,
            },
            written: now,
        }
    }

    pub fn set_role(
        &mut self,
        last_of: Option<Key>,
        served: impl Fn(&Key) -> bool,
        now: Timestamp,
    ) {
        self.role = match (last_of, &self.role) {
            (Some(service), _) => Role::Last(service),
            (None, Role::Last(service)) if served(service) => Role::Relieved(now),
            (None, Role::Last(_)) => Role::Ordinary,
            (None, _) => return,
        };
    }

    /// The condition, if it is to be written now.
    pub fn due(&self, hold: Option<Hold>, drain: &Drain, cx: &mut Context<'_>) -> Option<Status> {
        let gate = drain.gate.as_ref()?;
        let status = self.status(hold, gate.min, cx);
        let is_due = gate.status.as_ref() != Some(&status)
            && (status.is_deregistered() || !cx.waits_until(after(self.written, PACE)));
        is_due.then_some(status)
    }

    fn status(&self, hold: Option<Hold>, min: Duration, cx: &mut Context<'_>) -> Status {
        let fallback = |Hold { message, .. }| format!("{}, because {message}", show(FALLBACK));
        let (reason, message) = match (&self.role, hold) {
            (Role::Last(Key { name, .. }), _) => (
                Reason::LastTarget,
                format!("it is the last serving pod of Service {name}, until another is Ready"),
            ),
            (Role::Relieved(since), _) if cx.waits_until(after(*since, min)) => (
                Reason::LastTarget,
                "it was its Service's last serving pod, and the traffic is moving to the new one"
                    .into(),
            ),
            (_, Some(hold)) if hold.grip > Grip::Unknowable => (Reason::InPool, hold.message),
            (_, Some(hold)) if cx.waits_until(after(self.began, FALLBACK)) => {
                (Reason::InPool, format!("it is held for {}", fallback(hold)))
            }
            (_, Some(hold)) => (
                Reason::Deregistered,
                format!("it was held for {}", fallback(hold)),
            ),
            (_, None) => (Reason::Deregistered, "no pool holds it".into()),
        };
        Status::new(reason, &message)
    }
}
