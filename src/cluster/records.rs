//! Reads and writes registration records, which are ConfigMaps in readygate's namespace.

use std::sync::Arc;

use super::api::{Api, Error};
use crate::app::model::key::Key;
use crate::app::model::pool::contents::{Contents, Found};
pub use crate::app::model::pool::record::StoredRecord;
use crate::app::model::pool::record::{PoolId, Record};
use crate::app::wire::Wire;
pub use crate::app::wire::record::LABEL;
use crate::app::wire::record::encode;

/// Every record that is labelled and whole. The others are logged.
pub async fn load(api: &Api, home: &str) -> Result<Vec<StoredRecord>, Error> {
    let mut records = Vec::new();
    for record in api.list::<StoredRecord>(home).await? {
        match record {
            Ok(record) => records.push(record),
            Err(error) => tracing::error!(error, "cannot read a registration record"),
        }
    }
    Ok(records)
}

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
pub async fn save(
    api: &Api,
    home: &str,
    id: &PoolId,
    record: &Record,
    version: Option<u64>,
) -> Result<Option<u64>, Error> {
    store(api, home, id, &record.clone().into(), version).await
}

/// As [`save`], with the registrations given.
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
