//! The connection to the API server.

use std::fmt::Debug;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, future};
use kube::runtime::watcher;
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::de::DeserializeOwned;

/// A client that tries each call once.
///
/// kube would retry for minutes, so that a write could land long after its reason, or the Lease,
/// had gone. Callers retry instead, and each bounds its own calls.
pub fn build(mut config: Config) -> kube::Result<Client> {
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    Client::try_from(config)
}

/// The resourceVersion of one object whenever it may have changed; `None` for one that may be gone.
///
/// It is a reason to read the object, not a copy of it. It never ends.
pub fn changes<K>(api: Api<K>, name: &str) -> BoxStream<'static, Option<String>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let only = watcher::Config::default().fields(&format!("metadata.name={name}"));
    watcher(api, only)
        .then(|event| async move {
            match event {
                Ok(watcher::Event::Apply(object)) => Some(object.resource_version()),
                Ok(watcher::Event::Delete(_) | watcher::Event::InitDone) => Some(None),
                Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => None,
                Err(error) => {
                    tracing::debug!(%error, "a watch failed");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    None
                }
            }
        })
        .filter_map(future::ready)
        .boxed()
}
