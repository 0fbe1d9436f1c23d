//! The gauges that name a namespace and a Service, so that an alert can go to the team that owns them.

use std::cmp::Reverse;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{GROUP, Labels, Metrics, OTHERS, count};
use crate::app::model::pool::census::{Targets, Waiting};

/// How many Services with waiting pods are named. The rest are summed under [`OTHERS`].
const MAX_SERVICES: usize = 100;
/// How many pairs of a Service and a pool are named. The rest are summed under [`OTHERS`].
const MAX_POOLS: usize = 200;

#[derive(Debug, Default)]
pub(super) struct ByService {
    waiting: Family<Labels<2, String>, Gauge>,
    oldest_wait: Family<Labels<2, String>, Gauge<f64, AtomicU64>>,
    targets: Family<Labels<5, String>, Gauge>,
}

impl ByService {
    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "service_pods_waiting",
            "Pods that a Service's closed gate holds",
            self.waiting.clone(),
        );
        registry.register(
            "service_oldest_wait_seconds",
            "The longest that a Service's gate has held a pod with ready containers",
            self.oldest_wait.clone(),
        );
        registry.register(
            "pool_targets",
            "The targets that a Service's pool lists",
            self.targets.clone(),
        );
    }
}

impl Metrics {
    /// Replaces the waiting pods of every Service, and the targets of every pool.
    pub(crate) fn service_census(&self, mut waiting: Vec<Waiting>, mut pools: Vec<Targets>) {
        // Those that an alert is about keep their names.
        waiting.sort_by_cached_key(|one| {
            let name = (one.namespace.clone(), one.service.clone());
            (Reverse(one.oldest), name)
        });
        pools.sort_by_cached_key(|one| (one.rank(), one.service.clone(), one.pool.clone()));

        let gauges = &self.by_service;
        let _whole = self.census.lock();
        gauges.waiting.clear();
        gauges.oldest_wait.clear();
        for (rank, one) in waiting.iter().enumerate() {
            let names = [&one.namespace, one.service.as_deref().unwrap_or(GROUP)];
            let [namespace, service] = named(names, rank < MAX_SERVICES);
            let labels = [("namespace", namespace), ("service", service)];
            gauges
                .waiting
                .get_or_create(&labels)
                .inc_by(count(one.pods));
            let oldest = gauges.oldest_wait.get_or_create(&labels);
            oldest.set(oldest.get().max(Duration::as_secs_f64(&one.oldest)));
        }
        gauges.targets.clear();
        for (rank, one) in pools.iter().enumerate() {
            let (key, id) = (&one.service, &one.pool);
            let names = [&*key.namespace, &key.name, &id.balancer, &id.pool];
            for (state, targets) in one.by_state() {
                let [namespace, service, balancer, pool] = named(names, rank < MAX_POOLS);
                let labels = [
                    ("namespace", namespace),
                    ("service", service),
                    ("balancer", balancer),
                    ("pool", pool),
                    ("state", state.into()),
                ];
                gauges.targets.get_or_create(&labels).inc_by(count(targets));
            }
        }
    }
}

fn named<const N: usize>(names: [&str; N], has_room: bool) -> [String; N] {
    names.map(|name| if has_room { name } else { OTHERS }.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::model::key::Key;
    use crate::app::model::pool::census::Counts;
    use crate::app::model::pool::record::PoolId;

    #[test]
    fn only_the_worst_are_named_and_the_sums_stay_right() {
        let waiting = (0..500).map(|number| Waiting {
            namespace: "shop".into(),
            service: Some(format!("s{number}").into()),
            pods: 2,
            oldest: Duration::from_secs(number),
        });
        let pools = (0..500).map(|number| Targets {
            service: Key::new("shop", format!("s{number}")),
            pool: PoolId {
                balancer: "edge".into(),
                pool: format!("p{number}").into(),
            },
            counts: Counts {
                healthy: usize::from(number != 499),
                ..Counts::default()
            },
        });
        let metrics = Metrics::default();
        metrics.service_census(waiting.collect(), pools.collect());

        let text = metrics.encode();
        let series = |name: &str| text.lines().filter(|line| line.starts_with(name)).count();
        assert_eq!(series("readygate_service_"), 2 * (MAX_SERVICES + 1));
        assert_eq!(series("readygate_pool_targets"), 5 * (MAX_POOLS + 1));
        for line in [
            r#"pods_waiting{namespace="shop",service="s499"} 2"#,
            r#"pods_waiting{namespace="_other",service="_other"} 800"#,
            r#"wait_seconds{namespace="_other",service="_other"} 399.0"#,
            r#"pool="p499",state="healthy"} 0"#,
            r#"pool="_other",state="healthy"} 300"#,
        ] {
            assert!(text.contains(&format!("{line}\n")), "{line}");
        }

        metrics.service_census(Vec::new(), Vec::new());
        assert!(!metrics.encode().contains("shop"));
    }
}
