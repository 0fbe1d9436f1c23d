//! The changes to one kind that the controller has yet to take: at most one for each object.
//!
//! Adding to it never waits, and it grows with the number of objects and not of changes.

use std::collections::{BTreeMap, HashMap, HashSet};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::follow::Update;
use crate::app::model::key::Key;

pub(super) struct Backlog<T> {
    queue: Mutex<Queue<T>>,
    added: Notify,
}

struct Queue<T> {
    /// By place in the queue.
    updates: BTreeMap<u64, Update<T>>,
    places: HashMap<Key, u64>,
    next_place: u64,
    /// The objects that exist, as far as the controller has been told.
    delivered: HashSet<Key>,
}

impl<T> Backlog<T> {
    pub fn new() -> Self {
        Self {
            queue: Mutex::new(Queue {
                updates: BTreeMap::new(),
                places: HashMap::new(),
                next_place: 0,
                delivered: HashSet::new(),
            }),
            added: Notify::new(),
        }
    }

    pub fn push(&self, update: Update<T>) {
        self.queue.lock().push(update);
        self.added.notify_one();
    }

    pub async fn pop(&self) -> Update<T> {
        loop {
            if let Some(update) = self.queue.lock().pop() {
                return update;
            }
            self.added.notified().await;
        }
    }
}

impl<T> Queue<T> {
    fn push(&mut self, update: Update<T>) {
        self.next_place += 1;
        let mut place = self.next_place;
        match &update {
            // A newer state takes the place of the older, so an object that keeps changing gets its turn.
            Update::Changed(key, Some(_)) => {
                place = *self.places.entry(key.clone()).or_insert(place)
            }
            // A deletion goes to the back, so it never overtakes the object that replaces this one.
            Update::Changed(key, None) => {
                if let Some(older) = self.places.remove(key) {
                    self.updates.remove(&older);
                }
                if !self.delivered.contains(key) {
                    return;
                }
                self.places.insert(key.clone(), place);
            }
            Update::Listed => {}
        }
        self.updates.insert(place, update);
    }

    fn pop(&mut self) -> Option<Update<T>> {
        let (_, update) = self.updates.pop_first()?;
        if let Update::Changed(key, new) = &update {
            self.places.remove(key);
            self.delivered.remove(key);
            self.delivered.extend(new.as_ref().map(|_| key.clone()));
        }
        Some(update)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::app::fixtures::key;

    fn changed(name: &str, state: Option<u32>) -> Update<u32> {
        Update::Changed(key(name), state)
    }

    fn drain(backlog: &Backlog<u32>) -> Vec<Update<u32>> {
        std::iter::from_fn(|| backlog.pop().now_or_never()).collect()
    }

    #[test]
    fn only_the_latest_state_of_each_object_waits() {
        let backlog = Backlog::new();
        backlog.push(changed("busy", Some(0)));
        backlog.push(Update::Listed);
        for state in 1..=1000 {
            backlog.push(changed("busy", Some(state)));
            backlog.push(changed(&format!("brief-{state}"), Some(0)));
            backlog.push(changed(&format!("brief-{state}"), None));
        }
        assert_eq!(backlog.queue.lock().places.len(), 1);
        assert_eq!(
            drain(&backlog),
            [changed("busy", Some(1000)), Update::Listed]
        );
    }

    #[test]
    fn a_deletion_follows_what_happened_before_it() {
        let backlog = Backlog::new();
        backlog.push(changed("blue", Some(0)));
        drain(&backlog);
        backlog.push(changed("blue", Some(1)));
        backlog.push(changed("green", Some(0)));
        backlog.push(changed("blue", None));
        assert_eq!(
            drain(&backlog),
            [changed("green", Some(0)), changed("blue", None)]
        );
        assert_eq!(backlog.queue.lock().delivered.len(), 1);
    }
}
