//! What Prometheus sees. A label's value is a `&'static str`, so it cannot be made from input;
//! the families that name users' objects are capped.

mod by_service;
mod drains;

use std::cmp::Reverse;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::app::model::names::DRAIN_TOO_SHORT;
use crate::app::wire::event::Event;

/// The media type of [`Metrics::encode`]'s text.
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// How many Services `pods_missed_gate` names. The rest are summed under [`OTHERS`].
const MAX_MISSED_SERIES: usize = 100;
/// How many pools `pools_in_trouble` names. The rest are counted under [`OTHERS`].
const MAX_POOL_SERIES: usize = 100;
/// No namespace, Service or Balancer can have this name.
const OTHERS: &str = "_other";
/// The `service` of pods that wait for their group. No Service can have this name.
const GROUP: &str = "_group";
/// The reasons for which a gate opens with a Warning Event.
const GIVE_UP_REASONS: [&str; 2] = ["Released", "TimedOut"];

const ADMISSION_BUCKETS: [f64; 8] = [0.00005, 0.0002, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5];
const CALL_BUCKETS: [f64; 8] = [0.002, 0.01, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];
const WAIT_BUCKETS: [f64; 11] = [
    0.25, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 900.0,
];
const DRAIN_BUCKETS: [f64; 10] = [1.0, 2.5, 5.0, 10.0, 16.0, 30.0, 60.0, 120.0, 300.0, 900.0];

type Labels<const N: usize, V = &'static str> = [(&'static str, V); N];

/// Every metric of one process.
#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    admissions: Family<Labels<2>, Histogram>,
    gates_opened: Family<Labels<1>, Histogram>,
    gates_given_up: Family<Labels<1>, Counter>,
    hooks_ended: Family<Labels<1>, Histogram>,
    drains_too_short: Counter,
    balancer_calls: Family<Labels<2>, Histogram>,
    status_writes: Family<Labels<1>, Counter>,
    waiting: Family<Labels<1>, Gauge>,
    oldest_wait: Gauge<f64, AtomicU64>,
    missed: Family<Labels<2, String>, Gauge>,
    pools_in_trouble: Family<Labels<3, String>, Gauge>,
    certificate_expiry: Family<Labels<1>, Gauge>,
    leader: Gauge,
    stale_watches: Family<Labels<1>, Gauge>,
    by_service: by_service::ByService,
    drains: drains::Drains,
    /// Keeps a scrape from seeing a census half replaced.
    census: Mutex<()>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("readygate"),
            admissions: Family::new_with_constructor(|| Histogram::new(ADMISSION_BUCKETS)),
            gates_opened: Family::new_with_constructor(|| Histogram::new(WAIT_BUCKETS)),
            hooks_ended: Family::new_with_constructor(|| Histogram::new(DRAIN_BUCKETS)),
            balancer_calls: Family::new_with_constructor(|| Histogram::new(CALL_BUCKETS)),
            gates_given_up: Family::default(),
            drains_too_short: Counter::default(),
            status_writes: Family::default(),
            waiting: Family::default(),
            oldest_wait: Gauge::default(),
            missed: Family::default(),
            pools_in_trouble: Family::default(),
            certificate_expiry: Family::default(),
            leader: Gauge::default(),
            stale_watches: Family::default(),
            by_service: by_service::ByService::default(),
            drains: drains::Drains::default(),
            census: Mutex::default(),
        };
        metrics.register();
        // Prometheus sees no increase in a series that begins at 1.
        for reason in GIVE_UP_REASONS {
            metrics
                .gates_given_up
                .get_or_create(&[("reason", reason)])
                .inc_by(0);
        }
        metrics
    }
}

