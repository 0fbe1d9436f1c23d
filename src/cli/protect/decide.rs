//! The next step for one Deployment, from a fresh read.
//!
//! An old pod is freed from its ReplicaSet, and serves on. Once the Deployment can spare it, it is taken
//! out of its Services, and after the drain it is deleted. Each step is one write, which fails if the pod
//! has changed since the read. What a run remembers can only make it wait longer or do less.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::patch;
use super::view::{Member, Place, View};
use crate::app::clock;
use crate::app::model::key::Name;
use crate::app::model::names;

/// Even where no drain is asked for, the endpoints need a moment to reach every node.
const SHORTEST_DRAIN: Duration = Duration::from_secs(2);
/// A pool's findings say nothing of a pod that the answering replica has not yet seen turn Ready.
const NEWS: Duration = Duration::from_secs(3);
/// Kubernetes cuts its times to the second.
const ROUNDING: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Step<'a> {
    Free(&'a Member),
    TakeOut(&'a Member),
    Delete(&'a Member),
    /// Makes a replacement the first that its ReplicaSet deletes.
    Doom(&'a Member),
    GiveBack(&'a Member),
    Wait,
    Done,
    /// It is not done, and nothing more can safely be.
    Stop,
}

/// What one run of the command was asked, and has seen.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// How long a replacement may take to turn Ready.
    pub timeout: Duration,
    /// In place of the drain that the Services ask for.
    pub drain: Option<Duration>,
    /// The UIDs of the pods that it may still free. It frees none twice, so it ends.
    pub chosen: BTreeSet<Name>,
    /// The UIDs of those that it was not asked to replace.
    pub passed_over: BTreeSet<Name>,
    /// The last place of each pod that it has seen out of its ReplicaSet, and since when.
    seen: BTreeMap<Name, (Place, Timestamp)>,
    give_up: Option<Timestamp>,
}

impl Run {
    /// Call it with each read. Returns the pods whose drain begins.
    pub fn observe<'a>(&mut self, view: &'a View, now: Timestamp) -> Vec<&'a Member> {
        let mut give_up = self.give_up.unwrap_or(clock::after(now, self.timeout));
        let mut draining = Vec::new();
        for one in view.pods.iter().filter(|one| one.place != Place::Owned) {
            let uid = &one.pod.uid;
            self.chosen.remove(uid);
            let is_new = self.seen.get(uid).is_none_or(|seen| seen.0 != one.place);
            // A pool that may not be following may still have the pod.
            if is_new || view.pools.doubt.is_some() {
                self.seen.insert(uid.clone(), (one.place, now));
            }
            let mut wait = self.timeout;
            if is_new && one.place == Place::Out {
                wait = wait.saturating_add(self.drain_of(one, view));
                draining.push(one);
            }
            if is_new {
                give_up = give_up.max(clock::after(now, wait));
            }
        }
        self.give_up = Some(give_up);
        draining
    }

    /// No Service selects a pod that drains, so its siblings tell what they ask for now.
    pub fn drain_of(&self, pod: &Member, view: &View) -> Duration {
        let asked = view.at(Place::Owned).chain([pod]).map(|one| one.drain);
        let asked = Duration::from_secs(asked.max().unwrap_or_default());
        self.drain.unwrap_or(asked).max(SHORTEST_DRAIN)
    }

    fn has_drained(&self, pod: &Member, view: &View, now: Timestamp) -> bool {
        matches!(self.seen.get(&pod.pod.uid), Some((Place::Out, since))
            if clock::between(*since, now) >= self.drain_of(pod, view))
    }

    /// Something else deleted a freed pod, so its replacement is still owed.
    fn has_lost_a_pod(&self, view: &View) -> bool {
        let is_gone = |uid: &Name| view.pods.iter().all(|one| one.pod.uid != *uid);
        (self.seen.iter()).any(|(uid, seen)| seen.0 == Place::Freed && is_gone(uid))
    }

    fn left_over<'a>(&self, view: &'a View) -> Option<&'a Member> {
        let mut owned = view.at(Place::Owned);
        owned.find(|one| !one.is_protected && !self.passed_over.contains(&one.pod.uid))
    }
}

