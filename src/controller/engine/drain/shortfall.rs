//! Whether a drain was too short for the balancers or for the next pod, and the Event that says so.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::app::clock::{self, after};
use crate::app::controller::engine::context::Context;
use crate::app::index::Index;
use crate::app::model::drain::Drain;
use crate::app::model::drain::departure::{Grip, Hold};
use crate::app::model::duration::show;
use crate::app::model::key::Key;
use crate::app::model::names::DRAIN_TOO_SHORT;
use crate::app::model::pod::Pod;
use crate::app::model::service::Service;
use crate::app::wire::event::Event;

/// How long before a fixed drain ends its pools are asked, while the pod still serves.
const LEAD: Duration = Duration::from_millis(500);
/// For so long after a drain has run out, what the pools say still tells why.
const AFTERMATH: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Shortfall {
    began: Timestamp,
    /// The longest that the drain can last.
    length: Duration,
    /// The drain has run out, and has been judged.
    pub is_measured: bool,
    /// It has had its warning.
    is_reported: bool,
}

impl Shortfall {
    pub fn new(began: Timestamp, drain: &Drain) -> Self {
        Self {
            began,
            length: drain.limit().unwrap_or_default().min(drain.grace),
            is_measured: false,
            is_reported: false,
        }
    }

    /// Whether the drain is about to be judged, so that the pools must be asked.
    pub fn is_near(&self, cx: &mut Context<'_>) -> bool {
        !self.is_measured && !cx.waits_until(after(self.began, self.length.saturating_sub(LEAD)))
    }

    /// When the drain runs out, what to say if it was too short.
    pub fn measure(
        &mut self,
        hold: Option<&Hold>,
        drain: &Drain,
        cx: &mut Context<'_>,
    ) -> Option<String> {
        let end = after(self.began, self.length);
        let is_unanswered = hold.is_some_and(|hold| hold.grip == Grip::Pending);
        let too_late = after(end, AFTERMATH);
        if self.is_measured || cx.waits_until(end) || is_unanswered && cx.waits_until(too_late) {
            return None;
        }
        self.is_measured = true;
        let cause = &hold.filter(|hold| hold.grip >= Grip::Connected)?.message;
        let advice = match &drain.gate {
            _ if drain.limit() > Some(drain.grace) => {
                "The deletion's grace period cut the drain short: delete with a longer one"
            }
            Some(_) => "Raise the MAX of readygate.io/drain, or have the balancer let go sooner",
            None => "Lengthen readygate.io/drain, or set it to auto",
        };
        let length = show(self.length);
        (cx.now < too_late && !std::mem::replace(&mut self.is_reported, true))
            .then(|| format!("the drain ended after {length}, and {cause}. {advice}"))
    }

    /// What to say of a pod that stops being a Service's last while the next is not Ready.
    pub fn abandon(&mut self, service: &Key, drain: &Drain, cx: &Context<'_>) -> Option<String> {
        let Key { name, .. } = &with_a_drain(std::slice::from_ref(service), cx.index)
            .next()?
            .key;
        let advice = match &drain.gate {
            None => "Set readygate.io/drain to auto, or run a second replica",
            Some(_) if cx.now >= drain.serves_until(0, true) => {
                "Find out why the next pod is slow, raise the MAX of readygate.io/drain, or run a second replica"
            }
            Some(_) => {
                "The next pod cannot start beside this one: make room for both, or run a second replica"
            }
        };
        let waited = show(Duration::from_secs(
            clock::between(drain.began, cx.now).as_secs(),
        ));
        (!std::mem::replace(&mut self.is_reported, true)).then(|| {
            format!("the last serving pod of Service {name} left after {waited}, with no other Ready. {advice}")
        })
    }

    /// The length of a fixed drain that has just ended. One that ended long ago was an earlier leader's to count.
    pub fn slept(&self, drain: &Drain, now: Timestamp) -> Option<Duration> {
        let is_fresh = now <= after(self.began, self.length + AFTERMATH);
        (self.is_measured && is_fresh && drain.gate.is_none()).then_some(self.length)
    }
}

/// Those of these Services that ask for a drain.
pub(super) fn with_a_drain<'a>(
    services: &'a [Key],
    index: &'a Index,
) -> impl Iterator<Item = &'a Service> {
    let catalog = &index.catalog;
    let services = services.iter().filter_map(|key| catalog.service(key));
    (services.map(|service| &**service))
        .filter(|service| catalog.settings(service).drain.seconds() > 0)
}

/// Warns the pod, and those of its Services that have a drain and were not `warned` yet.
pub(super) fn announce(
    pod: &Pod,
    note: &str,
    services: &[Key],
    warned: &mut HashSet<Key>,
    cx: &mut Context<'_>,
) {
    let event = Event::warning::<Pod>(&pod.key, pod.uid.clone(), DRAIN_TOO_SHORT, note.into());
    cx.announce(event);
    for service in with_a_drain(services, cx.index) {
        if warned.insert(service.key.clone()) {
            let (uid, note) = (service.uid.clone(), format!("pod {}: {note}", pod.key.name));
            let event = Event::warning::<Service>(&service.key, uid, DRAIN_TOO_SHORT, note);
            cx.announce(event);
        }
    }
}
