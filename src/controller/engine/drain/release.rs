//! The condition that tells a pod's hook whether the pod may stop.

use std::time::Duration;

use jiff::Timestamp;

use crate::app::clock::after;
use crate::app::controller::engine::context::Context;
use crate::app::model::drain::departure::{Grip, Hold, Reason, Status};
use crate::app::model::drain::{Drain, SLEEP};
use crate::app::model::duration::show;
use crate::app::model::key::Key;

/// The least time between two writes that only explain, and before the first.
const PACE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Release {
    began: Timestamp,
    role: Role,
    pub written: Timestamp,
}

/// Why a Service cannot do without the pod yet.
#[derive(Debug)]
pub(super) enum Need {
    /// No other pod serves.
    Last(Key),
    /// The balancer may not use another Node yet.
    StandIn(Key),
    /// Its Node may soon have no Ready pod, and would then send to it again.
    Reserve(Key),
}

#[derive(Debug)]
enum Role {
    Ordinary,
    Needed(Need),
    /// Another pod took over at this time. The traffic only began to move then.
    Relieved(Timestamp),
}

impl Release {
    pub fn new(began: Timestamp, drain: &Drain, now: Timestamp) -> Self {
        Self {
            began,
            // A new leader cannot know when another pod took over, so it counts from now.
            role: match drain.status().map(|status| status.reason) {
                Some(Reason::LastTarget) => Role::Relieved(now),
                _ => Role::Ordinary,
            },
            written: now,
        }
    }

    fn needed_by(&self) -> Option<&Key> {
        match &self.role {
            Role::Needed(Need::Last(service) | Need::StandIn(service) | Need::Reserve(service)) => {
                Some(service)
            }
            Role::Ordinary | Role::Relieved(_) => None,
        }
    }

    pub fn is_needed_by(&self, service: &Key) -> bool {
        self.needed_by() == Some(service)
    }

    pub fn set_role(&mut self, need: Option<Need>, served: impl Fn(&Key) -> bool, now: Timestamp) {
        self.role = match (need, self.needed_by()) {
            (Some(need), _) => Role::Needed(need),
            (None, Some(service)) if served(service) => Role::Relieved(now),
            (None, Some(_)) => Role::Ordinary,
            (None, None) => return,
        };
    }

    /// The condition, if it is to be written now. Once another pod has taken over, the traffic gets
    /// `relief` to move, or MIN if that is longer.
    pub fn due(
        &self,
        hold: Option<Hold>,
        drain: &Drain,
        is_last: bool,
        relief: Duration,
        cx: &mut Context<'_>,
    ) -> Option<Status> {
        let relief = relief.max(drain.gate.as_ref()?.min);
        let mut status = match (self.need(relief, cx), drain.status()) {
            (Some(why), _) => Status::new(Reason::LastTarget, &why),
            // Only a Service's need takes a release back.
            (None, Some(status)) if status.is_deregistered() => status.clone(),
            (None, _) => self.by_pools(hold, cx),
        };
        status.is_last = is_last && status.is_deregistered();
        let only_explains = !status.is_deregistered() && !drain.is_released();
        let is_due = drain.status() != Some(&status)
            && !(only_explains && cx.waits_until(after(self.written, PACE)));
        is_due.then_some(status)
    }

    fn need(&self, relief: Duration, cx: &mut Context<'_>) -> Option<String> {
        match &self.role {
            Role::Needed(Need::Last(Key { name, .. })) => Some(format!(
                "it is the last serving pod of Service {name}, until another is Ready"
            )),
            Role::Needed(Need::StandIn(Key { name, .. })) => Some(format!(
                "a stand-in keeps its Node healthy for Service {name}, until another Node has had a Ready pod for readygate.io/node-settle"
            )),
            Role::Needed(Need::Reserve(Key { name, .. })) => Some(format!(
                "a pod of Service {name} is starting, and this one gets traffic again if its Node's last Ready pod goes then"
            )),
            Role::Relieved(since) if cx.waits_until(after(*since, relief)) => Some(
                "it was its Service's last serving pod, and the traffic is moving to the new one"
                    .into(),
            ),
            Role::Relieved(_) | Role::Ordinary => None,
        }
    }

    fn by_pools(&self, hold: Option<Hold>, cx: &mut Context<'_>) -> Status {
        let fallback = |Hold { message, .. }| format!("{}, because {message}", show(SLEEP));
        let (reason, message) = match hold {
            Some(hold) if hold.grip > Grip::Unknowable => (Reason::InPool, hold.message),
            Some(hold) if cx.waits_until(after(self.began, SLEEP)) => {
                (Reason::InPool, format!("it is held for {}", fallback(hold)))
            }
            Some(hold) => (
                Reason::Deregistered,
                format!("it was held for {}", fallback(hold)),
            ),
            None => (Reason::Deregistered, "no pool holds it".into()),
        };
        Status::new(reason, &message)
    }
}
