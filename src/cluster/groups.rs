//! Writes ReadinessGroups.

use super::api::{Api, Error};
use super::events::{Event, Recorder};
use crate::app::api::group::ReadinessGroup;
use crate::app::model::group::object::{differs_in_body, owners};
use crate::app::model::key::Key;
use crate::app::wire::Wire;

/// Returns the version written.
pub async fn write(
    api: &Api,
    events: &Recorder,
    key: &Key,
    stored: Option<&ReadinessGroup>,
    mut wanted: ReadinessGroup,
) -> Result<u64, Error> {
    let resource = ReadinessGroup::RESOURCE;
    let written = match stored {
        None => Some(api.create(resource, &key.namespace, &wanted).await?),
        Some(stored) if differs_in_body(stored, &wanted) => {
            Some(api.replace(resource, key, &wanted).await?)
        }
        Some(_) => None,
    };
    if let Some(written) = written {
        let before: std::collections::HashSet<&str> = stored
            .into_iter()
            .flat_map(owners)
            .map(|owner| &*owner.uid)
            .collect();
        let added: Vec<&str> = owners(&wanted)
            .filter(|owner| !before.contains(&*owner.uid))
            .map(|owner| &*owner.name)
            .collect();
        if !added.is_empty() {
            let note = format!(
                "added {} owner reference(s): {}",
                added.len(),
                added.join(", ")
            );
            events.record(Event {
                warning: false,
                ..Event::warning::<ReadinessGroup>(key, written.uid, "OwnerReferencesAdded", note)
            });
        }
        wanted.metadata.resource_version = Some(written.version.to_string());
    }
    if stored.is_some_and(|stored| stored.status == wanted.status) {
        return Ok(wanted.version());
    }
    Ok(api.replace_status(resource, key, &wanted).await?.version)
}
