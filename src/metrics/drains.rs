//! The counters that name a Service: how its pods stopped, what that saved, and its warnings.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use super::{GROUP, Metrics, OTHERS};
use crate::app::model::key::Key;

/// How many Services are named, in all and of one namespace. The rest are summed under [`OTHERS`].
const MAX_SERVICES: usize = 1000;
const MAX_OF_A_NAMESPACE: usize = 200;
/// A Service that has had nothing counted for this long gives up its name when another needs one.
const IDLE: Duration = Duration::from_secs(6 * 3600);

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub(super) struct Drains {
    count: Family<Labels, Counter>,
    seconds: Family<Labels, Counter<f64, AtomicU64>>,
    saved: Family<Labels, Counter>,
    warnings: Family<Labels, Counter>,
    /// When each named Service was last counted, and the labels of its series.
    named: Mutex<HashMap<Key, (Instant, BTreeSet<Labels>)>>,
}

impl Drains {
    pub fn register(&self, registry: &mut Registry) {
        let help = "Drains of a Service's pods, by why they ended";
        registry.register("service_drains", help, self.count.clone());
        let help = "The time that those drains took";
        registry.register("service_drain_seconds", help, self.seconds.clone());
        let help = "Requests that a sleep of 15 s would have cut or refused";
        registry.register("service_requests_saved", help, self.saved.clone());
        let help = "Drains that were too short, and gates that were given up";
        registry.register("service_warnings", help, self.warnings.clone());
    }

    fn labels(&self, service: &Key, more: Option<(&'static str, &str)>, now: Instant) -> Labels {
        let labels = |namespace: &str, service: &str| {
            let pairs = [("namespace", namespace), ("service", service)]
                .into_iter()
                .chain(more);
            Labels::from_iter(pairs.map(|(name, value)| (name, value.to_owned())))
        };
        let mut named = self.named.lock();
        let has_room = |named: &HashMap<Key, _>| {
            let neighbours = named.keys().filter(|it| it.namespace == service.namespace);
            named.contains_key(service)
                || named.len() < MAX_SERVICES && neighbours.count() < MAX_OF_A_NAMESPACE
        };
        if !has_room(&named) {
            let idle = named.extract_if(|_, (used, _)| now.duration_since(*used) >= IDLE);
            for labels in idle.flat_map(|(_, (_, series))| series) {
                self.seconds.remove(&labels);
                for family in [&self.count, &self.saved, &self.warnings] {
                    family.remove(&labels);
                }
            }
        }
        if !has_room(&named) {
            return labels(OTHERS, OTHERS);
        }
        let (used, series) = named
            .entry(service.clone())
            .or_insert((now, BTreeSet::new()));
        let labels = labels(&service.namespace, &service.name);
        *used = now;
        series.insert(labels.clone());
        labels
    }
}

impl Metrics {
    /// A pod of this Service has had its drain.
    pub(crate) fn drained(&self, service: &Key, end: &'static str, took: Duration) {
        let drains = &self.drains;
        let labels = drains.labels(service, Some(("end", end)), Instant::now());
        drains.count.get_or_create(&labels).inc();
        (drains.seconds.get_or_create(&labels)).inc_by(took.as_secs_f64());
    }

    pub(crate) fn saved(&self, service: &Key, requests: u32) {
        let labels = self.drains.labels(service, None, Instant::now());
        (self.drains.saved.get_or_create(&labels)).inc_by(requests.into());
    }

    /// `service` is `None` for a group's gate.
    pub(crate) fn warned(&self, namespace: &str, service: Option<&str>, reason: &'static str) {
        let service = Key::new(namespace, service.unwrap_or(GROUP));
        let labels = (self.drains).labels(&service, Some(("reason", reason)), Instant::now());
        self.drains.warnings.get_or_create(&labels).inc();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_namespace_takes_every_name_and_an_idle_service_gives_its_name_up() {
        let metrics = Metrics::default();
        let count = |namespace: &str, services| {
            for number in 0..services {
                metrics.saved(&Key::new(namespace, format!("s{number}")), 2);
            }
        };
        count("flood", 5000);
        count("shop", 1);
        for number in 0..20 {
            count(&format!("n{number}"), 100);
        }
        let series = || {
            let text = metrics.encode();
            let lines = text
                .lines()
                .filter_map(|it| it.strip_prefix("readygate_service_requests_saved_total"));
            Vec::from_iter(lines.map(str::to_owned))
        };
        assert_eq!(series().len(), MAX_SERVICES + 1);
        assert!(series().contains(&r#"{namespace="shop",service="s0"} 2"#.into()));
        let value = |line: String| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap();
        assert_eq!(series().into_iter().map(value).sum::<u32>(), 2 * 7001);

        let later = metrics
            .drains
            .labels(&Key::new("new", "web"), None, Instant::now() + IDLE);
        assert_eq!((&*later[0].1, series().len()), ("new", 1));
    }
}
