//! What the commands read from a cluster, once, into the controller's own index.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use serde_json::{Value, json};

use super::kubeconfig::Cluster;
use crate::app::cluster::api::{Api, Error, api_resource};
use crate::app::index::{Change, Index};
use crate::app::install::NAME;
use crate::app::model::drain::hook::Source;
use crate::app::model::key::{Key, Name};
use crate::app::model::names::INJECT;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::service::{Namespace, Service};
use crate::app::model::settings::catalog::{Catalog, Cloud};
use crate::app::model::settings::plan::Missing;
use crate::app::wire::{AutoModeBinding, NetworkEndpointGroup, Resource, TargetGroupBinding, Wire};

/// kubectl's `-n` and `-A`.
#[derive(Debug, clap::Args)]
pub struct Scope {
    /// The namespace [default: the context's]
    #[arg(short, long, value_parser = super::namespace_name)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
}

impl Scope {
    /// The API server, and the namespace or `None` for all.
    pub async fn open(&self, cluster: &Cluster) -> anyhow::Result<(Api, Option<String>)> {
        let client = cluster.client().await?;
        let name = (self.namespace.as_deref()).unwrap_or(client.default_namespace());
        let namespace = (!self.all_namespaces).then(|| name.into());
        Ok((Api::new(client, None), namespace))
    }
}

/// What went wrong, once: kube's errors repeat their causes, and print a refusal as a Rust value.
pub fn cause(error: impl Into<Error>) -> anyhow::Error {
    match error.into() {
        Error::Call(kube::Error::Api(status)) => anyhow!("{}", status.message.trim()),
        Error::Call(kube::Error::Service(error)) => {
            let chain = std::iter::successors(Some(&*error as &dyn std::error::Error), |error| {
                error.source()
            });
            let root = chain.last().map(ToString::to_string).unwrap_or_default();
            anyhow!("cannot reach the API server: {root}")
        }
        error => anyhow!("{error}"),
    }
}

pub fn is_forbidden(error: &Error) -> bool {
    matches!(error, Error::Call(kube::Error::Api(status)) if status.code == 403)
}

/// A kind whose definition is not installed has no objects.
pub async fn list<W: Wire>(api: &Api, namespace: Option<&str>) -> anyhow::Result<Vec<W::Slim>> {
    match api.list::<W>(namespace.unwrap_or_default()).await {
        Err(error) if error.is_not_found() && W::RESOURCE.group == "readygate.io" => Ok(Vec::new()),
        result => result
            .map_err(cause)
            .with_context(|| format!("cannot list {}", W::RESOURCE.plural)),
    }
}

/// As [`list`], but `None` for a user who may not.
pub async fn list_if_allowed<W: Wire>(
    api: &Api,
    namespace: Option<&str>,
) -> anyhow::Result<Option<Vec<W::Slim>>> {
    if_allowed(
        W::RESOURCE,
        api.list::<W>(namespace.unwrap_or_default()).await,
    )
}

/// As [`list_if_allowed`], for a kind that the model does not have: what `pick` keeps of each object.
pub async fn pick_if_allowed<T>(
    api: &Api,
    kind: Resource,
    namespace: Option<&str>,
    pick: impl Fn(Value) -> Option<T>,
) -> anyhow::Result<Option<Vec<T>>> {
    let decode = |json: &str| serde_json::from_str(json).map(&pick);
    let (namespace, labels) = (namespace.unwrap_or_default(), kind.labels.map(Into::into));
    let found = if_allowed(kind, api.list_with(kind, namespace, labels, decode).await)?;
    Ok(found.map(|found| found.into_iter().flatten().collect()))
}

fn if_allowed<T>(kind: Resource, list: Result<Vec<T>, Error>) -> anyhow::Result<Option<Vec<T>>> {
    match list {
        Ok(objects) => Ok(Some(objects)),
        Err(error) if error.is_not_found() => Ok(Some(Vec::new())),
        Err(error) if is_forbidden(&error) => Ok(None),
        Err(error) => Err(cause(error).context(format!("cannot list {}", kind.plural))),
    }
}

/// Of a list that may be absent.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Of a string that may be absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The named Namespace, or all of them. A name that is wrong is an error, not an empty report.
pub async fn namespaces(api: &Api, name: Option<&str>) -> anyhow::Result<Vec<Namespace>> {
    let Some(name) = name else {
        return list::<Namespace>(api, None).await;
    };
    let found = api.get::<Namespace>(&Key::new("", name)).await;
    let found = found
        .map_err(cause)
        .with_context(|| format!("cannot read namespace {name}"))?;
    Ok(vec![found.with_context(|| {
        format!("there is no namespace {name}")
    })?])
}

