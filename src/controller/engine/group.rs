//! Follows each pod group: counts its members, keeps its ReadinessGroup, and warns when it cannot complete.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::context::Context;
use crate::app::api::group::{ReadinessGroup, Succeeded};
use crate::app::clock::after;
use crate::app::controller::protocol::{Read, Subject, Write};
use crate::app::index::Index;
use crate::app::model::gate::Decision;
use crate::app::model::group::object::{differs_in_body, owners, wanted};
use crate::app::model::group::{self, Startup, Tally};
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::{Phase, Pod};
use crate::app::wire::event::Event;

/// How long a group may lack pods before its StatefulSet is suspected of withholding them.
const ORDERING_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Groups {
    states: HashMap<Key, State>,
    /// Members seen to succeed since their group was last reconciled. Their pods may be gone by then.
    just_succeeded: HashMap<Key, Vec<Succeeded>>,
}

#[derive(Debug)]
struct State {
    tally: Tally,
    /// The members' UIDs.
    members: HashSet<Name>,
    /// When the members' conditions may get the latest message, if they lack it.
    message_due: Option<Timestamp>,
    /// Since when it has had fewer pods than its size.
    short_since: Option<Timestamp>,
    written: Option<Timestamp>,
    announced_sizes: BTreeSet<u32>,
    /// The StatefulSets that have been read, to see whether they withhold the missing pods.
    examined: HashSet<Name>,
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

    pub fn request_ended(&mut self, group: &Key, now: Timestamp) {
        if let Some(state) = self.states.get_mut(group) {
            state.written = Some(now);
        }
    }

    /// Takes the answer to a read of a StatefulSet that the group lacks pods of.
    pub fn examine(
        &mut self,
        key: &Key,
        set: &Name,
        startup: Option<Startup>,
        cx: &mut Context<'_>,
    ) {
        let Some(state) = self.states.get_mut(key) else {
            return;
        };
        state.examined.insert(set.clone());
        let index = cx.index;
        if startup.is_some_and(|startup| startup.deadlocks_a_group())
            && let Some(stored) = index.group(key)
            && let Some(pod) = index.members(key).find(|pod| waiting_set(pod) == Some(set))
        {
            let note = format!(
                "group {} cannot complete: StatefulSet {set} is OrderedReady, so it makes no pod until the last is Ready; set podManagementPolicy: Parallel",
                state.tally.group
            );
            warn(key, stored, pod, "GroupCannotComplete", note, cx);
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
                .and_then(|state| state.message_due)
                .filter(|time| *time > now),
        ))
    }

    pub fn reconcile(&mut self, key: &Key, cx: &mut Context<'_>) {
        let (index, now) = (cx.index, cx.now);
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
        let enqueue_members = |cx: &mut Context<'_>| {
            for pod in index.members(key) {
                cx.queue.add(Subject::Pod(pod.key.clone()));
            }
        };

        let Some(tally) = Tally::count(&members, &remembered, last_size) else {
            if was_known {
                enqueue_members(cx);
            }
            let unwanted = stored.filter(|stored| stored.metadata.deletion_timestamp.is_none());
            return cx.offer(unwanted.map(|stored| Write::DeleteGroup {
                key: key.clone(),
                version: stored.version(),
            }));
        };
        if old
            .as_ref()
            .is_none_or(|old| old.tally.is_complete() != tally.is_complete())
        {
            enqueue_members(cx);
        }
        let mut state = old.unwrap_or_else(|| State::new(&tally, now));
        if state.tally.message != tally.message {
            state.message_due = Some(quiet_until(&tally, now));
        }
        (state.tally, state.members) = (tally, uids);
        if state
            .message_due
            .take_if(|time| !cx.waits_until(*time))
            .is_some()
        {
            enqueue_members(cx);
        }

        if let Some(stored) = stored {
            state.warn_of_sizes(key, stored, &members, cx);
        }
        let suspect = stored.and_then(|_| state.suspect(&members, cx));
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
        let write = (differs && !cx.waits_until(next_write)).then(|| Write::Group {
            key: key.clone(),
            stored: stored.cloned(),
            wanted: Box::new(wanted),
        });
        match (write, suspect) {
            (None, Some(set)) => cx.request(Read::StatefulSet(key.sibling(set))),
            (write, _) => cx.offer(write),
        }
        self.states.insert(key.clone(), state);
    }
}

impl State {
    fn new(tally: &Tally, now: Timestamp) -> Self {
        Self {
            tally: tally.clone(),
            members: HashSet::new(),
            message_due: Some(quiet_until(tally, now)),
            short_since: None,
            written: None,
            announced_sizes: BTreeSet::new(),
            examined: HashSet::new(),
        }
    }

    fn warn_of_sizes(
        &mut self,
        key: &Key,
        stored: &ReadinessGroup,
        members: &[(&Pod, bool)],
        cx: &mut Context<'_>,
    ) {
        let Tally {
            group, size, sizes, ..
        } = &self.tally;
        if self.announced_sizes == *sizes {
            return;
        }
        self.announced_sizes.clone_from(sizes);
        let is_overruled = |pod: &&Pod| {
            let own = pod.group.as_ref().and_then(|membership| membership.size);
            own.is_some_and(|own| own < *size && sizes.contains(&own))
        };
        if let Some(pod) = members.iter().map(|member| member.0).find(is_overruled) {
            let note = format!(
                "the members of group {group} disagree on its size, {sizes:?}; the largest, {size}, applies"
            );
            warn(key, stored, pod, "GroupSizeMismatch", note, cx);
        }
    }

    /// A StatefulSet to examine, once the group has lacked pods for a while.
    fn suspect(&mut self, members: &[(&Pod, bool)], cx: &mut Context<'_>) -> Option<Name> {
        let is_short = !self.tally.is_complete() && members.len() < self.tally.size as usize;
        self.short_since = is_short.then(|| self.short_since.unwrap_or(cx.now));
        if cx.waits_until(after(self.short_since?, ORDERING_PATIENCE)) {
            return None;
        }
        let mut sets = members.iter().filter_map(|(pod, _)| waiting_set(pod));
        sets.find(|set| !self.examined.contains(*set)).cloned()
    }
}

/// The StatefulSet of a pod that waits for its group.
fn waiting_set(pod: &Pod) -> Option<&Name> {
    let set = pod.group.as_ref()?.stateful_set.as_ref();
    set.filter(|_| pod.waits_for_group())
}

/// Each warning goes to the group, and to a pod that it is about.
fn warn(
    key: &Key,
    stored: &ReadinessGroup,
    pod: &Pod,
    reason: &'static str,
    note: String,
    cx: &mut Context<'_>,
) {
    let uid = stored.metadata.uid.as_deref().unwrap_or_default();
    cx.announce(Event::warning::<ReadinessGroup>(
        key,
        uid,
        reason,
        note.clone(),
    ));
    cx.announce(Event::warning::<Pod>(
        &pod.key,
        pod.uid.clone(),
        reason,
        note,
    ));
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
