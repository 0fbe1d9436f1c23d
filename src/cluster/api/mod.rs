//! Every call to the API server, each with a deadline, and each write behind the fence.

mod dry_run;
mod page;
mod stream;
mod whole;

use std::time::Duration;

use http::HeaderValue;
use http::header::ACCEPT;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GetParams, GroupVersionKind, Patch, PatchParams,
    PostParams,
};
use kube::core::Request;
use kube::{Client, Resource as _};
use serde::Serialize;

pub(crate) use self::stream::Query;
pub(crate) use self::whole::resource_of;
use crate::app::fence::{Fence, NotLeader};
use crate::app::model::key::Key;
use crate::app::wire::json::Object;
use crate::app::wire::{Resource, Wire};

const DEADLINE: Duration = Duration::from_secs(5);
const PAGE_SIZE: u32 = 250;
/// Otherwise each write to a large pod would bring the whole of it back.
const ONLY_METADATA: HeaderValue = HeaderValue::from_static(
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    #[error("the API server gave no answer within {DEADLINE:?}")]
    Timeout,
    #[error(transparent)]
    Call(#[from] kube::Error),
    #[error(transparent)]
    Request(#[from] kube::core::request::Error),
    #[error("unreadable object: {0}")]
    Json(#[from] serde_json::Error),
    #[error("a live read does not bear out the cache")]
    Unconfirmed,
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Call(kube::Error::Api(status)) if status.code == 404)
    }

    /// Somebody else wrote the object first.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Call(kube::Error::Api(status)) if status.code == 409)
    }

    /// The object changed, vanished or was replaced by a namesake since it was read.
    pub fn is_stale(&self) -> bool {
        match self {
            Self::Call(kube::Error::Api(status)) => {
                matches!(status.code, 404 | 409)
                    || (status.code == 422 && status.message.contains("metadata.uid"))
            }
            _ => matches!(self, Self::Unconfirmed),
        }
    }
}

/// An object as the API server has just stored it.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub uid: String,
    pub version: u64,
}

#[derive(Clone)]
pub struct Api {
    client: Client,
    fence: Option<Fence>,
}

pub fn api_resource(resource: Resource) -> ApiResource {
    let kind = GroupVersionKind::gvk(resource.group, resource.version, resource.kind);
    ApiResource::from_gvk_with_plural(&kind, resource.plural)
}

fn at(resource: &ApiResource, namespace: &str) -> Request {
    let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
    Request::new(DynamicObject::url_path(resource, namespace))
}

impl Api {
    /// Without a fence it writes unconditionally, as a command does.
    pub fn new(client: Client, fence: Option<Fence>) -> Self {
        Self { client, fence }
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<String, Error> {
        let reply = tokio::time::timeout(DEADLINE, self.client.request_text(request)).await;
        Ok(reply.map_err(|_| Error::Timeout)??)
    }

    /// As `send`, but an object that does not exist is no error.
    async fn find(&self, request: http::Request<Vec<u8>>) -> Result<Option<String>, Error> {
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => reply.map(Some),
        }
    }

    async fn write(&self, mut request: http::Request<Vec<u8>>) -> Result<Stored, Error> {
        self.fence.as_ref().map_or(Ok(()), Fence::check)?;
        request.headers_mut().insert(ACCEPT, ONLY_METADATA);
        let reply = self.send(request).await?;
        let metadata = serde_json::from_str::<Object>(&reply)?.metadata;
        Ok(Stored {
            uid: metadata.uid.to_string(),
            version: metadata.version(),
        })
    }

    /// A live read.
    pub async fn get<W: Wire>(&self, key: &Key) -> Result<Option<W::Slim>, Error> {
        let request = at(&api_resource(W::RESOURCE), &key.namespace);
        let reply = self
            .find(request.get(&key.name, &GetParams::default())?)
            .await?;
        Ok(reply.map(|json| W::decode(&json)).transpose()?)
    }

    /// A live list of one namespace, or with `""` of all.
    pub async fn list<W: Wire>(&self, namespace: &str) -> Result<Vec<W::Slim>, Error> {
        let labels = W::RESOURCE.labels.map(Into::into);
        self.list_with(W::RESOURCE, namespace, labels, W::decode)
            .await
    }

    /// As [`list`](Self::list), of the objects that match `labels`, each as `decode` reads it.
    pub(crate) async fn list_with<T>(
        &self,
        resource: Resource,
        namespace: &str,
        labels: Option<String>,
        decode: impl Fn(&str) -> serde_json::Result<T>,
    ) -> Result<Vec<T>, Error> {
        let query = Query {
            resource: api_resource(resource),
            namespace: namespace.to_owned(),
            labels,
            page_size: PAGE_SIZE,
            patience: DEADLINE,
        };
        let mut list = match self.open_list(&query).await {
            Err(error) if error.is_not_found() && resource.optional => return Ok(Vec::new()),
            list => list?,
        };
        let mut objects = Vec::new();
        while let Some(json) = list.next().await? {
            objects.push(decode(json)?);
        }
        Ok(objects)
    }

    pub async fn create(
        &self,
        resource: Resource,
        namespace: &str,
        object: &impl Serialize,
    ) -> Result<Stored, Error> {
        self.write(
            at(&api_resource(resource), namespace).create(&post(), serde_json::to_vec(object)?)?,
        )
        .await
    }

    pub async fn replace(
        &self,
        resource: Resource,
        key: &Key,
        object: &impl Serialize,
    ) -> Result<Stored, Error> {
        self.write(at(&api_resource(resource), &key.namespace).replace(
            &key.name,
            &post(),
            serde_json::to_vec(object)?,
        )?)
        .await
    }

    pub async fn replace_status(
        &self,
        resource: Resource,
        key: &Key,
        object: &impl Serialize,
    ) -> Result<Stored, Error> {
        self.write(
            at(&api_resource(resource), &key.namespace).replace_subresource(
                "status",
                &key.name,
                &post(),
                serde_json::to_vec(object)?,
            )?,
        )
        .await
    }

    pub async fn patch(
        &self,
        resource: Resource,
        key: &Key,
        patch: &Patch<serde_json::Value>,
    ) -> Result<Stored, Error> {
        self.write(at(&api_resource(resource), &key.namespace).patch(
            &key.name,
            &patching(),
            patch,
        )?)
        .await
    }

    pub async fn patch_status(
        &self,
        resource: Resource,
        key: &Key,
        patch: &Patch<serde_json::Value>,
    ) -> Result<Stored, Error> {
        self.write(
            at(&api_resource(resource), &key.namespace).patch_subresource(
                "status",
                &key.name,
                &patching(),
                patch,
            )?,
        )
        .await
    }

    /// Deletes exactly that version of an object. One that is gone already is no error.
    pub async fn delete(&self, resource: Resource, key: &Key, version: u64) -> Result<(), Error> {
        let preconditions = kube::api::Preconditions {
            resource_version: Some(version.to_string()),
            uid: None,
        };
        let params = DeleteParams::default().preconditions(preconditions);
        self.delete_with(&api_resource(resource), key, &params)
            .await
    }
}

fn post() -> PostParams {
    PostParams {
        field_manager: Some("readygate".into()),
        ..PostParams::default()
    }
}

fn patching() -> PatchParams {
    PatchParams {
        field_manager: Some("readygate".into()),
        ..PatchParams::default()
    }
}
