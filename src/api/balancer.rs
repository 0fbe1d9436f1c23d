//! `Balancer`: a load balancer that readygate may call, and who may use which of its pools.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A load balancer that readygate may call. Exactly one kind is set.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "readygate.io", version = "v1alpha1", kind = "Balancer")]
#[kube(status = "BalancerStatus")]
#[kube(doc = "A load balancer that readygate may call, and who may use which of its pools.")]
#[kube(
    printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".status.kind"}"#,
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.mode"}"#,
    printcolumn = r#"{"name":"Reachable","type":"string",
        "jsonPath":".status.conditions[?(@.type==\"Reachable\")].status"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,
        "jsonPath":".status.conditions[?(@.type==\"Reachable\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[kube(validation = Rule::new("!(self.metadata.name in ['probe', 'none'])")
    .message("probe and none are built-in values of readygate.io/balancer: choose another name"))]
#[schemars(extend("x-kubernetes-validations" = spec_rules()))]
#[serde(rename_all = "camelCase")]
pub struct BalancerSpec {
    /// Whether readygate puts the pods into the pools itself.
    #[serde(default)]
    pub mode: Mode,
    /// Who may use which pools. With no matching entry a Service gets nothing from this Balancer.
    #[serde(default)]
    pub allow: Vec<Allow>,
    /// How often a pool is read while a pod waits. Default 100ms, and 1s for aws and gcp.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = poll_interval_rules()))]
    pub poll_interval: Option<String>,
    /// How many instances suffice while the others do not answer. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub min_instances: Option<u32>,
    /// HAProxy, through its Runtime API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub haproxy: Option<HaproxySpec>,
    /// AWS target groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aws: Option<AwsSpec>,
    /// Google Cloud network endpoint groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gcp: Option<GcpSpec>,
    /// Envoy, through its admin interface.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub envoy: Option<UrlsSpec>,
    /// Traefik, through its API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traefik: Option<UrlsSpec>,
    /// Any other balancer, through an adapter. Each URL has {pool} in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = adapter_rules()))]
    pub http: Option<UrlsSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Mode {
    #[default]
    Observe,
    Register,
}

/// Lets the matching namespaces use the matching pools.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Allow {
    /// Globs, with * and ?.
    #[schemars(length(min = 1), inner(length(min = 1)))]
    pub namespaces: Vec<String>,
    /// Globs, in which {namespace} stands for the Service's namespace.
    #[schemars(length(min = 1), inner(length(min = 1)))]
    pub pools: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HaproxySpec {
    /// HOST:PORT of each Runtime API. With dns+ in front, every address of the name.
    #[schemars(length(min = 1, max = 64), inner(length(max = 300)))]
    #[schemars(extend("x-kubernetes-list-type" = "set", "x-kubernetes-validations" = address_rules()))]
    pub addresses: Vec<String>,
    /// Options for `add server`. Default: check.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = server_options_rules()))]
    pub server_options: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsSpec {
    /// The target groups' region.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9-]+$"))]
    pub region: String,
    /// Replaces the Elastic Load Balancing endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^https?://[^/?#@ ]+(/[^?# ]*)?$"))]
    pub endpoint: Option<String>,
    /// A role to assume for every call.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^arn:[a-z-]+:iam::[0-9]{12}:role/.+$"))]
    pub role_arn: Option<String>,
    /// The external ID that the role asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct GcpSpec {
    /// The groups' project.
    #[schemars(length(max = 255), regex(pattern = "^[a-z0-9][a-z0-9.:-]*$"))]
    pub project: String,
    /// Replaces https://compute.googleapis.com.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^https?://[^/?#@ ]+(/[^?# ]*)?$"))]
    pub endpoint: Option<String>,
    /// None sends no credentials, for a local endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<GcpAuth>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum GcpAuth {
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UrlsSpec {
    /// One URL an instance. With dns+ in front, every address of the name.
    #[schemars(length(min = 1, max = 64), inner(length(max = 2048)))]
    #[schemars(extend("x-kubernetes-list-type" = "set", "x-kubernetes-validations" = url_rules()))]
    pub urls: Vec<String>,
    /// A Secret in readygate's namespace: token, or username and password; ca.crt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct BalancerStatus {
    /// The balancer's kind, for display.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Reachable names each failing instance and its error.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// CEL rules for the API server, each with what it says when it fails.
fn rules(rules: &[(&str, &str)]) -> Value {
    let rule = |&(rule, message)| json!({"rule": rule, "message": message});
    rules.iter().map(rule).collect()
}

fn spec_rules() -> Value {
    let spec = BalancerSpec::with_every_kind();
    let all: Vec<_> = spec.kinds().map(Kind::name).collect();
    let registering = spec.kinds().filter(|kind| kind.schema().can_register);
    let registering: Vec<_> = registering.map(Kind::name).collect();
    let has = |names: &[&str], separator| {
        let tests: Vec<_> = names
            .iter()
            .map(|name| format!("has(self.{name})"))
            .collect();
        tests.join(separator)
    };
    rules(&[
        (
            &format!("[{}].exists_one(set, set)", has(&all, ", ")),
            &format!("set exactly one of {}", in_words(&all)),
        ),
        (
            &format!("self.mode != 'Register' || {}", has(&registering, " || ")),
            &format!("only {} have a Register mode", in_words(&registering)),
        ),
        (
            "!has(self.aws) || !has(self.aws.externalId) || has(self.aws.roleArn)",
            "aws.externalId needs aws.roleArn",
        ),
    ])
}

/// `a, b and c`.
fn in_words(names: &[&str]) -> String {
    match names {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => names.concat(),
    }
}

fn poll_interval_rules() -> Value {
    rules(&[(
        "self != '' && self.matches('^([0-9]{1,2}h)?([0-9]{1,4}m)?([0-9]{1,5}([.][0-9]{1,3})?s|[0-9]{1,5}ms)?$') \
         && duration(self) >= duration('10ms') && duration(self) <= duration('24h')",
        "must be a duration from 10ms to 24h, such as 100ms, 2s or 1m30s",
    )])
}

fn address_rules() -> Value {
    rules(&[(
        r"self.all(a, a.matches(r'^(dns\+)?([\w.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}$'))",
        "each must be HOST:PORT or dns+NAME:PORT, with an IPv6 address in brackets",
    )])
}

fn server_options_rules() -> Value {
    rules(&[(
        r"!self.matches(r'[^ -~]|[;<\\]')",
        r"must be one line of ASCII, without ; \ or <",
    )])
}

fn url_rules() -> Value {
    rules(&[
        (
            r"self.all(u, u.matches(r'^(dns\+)?https?://[^/?#\s][^#\s]*$'))",
            "each must be an http:// or https:// URL with no #fragment; dns+ may stand in front",
        ),
        (
            "self.all(u, !u.matches('^[^/]*//[^/?]*@'))",
            "credentials belong in a Secret that secretRef names, not in a URL",
        ),
    ])
}

fn adapter_rules() -> Value {
    rules(&[(
        "self.urls.all(u, u.matches('^[^/]*//[^/?{]+[/?].*[{]pool[}]'))",
        "each URL must have {pool} in its path or query, and not in its host",
    )])
}

/// The one kind that a spec sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind<'a> {
    Haproxy(&'a HaproxySpec),
    Aws(&'a AwsSpec),
    Gcp(&'a GcpSpec),
    Envoy(&'a UrlsSpec),
    Traefik(&'a UrlsSpec),
    Http(&'a UrlsSpec),
}

/// What the resource's schema says of a kind.
struct KindSchema {
    field: &'static str,
    can_register: bool,
    is_cloud: bool,
}

impl BalancerSpec {
    /// The kind, unless none or several are set.
    pub fn kind(&self) -> Option<Kind<'_>> {
        let mut set = self.kinds();
        set.next().filter(|_| set.next().is_none())
    }

    fn kinds(&self) -> impl Iterator<Item = Kind<'_>> {
        // No `..` here or in `with_every_kind`, so that the compiler asks for a new field.
        let Self {
            mode: _,
            allow: _,
            poll_interval: _,
            min_instances: _,
            haproxy,
            aws,
            gcp,
            envoy,
            traefik,
            http,
        } = self;
        let kinds = [
            haproxy.as_ref().map(Kind::Haproxy),
            aws.as_ref().map(Kind::Aws),
            gcp.as_ref().map(Kind::Gcp),
            envoy.as_ref().map(Kind::Envoy),
            traefik.as_ref().map(Kind::Traefik),
            http.as_ref().map(Kind::Http),
        ];
        kinds.into_iter().flatten()
    }

    /// Not a valid spec: the validation rules are generated from it.
    fn with_every_kind() -> Self {
        Self {
            mode: Mode::default(),
            allow: Vec::new(),
            poll_interval: None,
            min_instances: None,
            haproxy: Some(Default::default()),
            aws: Some(Default::default()),
            gcp: Some(Default::default()),
            envoy: Some(Default::default()),
            traefik: Some(Default::default()),
            http: Some(Default::default()),
        }
    }
}

impl Kind<'_> {
    /// The kind's field name.
    pub fn name(self) -> &'static str {
        self.schema().field
    }

    /// Whether the API is a cloud's: slow to change, and rate limited.
    pub fn is_cloud(self) -> bool {
        self.schema().is_cloud
    }

    #[rustfmt::skip]
    fn schema(self) -> KindSchema {
        match self {
            Self::Haproxy(_) => KindSchema { field: "haproxy", can_register: true, is_cloud: false },
            Self::Aws(_) => KindSchema { field: "aws", can_register: true, is_cloud: true },
            Self::Gcp(_) => KindSchema { field: "gcp", can_register: false, is_cloud: true },
            Self::Envoy(_) => KindSchema { field: "envoy", can_register: false, is_cloud: false },
            Self::Traefik(_) => KindSchema { field: "traefik", can_register: false, is_cloud: false },
            Self::Http(_) => KindSchema { field: "http", can_register: false, is_cloud: false },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::layers::sources;

    #[test]
    fn a_kind_is_named_in_four_files_at_most() {
        let mut files = sources("src");
        files.remove("fixtures");
        for kind in BalancerSpec::with_every_kind().kinds() {
            let field = kind.name();
            let variant = field[..1].to_uppercase() + &field[1..];
            let mentions = [
                format!("Kind::{variant}"),
                format!("{variant}Spec"),
                format!("spec.{field}"),
                format!("super::{field}::"),
                format!("balancer::{field}::"),
                format!("== \"{field}\""),
            ];
            let others: Vec<_> = (files.iter())
                .filter(|(name, _)| !name.starts_with(&format!("balancer::{field}")))
                .filter(|(_, code)| mentions.iter().any(|mention| code.contains(mention)))
                .map(|(name, _)| name)
                .collect();
            assert_eq!(
                others,
                ["api::balancer", "balancer", "model::pool::kind"],
                "{field}"
            );
        }
    }
}
