//! Kubernetes Events: best effort, one at a time, and never in the way of a gate.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::pin::pin;

use jiff::Timestamp;
use tokio::sync::mpsc;

use super::api::{Api, Error};
use crate::app::model::key::Name;
use crate::app::model::names::one_line;
use crate::app::wire::Resource;
pub use crate::app::wire::event::Event;
use crate::app::wire::stateful_set::StatefulSet;

const EVENTS: Resource = Resource::new("events.k8s.io", "v1", "Event", "events");
/// How many Events may wait for the API server.
const BACKLOG: usize = 2048;

/// The queue to [`record_all`].
#[derive(Clone, Debug)]
pub struct Recorder(mpsc::Sender<Event>);

impl Recorder {
    pub fn new() -> (Self, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        (Self(sender), receiver)
    }

    /// Logs the Event, and queues it unless the API server has fallen far behind.
    pub fn record(&self, event: Event) {
        if event.warning && event.if_ordered.is_none() {
            tracing::warn!(kind = event.kind.kind, object = %event.key, reason = event.reason, "{}", event.note);
        }
        let _ = self.0.try_send(event);
    }
}

pub async fn record_all(api: Api, mut events: mpsc::Receiver<Event>) {
    let instance = std::env::var("HOSTNAME")
        .ok()
        .filter(|name| !name.is_empty());
    let instance = one_line(instance.as_deref().unwrap_or("readygate"), 100);
    let mut waiting = Waiting::default();
    loop {
        let next = match waiting.pop() {
            None => events.recv().await,
            queued => queued,
        };
        let Some(event) = next else { return };
        let mut creation = pin!(create(&api, &instance, &event));
        let result = loop {
            tokio::select! {
                result = &mut creation => break result,
                Some(later) = events.recv() => waiting.push(later),
            }
        };
        if let Err(error) = result {
            tracing::info!(object = %event.key, reason = event.reason, %error, "an Event was not recorded");
        }
    }
}

/// The Events that wait. Namespaces take turns, and the one with the most loses its oldest first.
#[derive(Default)]
struct Waiting {
    by_namespace: BTreeMap<Name, VecDeque<Event>>,
    count: usize,
    served_last: Name,
}

impl Waiting {
    fn push(&mut self, event: Event) {
        self.by_namespace
            .entry(event.namespace().clone())
            .or_default()
            .push_back(event);
        self.count += 1;
        if self.count > BACKLOG
            && let Some((longest, _)) = self
                .by_namespace
                .iter()
                .max_by_key(|(_, events)| events.len())
        {
            self.take(&longest.clone());
        }
    }

    fn pop(&mut self) -> Option<Event> {
        let mut later = self
            .by_namespace
            .range::<Name, _>((Excluded(&self.served_last), Unbounded));
        let namespace = later
            .next()
            .or(self.by_namespace.first_key_value())?
            .0
            .clone();
        self.served_last = namespace.clone();
        self.take(&namespace)
    }

    fn take(&mut self, namespace: &Name) -> Option<Event> {
        let events = self.by_namespace.get_mut(namespace)?;
        let event = events.pop_front();
        if events.is_empty() {
            self.by_namespace.remove(namespace);
        }
        self.count -= 1;
        event
    }
}

async fn create(api: &Api, instance: &str, event: &Event) -> Result<(), Error> {
    if let Some(set) = &event.if_ordered
        && !(api.get::<StatefulSet>(set).await?).is_some_and(|set| set.deadlocks_a_group())
    {
        return Ok(());
    }
    let object = event.encode(instance, Timestamp::now());
    api.create(EVENTS, event.namespace(), &object)
        .await
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::model::key::Key;
    use crate::app::model::pod::Pod;

    #[test]
    fn a_flood_of_one_namespaces_events_neither_delays_nor_drops_anothers() {
        let mut waiting = Waiting::default();
        let event = |namespace| {
            Event::warning::<Pod>(&Key::new(namespace, "pod"), "", "Unhealthy", String::new())
        };
        waiting.push(event("shop"));
        for _ in 0..3 * BACKLOG {
            waiting.push(event("flood"));
        }
        waiting.push(event("zoo"));
        let order: Vec<_> = std::iter::from_fn(|| waiting.pop())
            .map(|event| event.key.namespace)
            .collect();
        assert_eq!(order.len(), BACKLOG);
        assert_eq!(
            order[..4],
            ["flood", "shop", "zoo", "flood"].map(Name::from)
        );
    }
}
