//! What a hook says of its drain, and the Events that follow. It is only numbers: the words are ours.

use std::time::Duration;

use serde::Deserialize;

use crate::app::model::drain::hook::Range;
use crate::app::model::drain::hooked_pod::HookedPod;
use crate::app::model::names::{DRAIN, DRAIN_TOO_SHORT};
use crate::app::model::pod::Pod;
use crate::app::model::service::Service;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::event::Event;

/// How many of a pod's Services get the Event.
const MAX_SERVICES: usize = 10;

#[derive(Debug, Deserialize)]
pub struct Report {
    millis: u64,
    pub end: End,
    /// The connections that were busy at the end.
    busy: u32,
    /// Those of them that went on taking requests long after the pod was released.
    reused: u32,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub enum End {
    #[serde(rename = "0")]
    Drained,
    #[serde(rename = "1")]
    Fallback,
    #[serde(rename = "2")]
    Held,
    #[serde(rename = "3")]
    Busy,
}

impl End {
    pub fn label(self) -> &'static str {
        match self {
            Self::Drained => "drained",
            Self::Fallback => "fallback",
            Self::Held => "held",
            Self::Busy => "busy",
        }
    }
}

impl Report {
    /// No pod can skew the metric by more than its own longest drain.
    pub fn took(&self, range: Range) -> Duration {
        Duration::from_millis(self.millis).min(Duration::from_secs(range.max))
    }

    /// A drain that ran out while a balancer held the pod is the leader's to report.
    pub fn events(&self, pod: &HookedPod, catalog: &Catalog) -> Vec<Event> {
        if self.busy == 0 {
            return Vec::new();
        }
        let note = self.note(pod);
        let services = catalog
            .selecting(&pod.key.namespace, &pod.labels)
            .filter(|service| catalog.settings(service).drain.seconds() > 0)
            .take(MAX_SERVICES)
            .map(|it| {
                Event::warning::<Service>(&it.key, it.uid.clone(), DRAIN_TOO_SHORT, note.clone())
            });
        let own = Event::warning::<Pod>(&pod.key, pod.uid.clone(), DRAIN_TOO_SHORT, note.clone());
        [own].into_iter().chain(services).collect()
    }

    fn note(&self, pod: &HookedPod) -> String {
        let (name, range, busy) = (&pod.key.name, pod.range, self.busy);
        let plural = if busy == 1 { "" } else { "s" };
        let advice = match self.reused.min(busy) {
            0 if let Some(grace) = pod.grace.filter(|grace| *grace <= range.max) => format!(
                "The deletion's grace period of {grace}s cut the drain short: delete with a longer one"
            ),
            0 => format!(
                "Requests or streams were still in flight. Raise the maximum in {DRAIN} above the longest, or have the application finish them after SIGTERM"
            ),
            reused => format!(
                "{reused} stayed in use throughout. A connection that is kept alive through a ClusterIP stays on its pod until the pod closes it, so a longer drain will not help. Have the application close its connections gracefully on SIGTERM, or point the proxy at the pods"
            ),
        };
        format!(
            "The drain of pod {name} ({range}) ran out with {busy} busy connection{plural}. {advice}"
        )
    }
}
