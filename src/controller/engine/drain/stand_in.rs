//! When a terminating pod has a stand-in, and the write that makes or removes one.

use std::sync::Arc;

use super::siblings::Siblings;
use crate::app::controller::engine::context::Context;
use crate::app::controller::protocol::Write;
use crate::app::index::Index;
use crate::app::model::drain::Drain;
use crate::app::model::drain::stand_in::StandIn;
use crate::app::model::early::Edit;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;

/// For a pod that can be its Service's last. A released one may stop at any moment, and its Node
/// would then swallow traffic.
pub(super) fn is_needed(
    pod: &Pod,
    drain: &Drain,
    siblings: &Siblings,
    cx: &mut Context<'_>,
) -> bool {
    let serves = pod.ready && !cx.index.is_stranded(pod) && !drain.is_released();
    let is_coming = cx.index.is_coming(siblings.successor(), pod);
    let until = (siblings.settles_at()).unwrap_or(drain.serves_until(0, is_coming));
    serves
        && drain.gate.is_some()
        && (pod.node.as_deref()).is_some_and(|node| siblings.node_lacks_a_pod(node))
        && cx.waits_until(until.min(drain.stands_in_until()))
}

/// When a Node's last Ready pod is deleted, kube-proxy sends to all its terminating pods again. One
/// that had just stopped would still be listed for a second, and refuse its share.
pub(super) fn is_in_reserve(
    pod: &Pod,
    drain: &Drain,
    siblings: &Siblings,
    cx: &mut Context<'_>,
) -> bool {
    siblings.may_roll()
        && drain.gate.is_some()
        && (pod.node.as_deref()).is_some_and(|node| !siblings.node_lacks_a_pod(node))
        && cx.waits_until(drain.stands_in_until())
}

/// The next write that brings a pod's stand-ins in line with the `wanted` ones. Removals go first.
pub(super) fn write(pod: &Key, wanted: Vec<StandIn>, index: &Index) -> Option<Write> {
    let is_wanted = |name| wanted.iter().any(|it| it.name == name);
    let stale = (index.stand_ins_of(pod)).filter(|slice| !is_wanted(slice.key.name.clone()));
    let removals = Vec::from_iter(stale.cloned().map(Edit::Delete));
    if !removals.is_empty() {
        return Some(Write::Slices(None, removals));
    }
    let is_missing = |it: &StandIn| index.slice(&pod.sibling(it.name.clone())).is_none();
    let missing = wanted.into_iter().find(is_missing)?;
    Some(Write::StandIn(index.pod(pod).map(Arc::clone)?, missing))
}
