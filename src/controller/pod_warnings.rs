//! Repeats the webhook's warnings about a new pod as Events on its Services.
//!
//! The warnings themselves go to whoever creates the pod, which is nearly always a controller.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::Timestamp;

use crate::app::admission;
use crate::app::clock;
use crate::app::model::key::Name;
use crate::app::model::pod::Pod;
use crate::app::model::service::Service;
use crate::app::model::settings::annotations::MAX_PROBLEMS;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::event::Event;

/// The API server keeps an Event for an hour. After that, the next pod may have a new one made.
const REMEMBER: Duration = Duration::from_secs(3600);
/// How many of a pod's Services get the Event.
const MAX_SERVICES: usize = 10;
/// How many Services are remembered. With more, the rest get no Event until some are forgotten.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct PodWarnings {
    /// By the Service's UID: a hash of each warning that has had its Event.
    announced: HashMap<Name, Vec<u64>>,
    hasher: RandomState,
    /// When `announced` is next emptied.
    until: Timestamp,
}

impl PodWarnings {
    /// The Events that are due for a pod, which the watch has just shown as `json`.
    pub fn notice(
        &mut self,
        pod: &Pod,
        json: &str,
        catalog: &Catalog,
        now: Timestamp,
    ) -> Vec<Event> {
        let namespace = &pod.key.namespace;
        // The watch shows each pod first without an address, so later changes need no look.
        if !pod.ips.is_empty() || pod.is_leaving() || !catalog.is_enabled(namespace) {
            return Vec::new();
        }
        if now >= self.until {
            (self.announced, self.until) = (HashMap::new(), clock::after(now, REMEMBER));
        }
        let mut events = Vec::new();
        for warning in admission::audit::warnings(json, namespace, catalog) {
            for service in catalog.selecting(namespace, &pod.labels).take(MAX_SERVICES) {
                if self.is_news(service, &warning) {
                    let (key, uid) = (&service.key, service.uid.clone());
                    let note = format!("pod {}, and any like it: {warning}", pod.key.name);
                    events.push(Event::warning::<Service>(key, uid, "PodWarning", note));
                }
            }
        }
        events
    }

    fn is_news(&mut self, service: &Service, warning: &str) -> bool {
        if self.announced.len() >= MAX_REMEMBERED {
            return false;
        }
        let hash = self.hasher.hash_one(warning);
        let known = self.announced.entry(service.uid.clone()).or_default();
        let is_news = known.len() < MAX_PROBLEMS && !known.contains(&hash);
        if is_news {
            known.push(hash);
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::app::fixtures::{at, catalog, namespace, pod, read, service, with};

    #[test]
    fn a_service_gets_one_event_an_hour_for_each_warning_and_ten_at_the_most() {
        let catalog = catalog(&namespace(&[]), None, &[service("web", &[])]);
        let mut warnings = PodWarnings::default();
        let mut events = |number: u8, drain: u8, second| {
            let annotations = json!({"readygate.io/drain": drain.to_string()});
            let new = json!({"metadata": {"annotations": annotations}, "status": null});
            let new = with(pod(number), new);
            warnings.notice(&read::<Pod>(&new), &new.to_string(), &catalog, at(second))
        };
        let first = events(1, 30, 0);
        assert_eq!((first.len(), &*first[0].key.name), (1, "web"));
        assert!(first[0].note.contains(r#"readygate.io/drain="30""#));
        assert!(events(2, 30, 1).is_empty());
        let others: usize = (100..150).map(|drain| events(3, drain, 2).len()).sum();
        assert_eq!(others, MAX_PROBLEMS - 1);
        assert_eq!(events(4, 30, 3600).len(), 1);
    }
}
