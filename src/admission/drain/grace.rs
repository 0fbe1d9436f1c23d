//! The grace period. A drain is spent out of it, so the webhook raises it, once.

use crate::app::admission::changes::Changes;
use crate::app::model::names::DRAIN_ADDED;
use crate::app::wire::json::Metadata;

/// Kubernetes' default `terminationGracePeriodSeconds`.
pub const DEFAULT_GRACE: i64 = 30;

/// The seconds that the pod's mark says were added. The mark alone may have been copied into a
/// template, so it counts only beside a hook that it describes.
pub fn marked(metadata: &Metadata<'_>) -> Option<i64> {
    let seconds = metadata.annotation(DRAIN_ADDED)?.parse().ok()?;
    (seconds > 0).then_some(seconds)
}

/// Makes room for a `drain` in a `grace` period to which an earlier call `added` some seconds.
/// Returns the seconds added in all.
pub fn raise(changes: &mut Changes, grace: i64, added: i64, drain: i64) -> i64 {
    let total = drain.max(added);
    // A later webhook may have put its own value in place of the raised one.
    let lacking = if grace < added { total } else { total - added };
    if lacking > 0 {
        let path = ["spec", "terminationGracePeriodSeconds"];
        changes.add(path, grace.saturating_add(lacking));
    }
    total
}
