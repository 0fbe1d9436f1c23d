//! Events, which may depend on a StatefulSet that their recorder reads.

use tokio::sync::mpsc;

use super::convert::Convert;
use crate::app::cluster::api::Api;
use crate::app::cluster::events as own;
use crate::app::model::key::{Key, Name};
use crate::app::wire::stateful_set::StatefulSet;
use crate::app::wire::{Resource, Wire};

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: Resource,
    pub key: Key,
    pub uid: Name,
    pub warning: bool,
    pub reason: &'static str,
    pub note: String,
    /// It is sent only if this StatefulSet starts its pods one at a time.
    pub if_ordered: Option<Key>,
}

mirror!(own::Event, Event: kind, key, uid, warning, reason, note;; if_ordered: None);

impl Event {
    pub fn warning<W: Wire>(
        key: &Key,
        uid: impl Into<Name>,
        reason: &'static str,
        note: String,
    ) -> Self {
        own::Event::warning::<W>(key, uid, reason, note).convert()
    }
}

#[derive(Clone, Debug)]
pub struct Recorder(mpsc::Sender<Event>);

impl Recorder {
    pub fn new() -> (Self, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(own::BACKLOG);
        (Self(sender), receiver)
    }

    pub fn record(&self, event: Event) {
        if event.if_ordered.is_none() {
            own::log(&event.convert());
        }
        let _ = self.0.try_send(event);
    }

    /// Queues the Events that have come to one of the program's own recorders.
    pub(super) fn take_from(&self, mut events: mpsc::Receiver<own::Event>) {
        while let Ok(event) = events.try_recv() {
            let _ = self.0.try_send(event.convert());
        }
    }
}

pub async fn record_all(api: Api, mut events: mpsc::Receiver<Event>) {
    let (sender, due) = mpsc::channel(1);
    let recording = own::record_all(api.clone(), due);
    let sifting = async move {
        while let Some(event) = events.recv().await {
            let is_due = match &event.if_ordered {
                None => true,
                Some(set) => {
                    matches!(api.get::<StatefulSet>(set).await, Ok(Some(set)) if set.deadlocks_a_group())
                }
            };
            if is_due {
                let _ = sender.send(event.convert()).await;
            }
        }
    };
    tokio::join!(sifting, recording);
}
