//! A Balancer, and the rules that its spec sets.

use std::time::Duration;

use wildmatch::WildMatch;

use super::kind::KindRules;
use crate::app::api::balancer::{BalancerSpec, BalancerStatus, Kind, Mode};
use crate::app::model::duration;
use crate::app::model::key::Key;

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

    /// What its `Reachable` condition says, if that is false.
    pub(crate) fn failure(&self) -> Option<&str> {
        let mut conditions = self.status.conditions.iter();
        let failing = conditions.find(|one| one.type_ == "Reachable" && one.status == "False");
        failing.map(|condition| condition.message.as_str())
    }

    pub(crate) fn rules(&self) -> Option<KindRules<'_>> {
        self.spec.kind().map(KindRules::of)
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

    /// Whether `pool` of this Balancer is, as far as their specs tell, also `other_pool` of `other`.
    pub fn shares(&self, pool: &str, other: &Self, other_pool: &str) -> bool {
        let rules = self.rules().zip(other.rules());
        rules.is_some_and(|(a, b)| a.pool_scope.shares(pool, b.pool_scope, other_pool))
    }

    /// How often a pool is read while a pod waits.
    pub fn poll_interval(&self) -> Duration {
        let default = Duration::from_millis(if self.is_cloud() { 1000 } else { 100 });
        let written = self.spec.poll_interval.as_deref().and_then(duration::parse);
        written.unwrap_or(default).max(Duration::from_millis(10))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::app::fixtures::read;

    fn shares(a: (&Value, &str), b: (&Value, &str)) -> bool {
        let [one, other] = [a.0, b.0].map(|spec| read::<Balancer>(&json!({"spec": spec})));
        let answer = one.shares(a.1, &other, b.1);
        assert_eq!(answer, other.shares(b.1, &one, a.1));
        answer
    }

    #[test]
    fn a_backend_is_the_same_where_two_balancers_have_an_instance_in_common() {
        let at = |addresses: &[&str]| json!({"haproxy": {"addresses": addresses}});
        let both = at(&["a:1", "b:1"]);
        assert!(shares((&both, "web"), (&at(&["b:1"]), "web")));
        assert!(!shares((&both, "web"), (&at(&["c:1"]), "web")));
        assert!(!shares((&both, "web"), (&both, "api")));
    }

    #[test]
    fn a_target_group_is_the_same_by_name_and_by_arn_within_a_region_and_account() {
        let arn = "arn:aws:elasticloadbalancing:eu-west-1:111:targetgroup/web/0a";
        let aws = |region| json!({"aws": {"region": region}});
        let (plain, elsewhere) = (aws("eu-west-1"), aws("us-east-1"));
        let [same, foreign] = ["111", "222"]
            .map(|account| json!({"aws": {"region": "eu-west-1", "roleArn": format!("arn:aws:iam::{account}:role/r")}}));
        assert!(shares((&plain, "web"), (&plain, arn)));
        assert!(shares((&same, "web"), (&plain, arn)));
        assert!(shares((&same, arn), (&plain, arn)));
        assert!(!shares((&foreign, "web"), (&plain, arn)));
        assert!(!shares((&foreign, "web"), (&same, "web")));
        assert!(!shares((&elsewhere, "web"), (&plain, "web")));
        assert!(!shares((&plain, "api"), (&plain, arn)));
        assert!(!shares((&plain, &arn.replace("0a", "0b")), (&plain, arn)));
    }
}