/// Of the named Namespace, or of all, those that have `inject=required`.
pub async fn required_namespaces(api: &Api, name: Option<&str>) -> anyhow::Result<Vec<Name>> {
    let resource = api_resource(Namespace::RESOURCE);
    let found = match name {
        None => api.list_metadata(&resource, "", Some(INJECT)).await,
        Some(name) => api
            .get_metadata(&resource, &Key::new("", name))
            .await
            .map(Vec::from_iter),
    };
    let found = found.map_err(cause).context("cannot read the namespaces")?;
    let required = found.into_iter().filter_map(|metadata| {
        (metadata.labels?.get(INJECT)? == "required").then_some(metadata.name?.into())
    });
    Ok(required.collect())
}

/// An index with its catalog filled, and what may seem to be missing only because the user may not read it.
pub async fn catalog(
    api: &Api,
    home: &str,
    namespace: Option<&str>,
) -> anyhow::Result<(Index, Vec<Missing>)> {
    let (spaces, services, balancers, aws, auto_mode, gcp) = tokio::try_join!(
        namespaces(api, namespace),
        list::<Service>(api, namespace),
        list_if_allowed::<Balancer>(api, None),
        list_if_allowed::<TargetGroupBinding>(api, namespace),
        list_if_allowed::<AutoModeBinding>(api, namespace),
        list_if_allowed::<NetworkEndpointGroup>(api, namespace),
    )?;
    let mut unread = Vec::new();
    unread.extend(balancers.is_none().then_some(Missing::Balancer));
    unread.extend(
        (aws.is_none() || auto_mode.is_none() || gcp.is_none()).then_some(Missing::DiscoveredPool),
    );

    let mut index = Index::new(Catalog::new(home));
    index.catalog.set_hook_source(Source::placeholder());
    for new in spaces.into_iter().map(Arc::new) {
        index.apply(Change::Namespace(new.key.clone(), Some(new)));
    }
    for new in services.into_iter().map(Arc::new) {
        index.apply(Change::Service(new.key.clone(), Some(new)));
    }
    for new in balancers.into_iter().flatten().map(Arc::new) {
        index.apply(Change::Balancer(new.key.clone(), Some(new)));
    }
    for (cloud, bindings) in [
        (Cloud::Aws, aws),
        (Cloud::Aws, auto_mode),
        (Cloud::Gcp, gcp),
    ] {
        for new in bindings.into_iter().flatten().map(Arc::new) {
            index.apply(Change::Binding(cloud, new.key.clone(), Some(new)));
        }
    }
    Ok((index, unread))
}

/// Whether the user has a right over pods in a namespace, or in all.
pub async fn may(
    api: &Api,
    verb: &str,
    subresource: &str,
    namespace: Option<&str>,
) -> anyhow::Result<bool> {
    let wish = json!({"verb": verb, "resource": "pods", "subresource": subresource, "namespace": namespace});
    let review: SelfSubjectAccessReview =
        serde_json::from_value(json!({"spec": {"resourceAttributes": wish}}))?;
    let answer = api.ask(&review).await.map_err(cause)?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

pub async fn webhook(api: &Api) -> anyhow::Result<Option<MutatingWebhookConfiguration>> {
    let webhook = api.get_whole(&Key::new("", NAME)).await;
    webhook
        .map_err(cause)
        .context("cannot read the webhook configuration")
}

pub async fn lease(api: &Api, home: &str) -> anyhow::Result<Option<Lease>> {
    let lease = api.get_whole(&Key::new(home, NAME)).await;
    lease.map_err(cause).context("cannot read the Lease")
}

/// The namespace that readygate is installed in, if it is.
pub async fn home(api: &Api) -> anyhow::Result<Option<String>> {
    let binding = api
        .get_whole::<ClusterRoleBinding>(&Key::new("", NAME))
        .await;
    let binding = binding
        .map_err(cause)
        .context("cannot look for the install")?;
    let mut subjects = binding
        .and_then(|binding| binding.subjects)
        .into_iter()
        .flatten();
    if let Some(account) =
        subjects.find(|subject| subject.kind == "ServiceAccount" && subject.name == NAME)
    {
        return Ok(account.namespace);
    }
    let hooks = webhook(api).await?.and_then(|found| found.webhooks);
    let mut hooks = hooks.into_iter().flatten();
    Ok(hooks.find_map(|hook| Some(hook.client_config.service?.namespace)))
}
