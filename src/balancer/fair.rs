//! Shares a few slots, such as connections, among namespaces.
//!
//! Namespaces take turns, so one with a thousand calls waiting delays another by one call.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::app::model::key::Name;
use crate::app::model::turns::Turns;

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
    namespace: Name,
    arrival: u64,
}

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

/// The callers that wait, by the order of their arrival.
type Line = Turns<u64, oneshot::Sender<()>>;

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
            let (namespace, arrival) = (caller.namespace.clone(), slots.arrivals);
            (slots.line(caller.urgent)).insert(namespace.clone(), arrival, grant);
            slots.grant();
            Slot {
                slots: self.0.clone(),
                urgent: caller.urgent,
                namespace,
                arrival,
            }
        };
        let _ = granted.await;
        slot
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut slots = self.slots.lock();
        let waiting = (slots.line(self.urgent)).remove(&self.namespace, &self.arrival);
        if waiting.is_none() {
            slots.release(&self.namespace);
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
            let mut lines = [(true, &mut self.urgent), (false, &mut self.ordinary)];
            if self.urgent_run >= URGENT_RUN {
                lines.reverse();
            }
            let mut heads = lines.into_iter();
            let next = heads.find_map(|(urgent, line)| Some((urgent, line.pop(has_room)?)));
            let Some((urgent, (namespace, _, grant))) = next else {
                return;
            };
            self.urgent_run = match urgent {
                true => self.urgent_run.saturating_add(1),
                false => 0,
            };
            self.free -= 1;
            *self.held.entry(namespace).or_default() += 1;
            let _ = grant.send(());
        }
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
        assert!(queue.0.lock().ordinary.is_empty());

        let mut granted_but_gone = Box::pin(queue.slot(&a));
        assert!((&mut granted_but_gone).now_or_never().is_none());
        drop(busy);
        drop(granted_but_gone);
        let slots = queue.0.lock();
        assert_eq!((slots.free, slots.held.len()), (1, 0));
    }
}
