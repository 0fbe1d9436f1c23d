//! What goes into the engine and what comes out, and the desk at which its parts work.

use std::sync::Arc;

use jiff::Timestamp;

use super::agenda::{Agenda, Subject};
use super::outbox::Outbox;
use super::polls::{Demand, PollId, Report};
use crate::cluster::events::Event;
use crate::cluster::index::Index;
use crate::cluster::write::{Outcome, Write};
use crate::model::balancer::Balancer;
use crate::model::key::Name;

/// What the engine wants done.
#[derive(Clone, Debug)]
pub enum Action {
    /// Answered by [`Message::Done`].
    Write(Subject, Write),
    Announce(Event),
    /// Keep track of a Balancer's instances, in place of any earlier spec's; with `None`, stop.
    Connect(Name, Option<Arc<Balancer>>),
    /// Start a poll or change it; with `None`, stop it. Answered by [`Message::Report`]s.
    Poll(PollId, Option<Demand>),
}

/// What came of an [`Action`].
#[derive(Clone, Debug)]
pub enum Message {
    Done(Subject, Outcome),
    Report(Report),
}

/// What a part of the engine has to hand while it looks at one subject.
pub(super) struct Desk<'a> {
    pub index: &'a Index,
    pub now: Timestamp,
    pub subject: &'a Subject,
    pub agenda: &'a mut Agenda,
    pub outbox: &'a mut Outbox,
    pub actions: &'a mut Vec<Action>,
}

impl Desk<'_> {
    /// Says what the subject needs written, if anything.
    pub fn offer(&mut self, write: Option<Write>) {
        if let Some(later) = self
            .outbox
            .offer(self.subject, write, self.index.seen, self.now)
        {
            self.wake_at(later);
        }
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        self.agenda.add_at(time, self.subject);
    }

    /// Whether `time` has come. If not, the subject is looked at again when it has.
    pub fn has_come(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.wake_at(time);
        }
        time <= self.now
    }

    pub fn announce(&mut self, event: Event) {
        self.actions.push(Action::Announce(event));
    }
}
