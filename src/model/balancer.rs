//! A Balancer, and the rules that its spec sets.

use std::time::Duration;

use wildmatch::WildMatch;

use super::duration;
use super::key::Key;
use crate::api::balancer::{BalancerSpec, BalancerStatus, Kind, Mode};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Balancer {
    pub key: Key,
    /// The `resourceVersion`.
    pub version: u64,
    pub generation: Option<i64>,
    pub spec: BalancerSpec,
    pub status: BalancerStatus,
}

impl Balancer {
    pub fn registers(&self) -> bool {
        self.spec.mode == Mode::Register
    }

    pub fn is_cloud(&self) -> bool {
        self.spec.kind().is_some_and(Kind::is_cloud)
    }

    /// The pool globs that `namespace` may use.
    pub fn allowed_pools(&self, namespace: &str) -> Vec<String> {
        let entries = self.spec.allow.iter();
        entries
            .filter(|entry| {
                entry
                    .namespaces
                    .iter()
                    .any(|glob| WildMatch::new(glob).matches(namespace))
            })
            .flat_map(|entry| &entry.pools)
            .map(|glob| glob.replace("{namespace}", namespace))
            .collect()
    }

    pub fn allows(&self, namespace: &str, pool: &str) -> bool {
        self.allowed_pools(namespace)
            .iter()
            .any(|glob| WildMatch::new(glob).matches(pool))
    }

    /// How often a pool is read while a pod waits.
    pub fn poll_interval(&self) -> Duration {
        let default = Duration::from_millis(if self.is_cloud() { 1000 } else { 100 });
        let written = self.spec.poll_interval.as_deref().and_then(duration::parse);
        written.unwrap_or(default).max(Duration::from_millis(10))
    }
}