impl Metrics {
    fn register(&mut self) {
        let registry = &mut self.registry;
        self.by_service.register(registry);
        self.drains.register(registry);
        registry.register(
            "build",
            "The running version",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        registry.register(
            "admission_duration_seconds",
            "Time from a review's headers to its answer",
            self.admissions.clone(),
        );
        registry.register(
            "gate_wait_seconds",
            "How long a gate held a pod before it opened",
            self.gates_opened.clone(),
        );
        registry.register(
            "gates_given_up",
            "Gates that were opened with a warning, and without the balancer's word",
            self.gates_given_up.clone(),
        );
        registry.register(
            "drain_duration_seconds",
            "How long a pod's hook put off SIGTERM, by why it ended",
            self.hooks_ended.clone(),
        );
        registry.register(
            "drains_too_short",
            "Drains that ran out while their pod still had traffic",
            self.drains_too_short.clone(),
        );
        registry.register(
            "pools_in_trouble",
            "Pools that have no healthy target, or that their balancer does not know",
            self.pools_in_trouble.clone(),
        );
        registry.register(
            "balancer_call_duration_seconds",
            "Time that a call to a balancer took",
            self.balancer_calls.clone(),
        );
        registry.register(
            "status_writes",
            "Writes to pods' conditions",
            self.status_writes.clone(),
        );
        registry.register(
            "pods_waiting",
            "Pods that a closed gate holds",
            self.waiting.clone(),
        );
        registry.register(
            "oldest_wait_seconds",
            "The longest that any waiting pod has waited",
            self.oldest_wait.clone(),
        );
        registry.register(
            "pods_missed_gate",
            "Pods that lack the gate that their Service asks for",
            self.missed.clone(),
        );
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When a certificate in use expires, in Unix time",
            self.certificate_expiry.clone(),
        );
        registry.register(
            "leader",
            "1 while this replica holds the Lease",
            self.leader.clone(),
        );
        registry.register(
            "watch_stale",
            "1 for a watch that keeps failing, so that this replica does not lead",
            self.stale_watches.clone(),
        );
    }

    /// A review was answered.
    pub fn admission(&self, route: &'static str, outcome: &'static str, took: Duration) {
        self.admissions
            .get_or_create(&[("route", route), ("outcome", outcome)])
            .observe(took.as_secs_f64());
    }

    /// A gate opened.
    pub fn gate_opened(&self, reason: &'static str, waited: Duration) {
        self.gates_opened
            .get_or_create(&[("reason", reason)])
            .observe(waited.as_secs_f64());
    }

    /// A gate opened with a Warning Event, as `Released` or `TimedOut`.
    pub(crate) fn gate_gave_up(&self, reason: &'static str) {
        self.gates_given_up
            .get_or_create(&[("reason", reason)])
            .inc();
    }

    /// A hook reported the end of its pod's drain.
    pub(crate) fn hook_ended(&self, end: &'static str, took: Duration) {
        self.hooks_ended
            .get_or_create(&[("end", end)])
            .observe(took.as_secs_f64());
    }

    /// Counts what an Event that is being recorded tells.
    pub(crate) fn announced(&self, event: &Event) {
        match (event.reason, event.kind.kind) {
            (DRAIN_TOO_SHORT, "Pod") => drop(self.drains_too_short.inc()),
            (DRAIN_TOO_SHORT, _) => {
                self.warned(&event.key.namespace, Some(&event.key.name), DRAIN_TOO_SHORT)
            }
            _ => {}
        }
    }

    /// A call to a balancer ended.
    pub fn balancer_call(&self, kind: &'static str, outcome: &'static str, took: Duration) {
        self.balancer_calls
            .get_or_create(&[("kind", kind), ("outcome", outcome)])
            .observe(took.as_secs_f64());
    }

    /// A write to a pod's conditions ended.
    pub fn status_write(&self, outcome: &'static str) {
        self.status_writes
            .get_or_create(&[("outcome", outcome)])
            .inc();
    }

