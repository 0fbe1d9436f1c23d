//! Writes ReadinessGroups.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::api::{Api, Error};
use super::events::{Event, Recorder};
use crate::api::group::{ReadinessGroup, ReadinessGroupSpec, ReadinessGroupStatus};
use crate::model::group::Tally;
use crate::model::key::Key;
use crate::model::pod::Pod;
use crate::wire::Wire;

/// The pods among an object's owners.
pub fn owners(group: &ReadinessGroup) -> impl Iterator<Item = &OwnerReference> {
    group
        .metadata
        .owner_references
        .iter()
        .flatten()
        .filter(|owner| owner.kind == "Pod")
}

/// `stored` as it should be: owned by exactly its members, by UID, and by whatever else than pods owned it.
pub fn wanted<'a>(
    key: &Key,
    stored: Option<&ReadinessGroup>,
    tally: &Tally,
    members: impl Iterator<Item = &'a Pod>,
) -> ReadinessGroup {
    let mut group = ReadinessGroup::new(
        &key.name,
        ReadinessGroupSpec {
            group: tally.group.to_string(),
            size: tally.size,
        },
    );
    if let Some(stored) = stored {
        group.metadata = stored.metadata.clone();
    }
    let references = group.metadata.owner_references.get_or_insert_default();
    references.retain(|owner| owner.kind != "Pod");
    references.extend(members.map(|pod| OwnerReference {
        api_version: "v1".into(),
        kind: "Pod".into(),
        name: pod.key.name.to_string(),
        uid: pod.uid.to_string(),
        ..OwnerReference::default()
    }));
    group.status = Some(ReadinessGroupStatus {
        ready: tally.ready,
        message: tally.message.clone(),
        succeeded: tally.succeeded.clone(),
    });
    group
}

pub fn differs_in_body(stored: &ReadinessGroup, wanted: &ReadinessGroup) -> bool {
    stored.spec != wanted.spec || !owners(stored).eq(owners(wanted))
}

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
