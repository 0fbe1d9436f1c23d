//! The fixed drain: the kubelet's own sleep, in each container that has no hook.

use serde_json::json;

use super::{annotate, grace, has_room, set_pre_stop};
use crate::app::admission::changes::Changes;
use crate::app::admission::pod::{Container, MAX_CONTAINERS, Spec};
use crate::app::model::names::DRAIN_ADDED;
use crate::app::wire::json::Metadata;

pub fn add(changes: &mut Changes, metadata: &Metadata<'_>, spec: &Spec<'_>, drain: i64) {
    let sleeps = |seconds: &i64| (spec.containers.iter()).any(|it| it.sleep() == Some(*seconds));
    let added = grace::marked(metadata).filter(sleeps).unwrap_or(0);
    let is_ours = |it: &Container| it.sleep().is_some_and(|own| (1..=added).contains(&own));
    let containers = spec.containers.iter().enumerate();

    // A later webhook may have cut the grace period to nothing, and a longer sleep is invalid.
    if spec.grace() <= 0 {
        for (position, _) in containers.filter(|(_, container)| is_ours(container)) {
            let position = position.to_string();
            changes.remove(["spec", "containers", &position, "lifecycle", "preStop"]);
        }
        return;
    }
    let mut given = 0;
    if drain > 0 && spec.is_crowded() {
        changes.warn(&format!(
            "a pod with more than {MAX_CONTAINERS} containers gets no drain from readygate"
        ));
    } else if drain > 0 {
        for (position, container) in containers {
            if container.hook().is_none() {
                let at = ["containers", &position.to_string()];
                let hook = json!({"sleep": {"seconds": drain}});
                set_pre_stop(changes, at, container.lifecycle.is_some(), hook);
                given = drain;
            } else if !is_ours(container) {
                let advice = format!("; the hook should last {drain}s");
                changes.warn_of_own_hook(container.name(), &advice);
            }
        }
    }
    if grace::raise(changes, spec.grace(), added, given) > added {
        let mark = given.to_string();
        if has_room(metadata, &[DRAIN_ADDED], DRAIN_ADDED.len() + mark.len()) {
            annotate(changes, metadata, &[(DRAIN_ADDED, mark)]);
        }
    }
}
