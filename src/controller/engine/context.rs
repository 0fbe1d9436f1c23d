//! What a part of the engine has to hand while it reconciles one subject.

use jiff::Timestamp;

use super::outbox::Outbox;
use super::queue::{Queue, Work};
use crate::app::controller::protocol::{Command, Request};
use crate::app::index::Index;
use crate::app::wire::event::Event;

pub(super) struct Context<'a> {
    pub index: &'a Index,
    pub now: Timestamp,
    pub work: &'a Work,
    pub queue: &'a mut Queue,
    pub outbox: &'a mut Outbox,
    pub commands: &'a mut Vec<Command>,
}

impl Context<'_> {
    /// Says what the subject needs from the API server, in place of what it needed before.
    pub fn request(&mut self, request: impl Into<Request>) {
        self.offer(Some(request));
    }

    /// Says that the subject needs nothing from the API server.
    pub fn withdraw(&mut self) {
        self.offer(None::<Request>);
    }

    /// One of the two above.
    pub fn offer(&mut self, request: Option<impl Into<Request>>) {
        let (request, seen) = (request.map(Into::into), self.index.seen);
        if let Some(later) = self.outbox.offer(self.work, request, seen, self.now) {
            self.wake_at(later);
        }
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        self.queue.add_at(time, self.work);
    }

    /// Whether `time` is still ahead. If so, the subject is reconciled again when it comes.
    pub fn waits_until(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.wake_at(time);
        }
        time > self.now
    }

    pub fn announce(&mut self, event: Event) {
        self.commands.push(Command::Announce(event));
    }
}
