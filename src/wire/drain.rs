//! The drain of a pod that has been deleted.

use std::time::Duration;

use super::json::{Condition, Metadata};
use super::lifecycle::Handler;
use crate::app::model::drain::departure::{Reason, Status};
use crate::app::model::drain::hook::Range;
use crate::app::model::drain::{Drain, TerminationGate};
use crate::app::model::names::{DEREGISTERED, LAST_POD};

/// `None` if the pod is not terminating, or has no `preStop` hook.
pub(super) fn read<'a>(
    metadata: &Metadata<'_>,
    hooks: impl Iterator<Item = &'a Handler<'a>> + Clone,
    range: Option<Range>,
    condition: impl Fn(&str) -> Option<&'a Condition<'a>>,
    probe_bytes: impl FnOnce() -> Box<[usize]>,
) -> Option<Drain> {
    let seconds =
        |given: Option<i64>| Duration::from_secs(given.unwrap_or(0).max(0).unsigned_abs());
    let grace = seconds(metadata.deletion_grace_period_seconds);
    let mut sleeps = hooks.map(Handler::sleep);
    let gate = |Range { min, max }| TerminationGate {
        min: Duration::from_secs(min),
        max: Duration::from_secs(max),
        is_replaceable: is_replaceable(metadata, condition("DisruptionTarget")),
        probe_bytes: probe_bytes(),
        status: condition(DEREGISTERED).map(|it| status(it, condition(LAST_POD))),
    };
    Some(Drain {
        began: metadata.deletion_timestamp?.checked_sub(grace).ok()?,
        grace,
        sleep: seconds(sleeps.clone().max()?),
        has_other_hook: sleeps.any(|sleep| sleep.is_none()),
        gate: range.map(gate),
    })
}

fn is_replaceable(metadata: &Metadata<'_>, disruption: Option<&Condition<'_>>) -> bool {
    let controller = metadata.controller().map(|owner| &*owner.kind);
    let cause = disruption
        .filter(|it| it.is_true())
        .and_then(|it| it.reason.as_deref());
    !matches!(controller, None | Some("StatefulSet" | "DaemonSet"))
        && cause != Some("PreemptionByScheduler")
}

fn status(condition: &Condition<'_>, last_pod: Option<&Condition<'_>>) -> Status {
    let reason = match condition.reason.as_deref() {
        _ if condition.is_true() => Reason::Deregistered,
        Some(reason) if reason == Reason::LastTarget.as_str() => Reason::LastTarget,
        _ => Reason::InPool,
    };
    Status {
        is_last: condition.is_true() && last_pod.is_some_and(Condition::is_true),
        ..Status::new(reason, condition.message.as_deref().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::app::fixtures::{at, pod, read, with};
    use crate::app::model::pod::Pod;

    #[test]
    fn a_drain_lasts_as_long_as_the_longest_hook_within_the_grace_period() {
        let serves_until = |hooks: &[Value], grace: i64| {
            let containers: Vec<_> = hooks
                .iter()
                .map(|hook| json!({"lifecycle": {"preStop": hook}}))
                .collect();
            let metadata =
                json!({"deletionTimestamp": at(grace), "deletionGracePeriodSeconds": grace});
            let pod = with(
                pod(1),
                json!({"metadata": metadata, "spec": {"containers": containers}}),
            );
            read::<Pod>(&pod)
                .drain
                .as_ref()
                .map(|drain| drain.serves_until(20, false))
        };
        let sleep = |seconds| json!({"sleep": {"seconds": seconds}});
        assert_eq!(serves_until(&[sleep(5), sleep(15)], 45), Some(at(14)));
        assert_eq!(serves_until(&[sleep(15)], 3), Some(at(2)));
        assert_eq!(
            serves_until(&[sleep(5), json!({"exec": {}})], 45),
            Some(at(19))
        );
        assert_eq!(serves_until(&[Value::Null], 45), None);
    }
}
