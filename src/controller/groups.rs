//! Follows each pod group: counts its members, keeps its ReadinessGroup, and warns of what dooms it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::agenda::Subject;
use super::desk::Desk;
use crate::api::group::{ReadinessGroup, Succeeded};
use crate::clock::after;
use crate::cluster::events::Event;
use crate::cluster::groups::{differs_in_body, owners, wanted};
use crate::cluster::index::Index;
use crate::cluster::write::Write;
use crate::model::gate::Decision;
use crate::model::group::{self, Tally};
use crate::model::key::{Key, Name};
use crate::model::pod::{Phase, Pod};

/// How long a group may lack pods before its StatefulSet is suspected of withholding them.
const ORDERING_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Groups {
    states: HashMap<Key, State>,
    /// Members seen to succeed since their group's last review. Their pods may be gone by then.
    just_succeeded: HashMap<Key, Vec<Succeeded>>,
}

#[derive(Debug)]
struct State {
    tally: Tally,
    /// The members' UIDs.
    members: HashSet<Name>,
    /// When the members may be told the latest message, if they have not been.
    retell: Option<Timestamp>,
    /// Since when it has had fewer pods than its size.
    short_since: Option<Timestamp>,
    written: Option<Timestamp>,
    announced_sizes: BTreeSet<u32>,
    suspected: HashSet<Name>,
}

impl Groups {
    pub fn notice(&mut self, pod: &Pod) {
        if let Some(group) = pod.group_key().filter(|_| pod.phase == Phase::Succeeded) {
            self.just_succeeded
                .entry(group)
                .or_default()
                .push(Succeeded {
                    name: pod.key.name.to_string(),
                    uid: pod.uid.to_string(),
                });
        }
    }

    pub fn wrote(&mut self, group: &Key, now: Timestamp) {
        if let Some(state) = self.states.get_mut(group) {
            state.written = Some(now);
        }
    }

    /// The pod's group gate, and the time before which a mere change of message is not to be written.
    pub fn decide(
        &self,
        pod: &Pod,
        index: &Index,
        now: Timestamp,
    ) -> Option<(Decision, Option<Timestamp>)> {
        let namespace = &pod.key.namespace;
        let state = pod
            .group_key()
            .filter(|_| is_member(pod, index))
            .and_then(|key| self.states.get(&key));
        let decision = group::decide(
            pod,
            index.catalog.is_enabled(namespace),
            state.map(|state| &state.tally),
        )?;
        Some((
            decision,
            state
                .and_then(|state| state.retell)
                .filter(|time| *time > now),
        ))
    }

    pub fn review(&mut self, key: &Key, desk: &mut Desk<'_>) {
        let (index, now) = (desk.index, desk.now);
        let (old, stored) = (self.states.remove(key), index.group(key));
        let members: Vec<(&Pod, bool)> = index
            .members(key)
            .filter(|pod| is_member(pod, index))
            .map(|pod| (pod, index.is_stranded(pod)))
            .collect();
        // What is left of an earlier group of the same name shares no member with this one, and counts for nothing.
        let uids: HashSet<Name> = members.iter().map(|(pod, _)| pod.uid.clone()).collect();
        let was_known = old.is_some();
        let old = old.filter(|old| !old.members.is_disjoint(&uids));
        let ours = stored.filter(|stored| owners(stored).any(|owner| uids.contains(&*owner.uid)));
        let (mut remembered, last_size) = match (&old, ours) {
            (Some(old), _) => (old.tally.succeeded.clone(), Some(old.tally.size)),
            (None, Some(ours)) => (
                ours.status.clone().unwrap_or_default().succeeded,
                Some(ours.spec.size),
            ),
            (None, None) => (Vec::new(), None),
        };
        let just_succeeded = self.just_succeeded.remove(key).into_iter().flatten();
        remembered.extend(just_succeeded.filter(|_| last_size.is_some()));
        let tell_members = |desk: &mut Desk<'_>| {
            index
                .members(key)
                .for_each(|pod| desk.agenda.add(Subject::Pod(pod.key.clone())))
        };

        let Some(tally) = Tally::of(&members, &remembered, last_size) else {
            if was_known {
                tell_members(desk);
            }
            let doomed = stored.filter(|stored| stored.metadata.deletion_timestamp.is_none());
            return desk.offer(doomed.map(|stored| Write::DeleteGroup {
                key: key.clone(),
                version: stored.version(),
            }));
        };
        if old
            .as_ref()
            .is_none_or(|old| old.tally.is_complete() != tally.is_complete())
        {
            tell_members(desk);
        }
        let mut state = old.unwrap_or_else(|| State::new(&tally, now));
        if state.tally.message != tally.message {
            state.retell = Some(quiet_until(&tally, now));
        }
        (state.tally, state.members) = (tally, uids);
        if state.retell.take_if(|time| desk.has_come(*time)).is_some() {
            tell_members(desk);
        }

