//! What a group's ReadinessGroup should say.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::Tally;
use crate::app::api::group::{ReadinessGroup, ReadinessGroupSpec, ReadinessGroupStatus};
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;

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