pub fn decide<'a>(view: &'a View, run: &Run, now: Timestamp) -> Step<'a> {
    let judge = Judge::new(view, now);
    let is_sure = view.pools.doubt.is_none();
    let mut draining = view.at(Place::Out).filter(|one| judge.may_go(one));
    let drained = (draining.clone()).find(|one| run.has_drained(one, view, now));
    let ripe = drained.map(Step::Delete);
    if is_sure && let Some(step) = ripe.or_else(|| judge.spare().map(Step::TakeOut)) {
        return step;
    }

    let taken = view.pods.len() - view.at(Place::Owned).count();
    let is_late = run.give_up.is_some_and(|time| now > time);
    // One that does not serve goes first: the Deployment cannot spare another while it has that.
    let next = (view.at(Place::Owned))
        .filter(|one| !one.is_protected && one.set.is_some() && run.chosen.contains(&one.pod.uid))
        .min_by_key(|one| (one.pod.ready, !judge.is_lacking(one), one.name()));
    let steady = view.deployment.as_ref().filter(|one| !one.is_rolling);
    let has_room = steady.is_some_and(|one| Some(taken) < one.surge);
    let is_owed = run.has_lost_a_pod(view) && judge.cover(&BTreeSet::new()) < view.replicas();
    match next {
        Some(next) if is_sure && has_room && (!is_late || run.seen.is_empty()) => Step::Free(next),
        None if taken == 0 && run.left_over(view).is_some() => Step::Stop,
        None if taken == 0 && !is_owed => Step::Done,
        _ if !is_late || view.at(Place::Owned).any(|one| judge.is_ripening(one)) => Step::Wait,
        _ if let Some(step) = judge.give_back() => step,
        _ if is_sure && draining.next().is_some() => Step::Wait,
        _ => Step::Stop,
    }
}

/// What a step that is no progress waits for.
pub fn why_late(view: &View, run: &Run, now: Timestamp) -> String {
    let judge = Judge::new(view, now);
    let owned = view.at(Place::Owned);
    let late = (owned.filter_map(|one| Some((one.pod.created, judge.flaw(one)?)))).max();
    let is_rolling = view.deployment.as_ref().is_some_and(|one| one.is_rolling);
    match (&view.pools.doubt, late, run.left_over(view)) {
        (Some(doubt), ..) => doubt.clone(),
        _ if is_rolling => "a rollout is under way".into(),
        (_, Some((_, flaw)), _) => flaw,
        _ if view.at(Place::Freed).next().is_some() => {
            "no replacement was made that the same Services select".into()
        }
        (.., Some(old)) => format!("pod {} still lacks its gate or drain", old.name()),
        _ => "no replacement was made".into(),
    }
}

struct Judge<'a> {
    view: &'a View,
    now: Timestamp,
    /// When the newest protected pod was made. An unprotected one that came later is a failed replacement.
    newest: Option<Timestamp>,
}

impl<'a> Judge<'a> {
    fn new(view: &'a View, now: Timestamp) -> Self {
        let protected = view.at(Place::Owned).filter(|one| one.is_protected);
        let newest = protected.map(|one| one.pod.created).max();
        Self { view, now, newest }
    }

    fn is_old(&self, one: &Member) -> bool {
        !one.is_protected && Some(one.pod.created) <= self.newest
    }

    fn is_lacking(&self, one: &Member) -> bool {
        self.view.pools.lacking.contains(one.name())
    }

    /// It is Ready, but not yet for long enough.
    fn is_ripening(&self, one: &Member) -> bool {
        let Some(since) = one.ready_since else {
            return false;
        };
        let deployment = self.view.deployment.as_ref();
        let min_ready = deployment.map_or(Duration::ZERO, |one| one.min_ready);
        let pools = &self.view.pools;
        let relies_on_pools = (!one.is_protected || one.was_waved_in) && !pools.read.is_empty();
        (!min_ready.is_zero() && clock::between(since, self.now) < min_ready + ROUNDING)
            || (relies_on_pools && clock::between(since, pools.asked) < NEWS)
    }