        if let Some(stored) = stored {
            state.warn(key, stored, &members, desk);
        }
        let wanted = wanted(
            key,
            stored.map(|stored| &**stored),
            &state.tally,
            members.iter().map(|member| member.0),
        );
        let differs = stored.is_none_or(|stored| {
            stored.metadata.deletion_timestamp.is_none()
                && (differs_in_body(stored, &wanted) || stored.status != wanted.status)
        });
        // The object grows with the group, so a large one is written less often.
        let next_write = state.written.map_or(now, |written| {
            after(written, Duration::from_millis(members.len() as u64))
        });
        let write = (differs && desk.has_come(next_write)).then(|| Write::Group {
            key: key.clone(),
            stored: stored.cloned(),
            wanted: Box::new(wanted),
        });
        desk.offer(write);
        self.states.insert(key.clone(), state);
    }
}

impl State {
    fn new(tally: &Tally, now: Timestamp) -> Self {
        Self {
            tally: tally.clone(),
            members: HashSet::new(),
            retell: Some(quiet_until(tally, now)),
            short_since: None,
            written: None,
            announced_sizes: BTreeSet::new(),
            suspected: HashSet::new(),
        }
    }

    /// Each warning goes to the group, and to a pod that it is about.
    fn warn(
        &mut self,
        key: &Key,
        stored: &ReadinessGroup,
        members: &[(&Pod, bool)],
        desk: &mut Desk<'_>,
    ) {
        let Tally {
            group, size, sizes, ..
        } = &self.tally;
        let warn =
            |desk: &mut Desk<'_>, pod: &Pod, reason, note: String, if_ordered: Option<Key>| {
                let uid = stored.metadata.uid.as_deref().unwrap_or_default();
                for event in [
                    Event::warning::<ReadinessGroup>(key, uid, reason, note.clone()),
                    Event::warning::<Pod>(&pod.key, pod.uid.clone(), reason, note),
                ] {
                    desk.announce(Event {
                        if_ordered: if_ordered.clone(),
                        ..event
                    });
                }
            };
        let memberships = || {
            members
                .iter()
                .filter_map(|(pod, _)| Some((*pod, pod.group.as_deref()?)))
        };

        if self.announced_sizes != *sizes {
            self.announced_sizes.clone_from(sizes);
            if let Some((pod, _)) = memberships().find(|(_, membership)| {
                membership
                    .size
                    .is_some_and(|own| own < *size && sizes.contains(&own))
            }) {
                warn(
                    desk,
                    pod,
                    "GroupSizeMismatch",
                    format!(
                        "the members of group {group} disagree on its size, {sizes:?}; the largest, {size}, applies"
                    ),
                    None,
                );
            }
        }
        let is_short = !self.tally.is_complete() && members.len() < *size as usize;
        self.short_since = is_short.then(|| self.short_since.unwrap_or(desk.now));
        if !self
            .short_since
            .is_some_and(|since| desk.has_come(after(since, ORDERING_PATIENCE)))
        {
            return;
        }
        for (pod, membership) in memberships().filter(|(pod, _)| pod.waits_for_group()) {
            if let Some(set) = membership
                .stateful_set
                .clone()
                .filter(|set| self.suspected.insert(set.clone()))
            {
                let note = format!(
                    "group {group} cannot complete: StatefulSet {set} is OrderedReady, so it makes no pod until the last is Ready; set podManagementPolicy: Parallel"
                );
                warn(
                    desk,
                    pod,
                    "GroupCannotComplete",
                    note,
                    Some(key.sibling(set)),
                );
            }
        }
    }
}

/// Every member's condition names who is missing. Telling all of them of each arrival would cost
/// writes quadratic in the size, so they are told only after a lull that grows with it.
fn quiet_until(tally: &Tally, now: Timestamp) -> Timestamp {
    after(now, Duration::from_millis(100) * tally.size.min(6000))
}

fn is_member(pod: &Pod, index: &Index) -> bool {
    let (catalog, namespace) = (&index.catalog, &pod.key.namespace);
    catalog.is_enabled(namespace)
        && pod
            .group
            .as_ref()
            .is_some_and(|membership| membership.counts(catalog.kueue_groups(namespace)))
}
