//! `Balancer`: a load balancer that readygate may call, and who may use which of its pools.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A load balancer that readygate may call. Exactly one kind is set.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "readygate.io", version = "v1alpha1", kind = "Balancer")]
#[kube(status = "BalancerStatus")]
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
    pub poll_interval: Option<String>,
    /// How many instances suffice while the others do not answer. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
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
    pub namespaces: Vec<String>,
    /// Globs, in which {namespace} stands for the Service's namespace.
    pub pools: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HaproxySpec {
    /// HOST:PORT of each Runtime API. With dns+ in front, every address of the name.
    pub addresses: Vec<String>,
    /// Options for `add server`. Default: check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_options: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsSpec {
    /// The target groups' region.
    pub region: String,
    /// Replaces the Elastic Load Balancing endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// A role to assume for every call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role_arn: Option<String>,
    /// The external ID that the role asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct GcpSpec {
    /// The groups' project.
    pub project: String,
    /// Replaces https://compute.googleapis.com.
    #[serde(skip_serializing_if = "Option::is_none")]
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
    pub urls: Vec<String>,
    /// A Secret in readygate's namespace: token, or username and password; ca.crt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct BalancerStatus {
    /// The balancer's kind, for display.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Reachable names each failing instance and its error.
    #[serde(default)]
    pub conditions: Vec<Condition>,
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

impl BalancerSpec {
    /// The kind, unless none or several are set.
    pub fn kind(&self) -> Option<Kind<'_>> {
        let kinds = [
            self.haproxy.as_ref().map(Kind::Haproxy),
            self.aws.as_ref().map(Kind::Aws),
            self.gcp.as_ref().map(Kind::Gcp),
            self.envoy.as_ref().map(Kind::Envoy),
            self.traefik.as_ref().map(Kind::Traefik),
            self.http.as_ref().map(Kind::Http),
        ];
        let mut set = kinds.into_iter().flatten();
        set.next().filter(|_| set.next().is_none())
    }
}

impl Kind<'_> {
    /// The kind's field name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Haproxy(_) => "haproxy",
            Self::Aws(_) => "aws",
            Self::Gcp(_) => "gcp",
            Self::Envoy(_) => "envoy",
            Self::Traefik(_) => "traefik",
            Self::Http(_) => "http",
        }
    }

    /// Whether the API is a cloud's: slow to change, and rate limited.
    pub fn is_cloud(self) -> bool {
        matches!(self, Self::Aws(_) | Self::Gcp(_))
    }
}
