//! Calls about kinds that have no slim type: the install's own objects, and whatever `uninstall` meets.

use std::time::Duration;

use futures::stream::BoxStream;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GetParams, ListParams, ObjectList, ObjectMeta,
};
use kube::core::PartialObjectMeta;
use kube::discovery::Discovery;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Api, Error, api_resource, at, post};
use crate::app::cluster::client;
use crate::app::model::key::Key;
use crate::app::wire::Resource;

/// Discovery makes a call for each API group.
const DISCOVERY_DEADLINE: Duration = Duration::from_secs(15);

/// Where one of Kubernetes' own kinds is served.
pub(crate) const fn resource_of<K: k8s_openapi::Resource>() -> Resource {
    Resource::new(K::GROUP, K::VERSION, K::KIND, K::URL_PATH_SEGMENT)
}

impl Api {
    /// A live read of every field.
    pub(crate) async fn get_whole<K>(&self, key: &Key) -> Result<Option<K>, Error>
    where
        K: k8s_openapi::Resource + DeserializeOwned,
    {
        let request = at(&api_resource(resource_of::<K>()), &key.namespace);
        let reply = self
            .find(request.get(&key.name, &GetParams::default())?)
            .await?;
        Ok(reply.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    pub(crate) async fn get_metadata(
        &self,
        resource: &ApiResource,
        key: &Key,
    ) -> Result<Option<ObjectMeta>, Error> {
        let request =
            at(resource, &key.namespace).get_metadata(&key.name, &GetParams::default())?;
        let Some(json) = self.find(request).await? else {
            return Ok(None);
        };
        Ok(Some(
            serde_json::from_str::<PartialObjectMeta>(&json)?.metadata,
        ))
    }

    pub(crate) async fn list_metadata(
        &self,
        resource: &ApiResource,
        namespace: &str,
        labels: Option<&str>,
    ) -> Result<Vec<ObjectMeta>, Error> {
        let params = ListParams {
            label_selector: labels.map(Into::into),
            ..ListParams::default()
        };
        let reply = self
            .send(at(resource, namespace).list_metadata(&params)?)
            .await?;
        let list: ObjectList<PartialObjectMeta> = serde_json::from_str(&reply)?;
        Ok(list.into_iter().map(|item| item.metadata).collect())
    }

    /// Starts a deletion. An object that is gone already is no error.
    pub(crate) async fn delete_with(
        &self,
        resource: &ApiResource,
        key: &Key,
        params: &DeleteParams,
    ) -> Result<(), Error> {
        match self
            .write(at(resource, &key.namespace).delete(&key.name, params)?)
            .await
        {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Posts a question, such as an access review, and returns it with its answer. Nothing is stored.
    pub(crate) async fn ask<K>(&self, question: &K) -> Result<K, Error>
    where
        K: k8s_openapi::Resource + Serialize + DeserializeOwned,
    {
        let request = at(&api_resource(resource_of::<K>()), "");
        let reply = self
            .send(request.create(&post(), serde_json::to_vec(question)?)?)
            .await?;
        Ok(serde_json::from_str(&reply)?)
    }

    /// Every kind that the cluster serves.
    pub(crate) async fn discover(&self) -> Result<Discovery, Error> {
        let discovery = Discovery::new(self.client.clone()).run();
        let reply = tokio::time::timeout(DISCOVERY_DEADLINE, discovery).await;
        Ok(reply.map_err(|_| Error::Timeout)??)
    }

    /// See [`client::changes`].
    pub(crate) fn changes(
        &self,
        resource: Resource,
        key: &Key,
    ) -> BoxStream<'static, Option<String>> {
        let (client, resource) = (self.client.clone(), api_resource(resource));
        let objects = match &*key.namespace {
            "" => kube::Api::<DynamicObject>::all_with(client, &resource),
            namespace => kube::Api::namespaced_with(client, namespace, &resource),
        };
        client::changes(objects, &key.name)
    }
}
