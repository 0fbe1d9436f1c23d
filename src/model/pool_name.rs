//! What each kind of balancer accepts as the name of a pool.

use crate::api::balancer::{AwsSpec, Kind};

/// Checks a pool's name for its kind. The error says what is accepted.
pub fn check(kind: Kind<'_>, name: &str) -> Result<(), &'static str> {
    let (valid, accepted) = match kind {
        Kind::Haproxy(_) => (
            made_of(name, "-_.:", 255) && !name.starts_with('-'),
            "a backend's name: letters, digits and - _ . :",
        ),
        Kind::Aws(_) => (
            made_of(name, "-", 32) || is_target_group_arn(name),
            "a target group's ARN, or its name: up to 32 letters, digits and hyphens",
        ),
        Kind::Gcp(_) => (
            made_of(name, "-", 63) && !name.bytes().any(|byte| byte.is_ascii_uppercase()),
            "a network endpoint group's name: up to 63 lower-case letters, digits and hyphens",
        ),
        Kind::Traefik(_) => (
            name.split_once('@')
                .is_some_and(|(service, provider)| is_text(service) && made_of(provider, "-_", 63)),
            "a Traefik service as NAME@PROVIDER",
        ),
        Kind::Envoy(_) | Kind::Http(_) => (
            is_text(name),
            "up to 512 visible ASCII characters, with no path step that is . or ..",
        ),
    };
    if valid { Ok(()) } else { Err(accepted) }
}

/// A target group's name, and its account if its ARN or the Balancer's role tells.
pub fn target_group<'a>(aws: &'a AwsSpec, pool: &'a str) -> (&'a str, Option<&'a str>) {
    let account = |arn: &'a str| arn.split(':').nth(4);
    let name = pool.split('/').nth(1).unwrap_or(pool);
    (
        name,
        account(pool).or_else(|| account(aws.role_arn.as_deref()?)),
    )
}

fn made_of(name: &str, punctuation: &str, longest: usize) -> bool {
    (1..=longest).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// URL parsers resolve `.` and `..` as path steps even when they are percent-encoded.
fn is_text(name: &str) -> bool {
    (1..=512).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_graphic())
        && name
            .split(['/', '\\'])
            .all(|step| !matches!(step, "." | ".."))
}

fn is_target_group_arn(name: &str) -> bool {
    let parts: Vec<&str> = name.split(':').collect();
    made_of(name, "-:/", 255)
        && matches!(parts[..], ["arn", _, "elasticloadbalancing", _, _, resource]
            if resource.starts_with("targetgroup/"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::balancer::{GcpSpec, HaproxySpec, UrlsSpec};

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
