//! What each kind of balancer accepts as the name of a pool.

use crate::api::balancer::Kind;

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
            "up to 512 visible ASCII characters, and not . or ..",
        ),
    };
    if valid { Ok(()) } else { Err(accepted) }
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
        && !matches!(name, "." | "..")
}

fn is_target_group_arn(name: &str) -> bool {
    let parts: Vec<&str> = name.split(':').collect();
    made_of(name, "-:/", 255)
        && matches!(parts[..], ["arn", _, "elasticloadbalancing", _, _, resource]
            if resource.starts_with("targetgroup/"))
}
