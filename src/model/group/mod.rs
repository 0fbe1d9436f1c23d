//! Pod groups: whether enough of the members are ready.

pub mod membership;
pub mod object;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use self::membership::Membership;
use super::gate::{Decision, Reason};
use super::key::Name;
use super::names;
use super::pod::{Phase, Pod};
use crate::app::api::group::Succeeded;

/// How many of the missing a message names.
const NAMED: usize = 5;

/// The state of a group.
#[derive(Clone, Debug, PartialEq)]
pub struct Tally {
    pub group: Name,
    /// Every size that a member asks for. The largest wins.
    pub sizes: BTreeSet<u32>,
    pub size: u32,
    pub ready: u32,
    pub message: String,
    /// At most `size` of them, so that churn does not make it grow.
    pub succeeded: Vec<Succeeded>,
}

impl Tally {
    /// Counts `members`, each with whether its Node is down. `None` if nothing gives a size.
    ///
    /// A pod that failed or is being deleted has no say in the size, which may be why it is being
    /// replaced. While no other pod gives one, the `last_size` stands.
    pub(crate) fn count(
        members: &[(&Pod, bool)],
        remembered: &[Succeeded],
        last_size: Option<u32>,
    ) -> Option<Self> {
        let group = members.first()?.0.group.as_ref()?.group.clone()?;
        let pods = || members.iter().map(|member| member.0);
        let size_of = |pod: &Pod| pod.group.as_ref()?.size;
        let staying = pods().filter(|pod| !pod.terminating && pod.phase != Phase::Ended);
        let sizes: BTreeSet<u32> = staying.filter_map(size_of).collect();
        let size = sizes
            .last()
            .copied()
            .or(last_size)
            .or_else(|| pods().filter_map(size_of).max())?;

        let mut succeeded: BTreeMap<&str, &str> = remembered
            .iter()
            .map(|member| (&*member.name, &*member.uid))
            .collect();
        let (mut running, mut missing) = (0, Vec::new());
        for &(pod, stranded) in members {
            let name = &*pod.key.name;
            if pod.phase == Phase::Succeeded || succeeded.get(name) == Some(&&*pod.uid) {
                succeeded.insert(name, &pod.uid);
                continue;
            }
            // A new pod under the name of one that succeeded is that member again, not one more.
            succeeded.remove(name);
            match absence(pod, stranded) {
                Some(why) => missing.push((name, why)),
                None => running += 1,
            }
        }
        let ready = u32::try_from(running + succeeded.len()).unwrap_or(u32::MAX);
        let message = if ready >= size {
            format!("group {group} has its {size} members")
        } else {
            let mut names: Vec<String> = missing
                .iter()
                .take(NAMED)
                .map(|(name, why)| format!("{name} ({why})"))
                .collect();
            if missing.len() > NAMED {
                names.push(format!("{} more that are not ready", missing.len() - NAMED));
            }
            match ((size - ready) as usize).saturating_sub(missing.len()) {
                0 => {}
                1 => names.push("1 that does not exist yet".into()),
                absent => names.push(format!("{absent} that do not exist yet")),
            }
            format!(
                "group {group} has {ready} of {size} members ready; missing: {}",
                names.join(", ")
            )
        };
        let succeeded = succeeded.into_iter().take(size as usize);
        let succeeded = succeeded
            .map(|(name, uid)| Succeeded {
                name: name.into(),
                uid: uid.into(),
            })
            .collect();
        Some(Self {
            group,
            sizes,
            size,
            ready,
            message,
            succeeded,
        })
    }

    pub fn is_complete(&self) -> bool {
        self.ready >= self.size
    }
}

fn absence(pod: &Pod, stranded: bool) -> Option<&'static str> {
    if pod.terminating {
        Some("terminating")
    } else if pod.finished() {
        Some("failed")
    } else if stranded {
        Some("its Node is NotReady")
    } else {
        pod.containers_ready
            .is_none()
            .then_some("containers not ready")
    }
}

/// The group gate of `pod`. `tally` is `None` when the pod is in no group that has a size.
pub fn decide(pod: &Pod, namespace_enabled: bool, tally: Option<&Tally>) -> Option<Decision> {
    // A release is final, or the controller would undo `readygate release` at once.
    let condition = pod.group_gate()?.condition.as_ref();
    if pod.is_leaving()
        || condition.is_some_and(|condition| {
            condition.open && *condition.reason == *Reason::Released.as_str()
        })
    {
        return None;
    }
    let has_size = pod
        .group
        .as_ref()
        .is_some_and(|membership| membership.size.is_some());
    Some(match tally.filter(|_| has_size) {
        _ if !namespace_enabled => Decision::new(
            Reason::Released,
            format!("the namespace lacks the label {}=enabled", names::INJECT),
        ),
        None => Decision::new(Reason::Released, "the pod has left its group"),
        Some(tally) if tally.is_complete() => Decision::new(Reason::GroupReady, &tally.message),
        Some(tally) => Decision::new(Reason::GroupIncomplete, &tally.message),
    })
}

/// How a StatefulSet starts its pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Startup {
    /// Its `podManagementPolicy` is `OrderedReady`.
    pub ordered: bool,
    pub replicas: i32,
}

impl Startup {
    /// Whether the next pod waits for one that waits for the group, so that the group never completes.
    pub fn deadlocks_a_group(&self) -> bool {
        self.ordered && self.replicas > 1
    }
}
