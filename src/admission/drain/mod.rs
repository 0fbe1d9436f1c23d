//! The drain that a new pod gets: the hook if its Services ask for it and it can take it, else the sleep.

pub(super) mod grace;
pub(super) mod hook;
mod sleep;

use serde_json::Value;

use super::changes::Changes;
use super::pod::Spec;
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::wants::Wanted;
use crate::app::wire::json::Metadata;

/// Kubernetes' limit on the size of an object's annotations.
const ANNOTATION_BYTES: usize = 256 * 1024;

/// `seconds` is the sleep. `review` is the whole review that `spec` was skimmed from.
pub(super) fn add(
    changes: &mut Changes,
    (metadata, spec, review): (&Metadata<'_>, &Spec<'_>, &str),
    seconds: u64,
    wanted: Option<Wanted<'_>>,
    catalog: &Catalog,
) {
    if let Some(wanted) = wanted.filter(|_| spec.grace() > 0 && !spec.is_crowded()) {
        match hook::add(changes, review, metadata, &wanted, catalog) {
            Ok(()) => return,
            Err(why) => changes.warn(&format!(
                "this pod gets a fixed drain of {seconds}s in place of {}: {why}",
                wanted.range
            )),
        }
    }
    let seconds = seconds.try_into().unwrap_or_default();
    sleep::add(changes, metadata, spec, seconds);
}

/// `at` is the container's list and its position there.
fn set_pre_stop(changes: &mut Changes, at: [&str; 2], has_lifecycle: bool, hook: Value) {
    let [list, position] = at;
    match has_lifecycle {
        true => changes.add(["spec", list, position, "lifecycle", "preStop"], hook),
        false => changes.add(
            ["spec", list, position, "lifecycle"],
            Value::from_iter([("preStop", hook)]),
        ),
    }
}

/// Whether the pod's annotations have room for so many bytes in place of those under `keys`.
fn has_room(metadata: &Metadata<'_>, keys: &[&str], bytes: usize) -> bool {
    let others = (metadata.annotation_pairs()).filter(|(key, _)| !keys.contains(key));
    let used: usize = others.map(|(key, value)| key.len() + value.len()).sum();
    used + bytes <= ANNOTATION_BYTES
}

fn annotate(changes: &mut Changes, metadata: &Metadata<'_>, marks: &[(&str, String)]) {
    if metadata.annotations.is_none() {
        let marks = Value::from_iter(marks.iter().cloned());
        return changes.add(["metadata", "annotations"], marks);
    }
    for (key, value) in marks {
        if metadata.annotation(key) != Some(value) {
            changes.add(["metadata", "annotations", key], &**value);
        }
    }
}