    /// Replaces the count of waiting pods by reason, and of pods that missed their gate by
    /// namespace and Service.
    pub fn census(
        &self,
        waiting: &[(&'static str, usize)],
        oldest_wait: Duration,
        missed: &[(String, String, usize)],
    ) {
        let mut worst_first: Vec<_> = missed.iter().filter(|(_, _, pods)| *pods > 0).collect();
        worst_first.sort_by_key(|(namespace, service, pods)| (Reverse(pods), namespace, service));

        let _whole = self.census.lock();
        self.oldest_wait.set(oldest_wait.as_secs_f64());
        self.waiting.clear();
        for &(reason, pods) in waiting {
            self.waiting
                .get_or_create(&[("reason", reason)])
                .inc_by(count(pods));
        }
        self.missed.clear();
        for (rank, (namespace, service, pods)) in worst_first.into_iter().enumerate() {
            let name = |name: &str| {
                if rank < MAX_MISSED_SERIES {
                    name
                } else {
                    OTHERS
                }
                .to_owned()
            };
            self.missed
                .get_or_create(&[("namespace", name(namespace)), ("service", name(service))])
                .inc_by(count(*pods));
        }
    }

    /// Replaces the list of pools in trouble. Each is a Balancer, a pool, and `no_healthy_target` or `unknown`.
    pub(crate) fn pool_census(&self, pools: &[(String, String, &'static str)]) {
        // The order is fixed, so that the same pools keep their series. Those that lose traffic come first.
        let mut ranked: Vec<_> = pools.iter().collect();
        ranked.sort_by_key(|(balancer, pool, trouble)| (*trouble == "unknown", balancer, pool));
        ranked.dedup();

        let _whole = self.census.lock();
        self.pools_in_trouble.clear();
        for (rank, (balancer, pool, trouble)) in ranked.into_iter().enumerate() {
            let [balancer, pool] = if rank < MAX_POOL_SERIES {
                [&**balancer, pool]
            } else {
                [OTHERS; 2]
            };
            let labels = [("balancer", balancer), ("pool", pool), ("trouble", trouble)];
            self.pools_in_trouble
                .get_or_create(&labels.map(|(name, value)| (name, value.to_owned())))
                .inc();
        }
    }

    /// When the `serving` certificate expires.
    pub fn certificate_expiry(&self, certificate: &'static str, at: Timestamp) {
        self.certificate_expiry
            .get_or_create(&[("certificate", certificate)])
            .set(at.as_second());
    }

    /// Whether this replica holds the Lease.
    pub fn leader(&self, leading: bool) {
        self.leader.set(leading.into());
    }

    /// Replaces the list of resources whose watches are stale.
    pub(crate) fn stale_watches(&self, resources: &[&'static str]) {
        let _whole = self.census.lock();
        self.stale_watches.clear();
        for &resource in resources {
            self.stale_watches
                .get_or_create(&[("resource", resource)])
                .set(1);
        }
    }

    /// Everything, as OpenMetrics text.
    pub fn encode(&self) -> String {
        let _whole = self.census.lock();
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

fn count(pods: usize) -> i64 {
    i64::try_from(pods).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(metrics: &Metrics, name: &str) -> Vec<String> {
        let text = metrics.encode();
        let lines = text.lines().filter(|line| line.starts_with(name));
        lines.map(str::to_owned).collect()
    }

    #[test]
    fn a_census_replaces_the_one_before() {
        let metrics = Metrics::default();
        let missed = [("shop".into(), "web".into(), 2)];
        metrics.census(&[("Unhealthy", 3)], Duration::from_secs(9), &missed);
        assert_eq!(
            series(&metrics, "readygate_pods_missed_gate"),
            [r#"readygate_pods_missed_gate{namespace="shop",service="web"} 2"#]
        );

        metrics.census(&[("Waiting", 1)], Duration::ZERO, &[]);
        assert_eq!(
            series(&metrics, "readygate_pods_"),
            [r#"readygate_pods_waiting{reason="Waiting"} 1"#]
        );
    }

    #[test]
    fn gates_given_up_are_counted_from_zero() {
        let metrics = Metrics::default();
        metrics.gate_gave_up("TimedOut");
        let mut series = series(&metrics, "readygate_gates_given_up");
        series.sort();
        assert_eq!(
            series,
            [
                r#"readygate_gates_given_up_total{reason="Released"} 0"#,
                r#"readygate_gates_given_up_total{reason="TimedOut"} 1"#
            ]
        );
    }

    #[test]
    fn many_unknown_pools_are_counted_together_and_do_not_hide_a_dark_one() {
        let metrics = Metrics::default();
        let unknown = (0..500).map(|number| ("edge".into(), format!("a{number}"), "unknown"));
        let dark = ("edge".into(), "z".into(), "no_healthy_target");
        metrics.pool_census(&Vec::from_iter(unknown.chain([dark])));

        let named = series(&metrics, "readygate_pools_in_trouble");
        assert_eq!(named.len(), MAX_POOL_SERIES + 1);
        for end in [
            r#"{balancer="edge",pool="z",trouble="no_healthy_target"} 1"#,
            r#"{balancer="_other",pool="_other",trouble="unknown"} 401"#,
        ] {
            assert!(named.iter().any(|line| line.ends_with(end)), "{end}");
        }

        metrics.pool_census(&[]);
        assert!(series(&metrics, "readygate_pools_in_trouble").is_empty());
    }

    #[test]
    fn only_the_worst_services_are_named_and_the_sum_stays_right() {
        let metrics = Metrics::default();
        let missed: Vec<_> = (1..=500)
            .map(|pods| ("shop".to_owned(), format!("s{pods}"), pods))
            .collect();
        metrics.census(&[], Duration::ZERO, &missed);

        let series = series(&metrics, "readygate_pods_missed_gate");
        assert_eq!(series.len(), MAX_MISSED_SERIES + 1);
        assert!(series.iter().any(|line| line.contains(r#""s500""#)));
        let value = |line: &String| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap();
        assert_eq!(series.iter().map(value).sum::<usize>(), 500 * 501 / 2);
    }
}
