//! What each kind of balancer accepts as the name of a pool.

use super::kind::KindRules;
pub use super::kind::target_group;
use crate::app::api::balancer::Kind;

/// Checks a pool's name for its kind. The error says what is accepted.
pub fn check(kind: Kind<'_>, name: &str) -> Result<(), &'static str> {
    let syntax = KindRules::of(kind).pool_name;
    if (syntax.accepts)(name) {
        Ok(())
    } else {
        Err(syntax.expected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::api::balancer::{AwsSpec, GcpSpec, HaproxySpec, UrlsSpec};

    fn assert_names(kind: Kind<'_>, good: &[&str], bad: &[&str]) {
        for name in good {
            assert_eq!(check(kind, name), Ok(()), "{name:?}");
        }
        let long = "a".repeat(513);
        let always_bad = ["", "a b", "a\nb", "a\0", "é", &long];
        for name in bad.iter().chain(&always_bad) {
            assert!(check(kind, name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_backend_name_cannot_carry_a_command_or_an_id() {
        let good = ["shop_web", "a.b:c-d", "80"];
        let bad = ["a;b", "a/b", "#3", "-1", "a\\", "<<", "@1"];
        assert_names(Kind::Haproxy(&HaproxySpec::default()), &good, &bad);
    }

    #[test]
    fn a_target_group_is_a_name_or_an_arn() {
        let arn = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/web/0123abcd";
        let listener = arn.replace("targetgroup", "listener");
        let bad = ["shop_web", &"a".repeat(33), &listener];
        assert_names(Kind::Aws(&AwsSpec::default()), &["Web-1", arn], &bad);
    }

    #[test]
    fn a_network_endpoint_group_cannot_change_the_path() {
        let bad = ["Web", "../a", "a?b", "a_b", &"a".repeat(64)];
        assert_names(Kind::Gcp(&GcpSpec::default()), &["k8s1-a-80"], &bad);
    }

    #[test]
    fn a_traefik_service_names_its_provider() {
        let bad = ["web", "web@", "@file", "a@b@c", "web@../x"];
        let good = ["shop-web-80@kubernetes"];
        assert_names(Kind::Traefik(&UrlsSpec::default()), &good, &bad);
    }

    #[test]
    fn other_pools_are_any_text_but_a_path_step() {
        let spec = UrlsSpec::default();
        let good = ["outbound|80||web.shop.svc", "httproute/shop/web/rule/0"];
        assert_names(Kind::Envoy(&spec), &good, &[".", ".."]);
        assert_names(Kind::Http(&spec), &good, &[".", "..", "shop_x/../bank_web"]);
    }
}
