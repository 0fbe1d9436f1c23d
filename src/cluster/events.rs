//! Kubernetes Events: best effort, one at a time, and never in the way of a gate.

use std::pin::pin;

use jiff::Timestamp;
use tokio::sync::mpsc;

use super::api::{Api, Error};
use crate::app::model::names::one_line;
use crate::app::model::turns::Turns;
use crate::app::wire::Resource;
pub use crate::app::wire::event::Event;

const EVENTS: Resource = Resource::new("events.k8s.io", "v1", "Event", "events");
/// How many Events may wait for the API server.
pub const BACKLOG: usize = 2048;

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
        log(&event);
        let _ = self.0.try_send(event);
    }
}

pub fn log(event: &Event) {
    if event.warning {
        tracing::warn!(kind = event.kind.kind, object = %event.key, reason = event.reason, "{}", event.note);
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
    /// By the order of their arrival.
    events: Turns<u64, Event>,
    arrivals: u64,
    count: usize,
}

impl Waiting {
    fn push(&mut self, event: Event) {
        self.arrivals += 1;
        (self.events).insert(event.namespace().clone(), self.arrivals, event);
        match self.count < BACKLOG {
            true => self.count += 1,
            false => self.events.shorten(),
        }
    }

    fn pop(&mut self) -> Option<Event> {
        let (.., event) = self.events.pop(|_| true)?;
        self.count -= 1;
        Some(event)
    }
}

async fn create(api: &Api, instance: &str, event: &Event) -> Result<(), Error> {
    let object = event.encode(instance, Timestamp::now());
    api.create(EVENTS, event.namespace(), &object)
        .await
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::model::key::{Key, Name};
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
