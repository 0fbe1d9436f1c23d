//! Shares a few slots, such as connections, among namespaces.
//!
//! Namespaces take turns, so one with a thousand calls waiting delays another by one call.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::app::model::key::Name;

/// After so many urgent calls in a row an ordinary one goes, so removals that keep failing stop no poll.
const URGENT_RUN: u32 = 4;

/// On whose behalf a call is made. The default is readygate's own.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub namespace: Name,
    /// It goes ahead of the calls that are not.
    pub urgent: bool,
}

/// A semaphore that is fair to namespaces. A caller that gives up waiting leaves nothing behind.
#[derive(Debug)]
pub struct FairQueue(Arc<Mutex<Slots>>);

/// One slot, until it is dropped.
#[derive(Debug)]
pub struct Slot {
    slots: Arc<Mutex<Slots>>,
    urgent: bool,
    ticket: Ticket,
}

/// A namespace, and the order of arrival.
type Ticket = (Name, u64);

#[derive(Debug, Default)]
struct Slots {
    free: usize,
    per_namespace: usize,
    held: HashMap<Name, usize>,
    urgent: Line,
    ordinary: Line,
    urgent_run: u32,
    arrivals: u64,
}

#[derive(Debug, Default)]
struct Line {
    waiting: BTreeMap<Ticket, oneshot::Sender<()>>,
    served_last: Name,
}

impl FairQueue {
    /// With `per_namespace` below `total`, one namespace's slow calls always leave a slot to the others.
    pub fn new(total: usize, per_namespace: usize) -> Self {
        Self(Arc::new(Mutex::new(Slots {
            free: total,
            per_namespace,
            ..Slots::default()
        })))
    }

    /// Waits for the caller's turn.
    pub async fn slot(&self, caller: &Caller) -> Slot {
        let (grant, granted) = oneshot::channel();
        let slot = {
            let mut slots = self.0.lock();
            slots.arrivals += 1;
            let ticket = (caller.namespace.clone(), slots.arrivals);
            slots
                .line(caller.urgent)
                .waiting
                .insert(ticket.clone(), grant);
            slots.grant();
            Slot {
                slots: self.0.clone(),
                urgent: caller.urgent,
                ticket,
            }
        };
        let _ = granted.await;
        slot
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut slots = self.slots.lock();
        let was_waiting = slots
            .line(self.urgent)
            .waiting
            .remove(&self.ticket)
            .is_some();
        if !was_waiting {
            slots.release(&self.ticket.0);
        }
    }
}

impl Slots {
    fn line(&mut self, urgent: bool) -> &mut Line {
        if urgent {
            &mut self.urgent
        } else {
            &mut self.ordinary
        }
    }

    fn release(&mut self, namespace: &Name) {
        self.free += 1;
        match self.held.get_mut(namespace) {
            Some(held @ 2..) => *held -= 1,
            _ => drop(self.held.remove(namespace)),
        }
        self.grant();
    }

    /// Hands the free slots to those whose turn it is.
    fn grant(&mut self) {
        while self.free > 0 {
            let has_room = |name: &Name| {
                self.held
                    .get(name)
                    .is_none_or(|held| *held < self.per_namespace)
            };
            let (urgent, ticket) = match (self.urgent.next(has_room), self.ordinary.next(has_room))
            {
                (Some(ticket), None) => (true, ticket),
                (Some(ticket), Some(_)) if self.urgent_run < URGENT_RUN => (true, ticket),
                (_, Some(ticket)) => (false, ticket),
                (None, None) => return,
            };
            self.urgent_run = if urgent {
                self.urgent_run.saturating_add(1)
            } else {
                0
            };
            self.free -= 1;
            *self.held.entry(ticket.0.clone()).or_default() += 1;
            let line = self.line(urgent);
            if let Some(grant) = line.waiting.remove(&ticket) {
                let _ = grant.send(());
            }
            line.served_last = ticket.0;
        }
    }
}

impl Line {
    /// The oldest ticket of the next namespace that has room, going round in the order of their names.
    fn next(&self, has_room: impl Fn(&Name) -> bool) -> Option<Ticket> {
        let after = |name: &Name| {
            let mut later = self
                .waiting
                .range((Excluded((name.clone(), u64::MAX)), Unbounded));
            later.next().map(|(ticket, _)| ticket)
        };
        let from = |first| std::iter::successors(first, |ticket: &&Ticket| after(&ticket.0));
        let mut round = from(after(&self.served_last)).chain(from(self.waiting.keys().next()));
        round.find(|ticket| has_room(&ticket.0)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    /// A name in capitals is the same namespace's urgent call.
    fn caller(name: char) -> Caller {
        Caller {
            namespace: name.to_ascii_lowercase().to_string().into(),
            urgent: name.is_ascii_uppercase(),
        }
    }

    /// The order in which these callers get the only slot.
    async fn served(arrivals: &str) -> String {
        let (queue, served) = (FairQueue::new(1, 1), Mutex::new(String::new()));
        let busy = queue.slot(&Caller::default()).await;
        let call = async |name| {
            let _slot = queue.slot(&caller(name)).await;
            served.lock().push(name);
        };
        tokio::join!(biased; join_all(arrivals.chars().map(call)), async { drop(busy) });
        served.into_inner()
    }

    #[tokio::test]
    async fn namespaces_take_turns() {
        assert_eq!(served("bbbbbacc").await, "abcbcbbb");
    }

    #[tokio::test]
    async fn urgent_calls_go_first_and_starve_nobody() {
        assert_eq!(served("aabA").await, "Aaba");
        assert_eq!(served("AAAAAAAAAbbC").await, "ACAAbAAAAbAA");
    }

    #[tokio::test]
    async fn one_namespace_cannot_take_every_slot() {
        let queue = FairQueue::new(3, 2);
        let take = |name| queue.slot(&caller(name)).now_or_never();
        let slots = ['a', 'a', 'A', 'b', 'c'].map(take);
        assert_eq!(
            slots.each_ref().map(Option::is_some),
            [true, true, false, true, false]
        );
    }

    #[tokio::test]
    async fn a_caller_that_gives_up_leaves_nothing_behind() {
        let (queue, a) = (FairQueue::new(1, 1), caller('a'));
        let busy = queue.slot(&a).await;
        assert!(queue.slot(&a).now_or_never().is_none());
        assert_eq!(queue.0.lock().ordinary.waiting.len(), 0);

        let mut granted_but_gone = Box::pin(queue.slot(&a));
        assert!((&mut granted_but_gone).now_or_never().is_none());
        drop(busy);
        drop(granted_but_gone);
        let slots = queue.0.lock();
        assert_eq!((slots.free, slots.held.len()), (1, 0));
    }
}
