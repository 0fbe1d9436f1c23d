//! What a hook says of its drain, and the metrics and Events that follow. It is only numbers and
//! addresses: the words are ours.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use crate::app::metrics::Metrics;
use crate::app::model::drain::hooked_pod::{HookedPod, Stage};
use crate::app::model::duration::show;
use crate::app::model::names::{DRAIN, DRAIN_TOO_SHORT, REQUESTS_SAVED};
use crate::app::model::pod::Pod;
use crate::app::model::service::{PortRef, Service};
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::event::Event;

/// How many of a pod's Services its drain counts for.
const MAX_SERVICES: usize = 10;

/// A hook of an earlier release sends only the first four.
#[derive(Debug, Deserialize)]
pub struct Report {
    millis: u64,
    end: End,
    /// The connections that had a request in flight at the end.
    busy: u32,
    /// Those of them that were only kept alive. Today's hook leaves them out of both.
    reused: u32,
    #[serde(default)]
    kept_alive: bool,
    /// It could not read the connections.
    #[serde(default)]
    blind: bool,
    /// The requests that a sleep would have cut or refused, and the port of one.
    #[serde(default)]
    saved: u32,
    port: Option<u16>,
    /// The client of a request that was in flight.
    waiter: Option<IpAddr>,
    /// A client whose requests still arrived.
    sender: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum End {
    #[serde(rename = "0")]
    Drained,
    #[serde(rename = "1")]
    Fallback,
    #[serde(rename = "2")]
    Held,
    #[serde(rename = "3")]
    Busy,
}

/// Those that ask for a drain, in name order.
pub fn services_of(pod: &HookedPod, catalog: &Catalog) -> Vec<Arc<Service>> {
    let all = catalog.selecting(&pod.key.namespace, &pod.labels);
    let drained = all.filter(|service| catalog.settings(service).drain.seconds() > 0);
    let mut services = Vec::from_iter(drained.take(MAX_SERVICES).cloned());
    services.sort_by(|a, b| a.key.cmp(&b.key));
    services
}

fn plural(count: u32) -> &'static str {
    if count == 1 { "" } else { "s" }
}

impl Report {
    fn unfinished(&self) -> u32 {
        self.busy.saturating_sub(self.reused)
    }

    fn label(&self) -> &'static str {
        match self.end {
            End::Drained if self.kept_alive => "kept_alive",
            End::Busy if self.reused > 0 && self.unfinished() == 0 => "kept_alive",
            End::Drained => "drained",
            End::Fallback => "fallback",
            End::Held => "held",
            End::Busy => "busy",
        }
    }

    /// No pod can skew the metrics by more than its own longest drain.
    fn took(&self, pod: &HookedPod) -> Duration {
        Duration::from_millis(self.millis).min(Duration::from_secs(pod.range.max))
    }

    /// The one Service that is credited with the saved requests, so that a sum counts each once.
    fn credited<'a>(&self, services: &'a [Arc<Service>]) -> Option<&'a Service> {
        let fit = |service: &&Arc<Service>| {
            let targets = service.tcp_ports().map(|port| match port.target {
                PortRef::Number(number) if Some(number) == self.port => 0,
                PortRef::Name(_) => 1,
                PortRef::Number(_) => 2,
            });
            targets.min().unwrap_or(3)
        };
        services.iter().min_by_key(fit).map(|service| &**service)
    }

    pub fn count(&self, pod: &HookedPod, services: &[Arc<Service>], metrics: &Metrics) {
        metrics.hook_ended(self.label(), self.took(pod));
        for service in services {
            metrics.drained(&service.key, self.label(), self.took(pod));
        }
        if let Some(service) = self.credited(services) {
            metrics.saved(&service.key, self.saved);
        }
    }

    /// A drain that ran out while a balancer held the pod is the leader's to report.
    pub fn events(&self, pod: &HookedPod, services: &[Arc<Service>]) -> Vec<Event> {
        let (name, mut events) = (&pod.key.name, Vec::new());
        let on = |service: &Service, reason, note: &String| {
            Event::warning::<Service>(&service.key, service.uid.clone(), reason, note.clone())
        };
        if let Some(note) = self.loss(pod) {
            let uid = pod.uid.clone();
            events.push(Event::warning::<Pod>(
                &pod.key,
                uid,
                DRAIN_TOO_SHORT,
                note.clone(),
            ));
            events.extend(services.iter().map(|it| on(it, DRAIN_TOO_SHORT, &note)));
        }
        if self.blind {
            let note = format!(
                "pod {name}, and any like it: its hook cannot read the connections, as under gVisor or Kata. It waits 15s after its release, and sees no long or late request"
            );
            events.extend(services.iter().map(|it| on(it, "PodWarning", &note)));
        }
        if let Some(service) = self.credited(services).filter(|_| self.saved > 0) {
            let (saved, s) = (self.saved, plural(self.saved));
            let took = show(Duration::from_secs(self.took(pod).as_secs()));
            let note = format!(
                "The drain of pod {name} lasted {took}, and saved {saved} request{s} that a sleep of 15s would have cut or refused"
            );
            events.push(Event {
                warning: false,
                ..on(service, REQUESTS_SAVED, &note)
            });
        }
        events
    }

    /// What to say if requests were probably lost.
    fn loss(&self, pod: &HookedPod) -> Option<String> {
        let (name, range, count) = (&pod.key.name, pod.range, self.unfinished());
        let from = self.waiter.map(|peer| format!(", one from {peer}"));
        let (what, remedy) = match (self.sender, count) {
            (None, 0) => return None,
            (Some(peer), _) => (
                format!("while {peer} still sent requests"),
                "or have that client let go of the pod sooner",
            ),
            (None, _) => (
                format!(
                    "with {count} request{} in flight{}",
                    plural(count),
                    from.unwrap_or_default()
                ),
                "or have the application finish them after SIGTERM. If the port carries TLS or HTTP/2, say so in its appProtocol",
            ),
        };
        let advice = match pod.grace.filter(|grace| *grace <= range.max) {
            _ if pod.stage == Stage::Last && self.sender.is_some() => {
                "No other pod was Ready to take them: run a second replica".into()
            }
            Some(grace) => format!(
                "The deletion's grace period of {grace}s cut the drain short: delete with a longer one"
            ),
            None => format!("Raise the maximum in {DRAIN}, {remedy}"),
        };
        Some(format!(
            "The drain of pod {name} ({range}) ended {what}. {advice}"
        ))
    }
}
