//! All that the rules know of each kind of balancer. No other file of the model names a kind.

use crate::app::api::balancer::{AwsSpec, Kind};
use crate::app::model::settings::discovery::Cloud;

/// How the rules treat one kind.
pub(crate) struct KindRules<'a> {
    pub pool_name: Syntax,
    pub pool_scope: PoolScope<'a>,
    /// Whose bindings name a Service's pools in Observe mode. Without any, a pool has a default name.
    pub discovery: Option<Cloud>,
    /// In Observe mode it may learn only of Ready pods, and then needs early endpoints.
    pub may_need_early_endpoints: bool,
}

/// What a pool may be called.
pub(crate) struct Syntax {
    pub accepts: fn(&str) -> bool,
    /// The same in words, for an error.
    pub expected: &'static str,
}

/// Where a pool's name is unique. It tells whether two Balancers fill the same pool.
#[derive(Clone, Copy)]
pub(crate) enum PoolScope<'a> {
    /// The spec does not tell. That is enough for a kind with no Register mode.
    Unknown,
    /// In each of these instances.
    Instances(&'a [String]),
    /// In one account and region.
    Account(&'a AwsSpec),
}

const ANY_TEXT: Syntax = Syntax {
    accepts: is_text,
    expected: "up to 512 visible ASCII characters, with no path step that is . or ..",
};

impl<'a> KindRules<'a> {
    pub fn of(kind: Kind<'a>) -> Self {
        match kind {
            Kind::Haproxy(spec) => Self {
                pool_name: Syntax {
                    accepts: |name| made_of(name, "-_.:", 255) && !name.starts_with('-'),
                    expected: "a backend's name: letters, digits and - _ . :",
                },
                pool_scope: PoolScope::Instances(&spec.addresses),
                discovery: None,
                may_need_early_endpoints: true,
            },
            Kind::Aws(spec) => Self {
                pool_name: Syntax {
                    accepts: |name| made_of(name, "-", 32) || is_target_group_arn(name),
                    expected: "a target group's ARN, or its name: up to 32 letters, digits and hyphens",
                },
                pool_scope: PoolScope::Account(spec),
                discovery: Some(Cloud::Aws),
                may_need_early_endpoints: false,
            },
            Kind::Gcp(_) => Self {
                pool_name: Syntax {
                    accepts: |name| {
                        made_of(name, "-", 63)
                            && !name.bytes().any(|byte| byte.is_ascii_uppercase())
                    },
                    expected: "a network endpoint group's name: up to 63 lower-case letters, digits and hyphens",
                },
                pool_scope: PoolScope::Unknown,
                discovery: Some(Cloud::Gcp),
                may_need_early_endpoints: false,
            },
            Kind::Traefik(_) => Self {
                pool_name: Syntax {
                    accepts: is_name_at_provider,
                    expected: "a Traefik service as NAME@PROVIDER",
                },
                pool_scope: PoolScope::Unknown,
                discovery: None,
                may_need_early_endpoints: true,
            },
            Kind::Envoy(_) | Kind::Http(_) => Self {
                pool_name: ANY_TEXT,
                pool_scope: PoolScope::Unknown,
                discovery: None,
                may_need_early_endpoints: true,
            },
        }
    }
}

impl PoolScope<'_> {
    /// Whether `pool` in this scope is `other_pool` in `other`.
    pub fn shares(self, pool: &str, other: Self, other_pool: &str) -> bool {
        match (self, other) {
            (Self::Instances(a), Self::Instances(b)) => {
                pool == other_pool && a.iter().any(|instance| b.contains(instance))
            }
            (Self::Account(a), Self::Account(b)) => {
                let (name, account) = target_group(a, pool);
                let (other_name, other_account) = target_group(b, other_pool);
                let two_arns = name != pool && other_name != other_pool;
                (&a.region, name) == (&b.region, other_name)
                    && account.zip(other_account).is_none_or(|(a, b)| a == b)
                    && (!two_arns || pool == other_pool)
            }
            (Self::Unknown | Self::Instances(_) | Self::Account(_), _) => false,
        }
    }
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

fn is_name_at_provider(name: &str) -> bool {
    name.split_once('@')
        .is_some_and(|(service, provider)| is_text(service) && made_of(provider, "-_", 63))
}
