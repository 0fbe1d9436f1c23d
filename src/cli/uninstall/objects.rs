//! Objects of any kind: deleting them, and finding out whose they are.

use std::fmt;

use anyhow::Context;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{ApiResource, DeleteParams, GroupVersionKind};
use kube::discovery::{Scope, verbs};
use serde_json::Value;

use crate::app::cli::live::cause;
use crate::app::cluster::api::{Api, api_resource};
use crate::app::install::NAME;
use crate::app::model::key::Key;
use crate::app::wire::Resource;

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    resource: ApiResource,
    pub key: Key,
}

impl Object {
    pub fn new(api_version: &str, kind: &str, key: Key) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Self { resource, key }
    }

    pub fn of_resource(resource: Resource, key: Key) -> Self {
        let resource = api_resource(resource);
        Self { resource, key }
    }

    pub fn of_manifest(manifest: &Value) -> Self {
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str);
        let [api_version, kind, namespace, name] = [
            "/apiVersion",
            "/kind",
            "/metadata/namespace",
            "/metadata/name",
        ]
        .map(|pointer| text(pointer).unwrap_or_default());
        Self::new(api_version, kind, Key::new(namespace, name))
    }

    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    /// `None` once it is gone.
    pub async fn metadata(&self, api: &Api) -> anyhow::Result<Option<ObjectMeta>> {
        let found = api
            .get_metadata(&self.resource, &self.key)
            .await
            .map_err(cause);
        found.with_context(|| format!("cannot read {self}"))
    }

    /// Starts the deletion. One that is gone already is no error.
    pub async fn delete(&self, api: &Api) -> anyhow::Result<()> {
        // These then last as long as their pods or slices, so a later run still waits for those.
        let params = match self.kind() {
            "Deployment" | "Service" => DeleteParams::foreground(),
            _ => DeleteParams::background(),
        };
        let result = api
            .delete_with(&self.resource, &self.key, &params)
            .await
            .map_err(cause);
        result.with_context(|| format!("cannot delete {self}"))
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.key)
    }
}

pub fn has_our_label(metadata: &ObjectMeta) -> bool {
    let labels = metadata.labels.as_ref();
    labels.and_then(|labels| labels.get("app.kubernetes.io/name").map(String::as_str)) == Some(NAME)
}

/// What deleting the namespace would take from somebody else, of every kind that the cluster has.
pub async fn strangers(api: &Api, namespace: &str, ours: &[Object]) -> anyhow::Result<Vec<Object>> {
    let discovery = api.discover().await.map_err(cause)?;
    let mut found = Vec::new();
    for (resource, abilities) in discovery
        .groups()
        .flat_map(|group| group.resources_by_stability())
    {
        let is_stored = [verbs::LIST, verbs::DELETE].map(|verb| abilities.supports_operation(verb));
        if abilities.scope != Scope::Namespaced
            || is_stored != [true; 2]
            || resource.kind == "Event"
        {
            continue;
        }
        for metadata in api
            .list_metadata(&resource, namespace, None)
            .await
            .map_err(cause)?
        {
            let object = Object {
                resource: resource.clone(),
                key: Key::new(namespace, metadata.name.as_deref().unwrap_or_default()),
            };
            if !ours.contains(&object) && !is_made_by_kubernetes(&object, &metadata) {
                found.push(object);
            }
        }
    }
    found.sort_by_key(Object::to_string);
    Ok(found)
}

/// What every namespace gets, and what Kubernetes derives from the Deployment and the Service.
fn is_made_by_kubernetes(object: &Object, metadata: &ObjectMeta) -> bool {
    match (object.kind(), &*object.key.name) {
        ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt") | ("Endpoints", NAME) => {
            true
        }
        _ => has_our_label(metadata) && metadata.owner_references.is_some(),
    }
}
