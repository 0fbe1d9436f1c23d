//! Reads and writes registration records, which are ConfigMaps in readygate's namespace.

use std::sync::Arc;

use super::api::{Api, Error};
use crate::app::model::key::Key;
use crate::app::model::pool::contents::{Contents, Found};
use crate::app::model::pool::record::PoolId;
use crate::app::wire::Wire;
use crate::app::wire::record::encode;

/// Every record, in whatever state.
pub(crate) async fn find_all(api: &Api, home: &str) -> Result<Vec<Found>, Error> {
    Ok(api
        .list::<Found>(home)
        .await?
        .into_iter()
        .flatten()
        .map(Arc::unwrap_or_clone)
        .collect())
}

pub(crate) async fn find(api: &Api, home: &str, id: &PoolId) -> Result<Option<Found>, Error> {
    Ok(api
        .get::<Found>(&Key::new(home, id.record_name()))
        .await?
        .flatten()
        .map(Arc::unwrap_or_clone))
}

/// Replaces `version` of a pool's record, and returns the new one. An empty record is deleted.
pub(crate) async fn store(
    api: &Api,
    home: &str,
    id: &PoolId,
    contents: &Contents,
    version: Option<u64>,
) -> Result<Option<u64>, Error> {
    let (resource, key) = (Found::RESOURCE, Key::new(home, id.record_name()));
    let stored = match (contents.is_empty(), version) {
        (true, None) => return Ok(None),
        (true, Some(version)) => return api.delete(resource, &key, version).await.map(|()| None),
        (false, None) => {
            api.create(resource, home, &encode(id, contents, None)?)
                .await?
        }
        (false, Some(_)) => {
            api.replace(resource, &key, &encode(id, contents, version)?)
                .await?
        }
    };
    Ok(Some(stored.version))
}