    /// Why it cannot take an old pod's place.
    fn flaw(&self, one: &Member) -> Option<String> {
        let (pod, name) = (&one.pod, one.name());
        let is_lacking = self.is_lacking(one);
        let is_unproven = |service: &&Name| is_lacking || !self.view.pools.read.contains(*service);
        let timed_out = (one.timed_out.iter().find(is_unproven)).filter(|_| one.is_protected);
        let closed = pod.gates.iter().find(|gate| !gate.is_open());
        Some(match closed.and_then(|gate| gate.condition.as_ref()) {
            _ if !pod.ready && pod.node.is_none() => format!("pod {name} was not scheduled"),
            Some(held) if !pod.ready => format!("pod {name} was {}: {}", held.reason, held.message),
            _ if !pod.ready => format!("pod {name} was not Ready"),
            _ if let Some(service) = timed_out => format!(
                "pod {name}'s gate {} opened as TimedOut, so it may get no traffic; mend the cause, and delete that pod",
                names::service_gate(service)
            ),
            _ if one.place == Place::Owned && !one.is_protected && !self.is_old(one) => {
                format!("pod {name} was created without its gate or drain too")
            }
            _ if is_lacking => format!("pod {name} was Ready, but its pool sent it no traffic"),
            _ if self.is_ripening(one) => {
                format!("pod {name} had not been Ready for long enough (minReadySeconds)")
            }
            _ => return None,
        })
    }

    /// How many pods at a place serve all these Services, and will go on doing so.
    fn serving(&self, place: Place, services: &BTreeSet<Name>) -> impl Iterator<Item = &Member> {
        let pods = self.view.at(place);
        pods.filter(|one| one.services.is_superset(services) && self.flaw(one).is_none())
    }

    /// The same of the ReplicaSets' pods, less those that they are about to delete.
    fn cover(&self, services: &BTreeSet<Name>) -> usize {
        let surplus = (self.view.at(Place::Owned).count()).saturating_sub(self.view.replicas());
        (self.serving(Place::Owned, services).count()).saturating_sub(surplus)
    }

    /// A pod that has all its labels was not taken out: its Service is gone or mistyped, and may come back.
    fn may_go(&self, pod: &Member) -> bool {
        let set = pod.set.as_ref().and_then(|name| self.view.sets.get(name));
        set.is_none_or(|set| !set.would_adopt(pod))
            || self.cover(&BTreeSet::new()) >= self.view.replicas()
    }

    /// The only Ready freed pod that may move. While its version stands, no other can come before it. So
    /// two runs choose the same pod however their reads differ, and one of the two writes fails.
    fn first_in_line(&self) -> Option<&'a Member> {
        let ready = self.view.at(Place::Freed).filter(|one| one.pod.ready);
        ready.min_by_key(|one| one.pod.version)
    }

    /// A freed pod without which the Deployment has its replicas. An unready one goes first, but no
    /// sooner than it has a replacement: it may recover.
    fn spare(&self) -> Option<&'a Member> {
        let view = self.view;
        let unready = view.at(Place::Freed).filter(|one| !one.pod.ready);
        unready.chain(self.first_in_line()).find(|pod| {
            let is_other = |one: &&Member| one.pod.uid != pod.pod.uid;
            let others = if pod.pod.ready {
                let freed = self.serving(Place::Freed, &pod.services);
                freed.filter(is_other).count()
            } else {
                // It does not stand in for another unready pod that waits for its own turn.
                let waiting = (view.at(Place::Owned)).filter(|it| !it.pod.ready && self.is_old(it));
                view.at(Place::Freed).filter(is_other).count() + waiting.count()
            };
            self.cover(&pod.services) + others >= view.replicas()
        })
    }

    /// A ReplicaSet with a pod too many deletes an unready one, and then the cheapest. That must be a
    /// replacement, even if it turns Ready just now, since an old pod would get no drain.
    fn give_back(&self) -> Option<Step<'a>> {
        let (view, pod) = (self.view, self.first_in_line()?);
        let deployment = view.deployment.as_ref().filter(|one| !one.is_rolling)?;
        let set = view.sets.get(pod.set.as_ref()?)?;
        let is_ailing = |one: &Member| {
            !one.pod.ready
                && (one.place == Place::Freed || one.place == Place::Owned && !one.is_protected)
        };
        if set.replicas != deployment.replicas
            || !set.would_adopt(pod)
            || view.pods.iter().any(is_ailing)
        {
            return None;
        }
        // A replacement that is yet to be made cannot be marked.
        let too_many = (view.at(Place::Owned).count() + 1).saturating_sub(set.replicas);
        if too_many == 0 && !set.is_refused {
            return None;
        }
        let mut unready = Vec::from_iter(view.at(Place::Owned).filter(|one| !one.pod.ready));
        unready.sort_by_key(|one| (!patch::is_doomed(one), one.name()));
        let undoomed = (unready.get(..too_many)?.iter()).find(|one| !patch::is_doomed(one));
        Some(undoomed.map_or(Step::GiveBack(pod), |one| Step::Doom(one)))
    }
}
