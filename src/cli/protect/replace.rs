//! Carries out the steps for one Deployment, and tells of them.

use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::api::Patch;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::decide::{Run, Step, decide, why_late};
use super::look::Looker;
use super::obstacle::{self, Obstacle};
use super::policy::Policies;
use super::view::{Member, Place, View};
use super::{labels, patch};
use crate::app::cli::live;
use crate::app::cli::output::count;
use crate::app::cli::survey::pod::Workload;
use crate::app::clock;
use crate::app::model::duration;
use crate::app::model::pod::Pod;
use crate::app::wire::Wire;

const POLL: Duration = Duration::from_secs(1);
/// After a thorough look that came to nothing, since each asks the balancer.
const SLOW_POLL: Duration = Duration::from_secs(2);
const REMIND: Duration = Duration::from_secs(20);
/// How many rounds in a row may fail, as they do while an API server restarts.
const TRIES: usize = 10;

pub struct Replacement<'a> {
    looker: Looker<'a>,
    run: Run,
    /// How many pods it set out to replace.
    total: usize,
    /// Why no more pods are freed. Those that have been are finished first.
    obstacle: Option<Obstacle>,
    next_word: Instant,
}

enum Round {
    /// Go on after so long.
    Next(Duration),
    Last,
}

impl<'a> Replacement<'a> {
    pub fn new(looker: Looker<'a>, run: Run) -> Self {
        Self {
            looker,
            total: run.chosen.len(),
            run,
            obstacle: None,
            next_word: Instant::now(),
        }
    }

    pub fn workload(&self) -> &'a Workload {
        self.looker.workload
    }

    fn say(&self, what: &str) -> anyhow::Result<()> {
        super::say(self.workload(), what)
    }

    /// Says what is to be done, and returns how long the drains will take. It changes nothing.
    pub async fn plan(&mut self, is_dry: bool) -> Result<Duration, Obstacle> {
        let (api, workload) = (self.looker.api, self.workload());
        obstacle::of_kind(workload)?;
        // Whoever frees a pod must be able to delete it.
        for verb in ["patch", "delete"] {
            if !live::may(api, verb, "", Some(&workload.key.namespace)).await? {
                return Err(Obstacle::Premature(format!("you may not {verb} its pods")));
            }
        }
        let glance = self.looker.glance().await?;
        let view = self.looker.thoroughly(&glance).await?;
        let strays = view.pods.len() - view.at(Place::Owned).count();
        let is_chosen = |one: &&Member| self.run.chosen.contains(&one.pod.uid);
        let mut old = Vec::from_iter(view.at(Place::Owned).filter(is_chosen));
        if !old.is_empty()
            && let Err(obstacle) = obstacle::of_deployment(&self.looker, &view, &old).await
        {
            if strays == 0 {
                return Err(obstacle);
            }
            self.refuse(obstacle);
            old.clear();
        }

        let surge = view.deployment.as_ref().and_then(|one| one.surge);
        let surge = surge.unwrap_or_default().max(1);
        if strays > 0 {
            let left = format!("{} that an earlier run left", count(strays, "pod"));
            self.say(&match is_dry {
                true => format!("would finish with {left} (dry run)"),
                false => format!("finishing with {left}"),
            })?;
        }
        if !old.is_empty() {
            let plan = format!(
                "{}, {} at a time",
                count(old.len(), "pod"),
                surge.min(old.len())
            );
            let names = Vec::from_iter(old.iter().map(|one| &**one.name())).join(", ");
            self.say(&match is_dry {
                true => format!("would replace {plan}: {names} (dry run)"),
                false => format!("replacing {plan}"),
            })?;
        }
        let drains = view.pods.iter().map(|one| self.run.drain_of(one, &view));
        let batches = u32::try_from((strays + old.len()).div_ceil(surge)).unwrap_or(u32::MAX);
        Ok(drains.max().unwrap_or_default().saturating_mul(batches))
    }

    pub async fn carry_out(mut self, is_dry: bool) -> Result<(), Obstacle> {
        if is_dry {
            return self.obstacle.map_or(Ok(()), Err);
        }
        self.next_word = Instant::now() + REMIND;
        let mut failures = 0;
        loop {
            match self.round().await {
                Ok(Round::Last) => return self.obstacle.map_or(Ok(()), Err),
                Ok(Round::Next(pause)) => {
                    failures = 0;
                    sleep(pause).await;
                }
                Err(error) if failures == TRIES => return Err(error.into()),
                Err(_) => {
                    failures += 1;
                    sleep(SLOW_POLL).await;
                }
            }
        }
    }

    fn refuse(&mut self, obstacle: Obstacle) {
        self.run.chosen.clear();
        self.obstacle.get_or_insert(obstacle);
    }

    async fn round(&mut self) -> anyhow::Result<Round> {
        let glance = self.looker.glance().await?;
        self.observe(&glance).await?;
        // They are read first, so that nothing slow stands between the pods' read and the write.
        let policies = match decide(&glance, &self.run, clock::now()) {
            Step::Wait => return self.wait(&glance, POLL),
            Step::TakeOut(pod) => {
                Some(Policies::read(self.looker.api, &pod.pod.key.namespace).await?)
            }
            _ => None,
        };
        let view = self.looker.thoroughly(&glance).await?;
        self.observe(&view).await?;
        let (pod, patch, news) = match decide(&view, &self.run, clock::now()) {
            Step::Wait => return self.wait(&view, SLOW_POLL),
            Step::Done if self.obstacle.is_some() => return Ok(Round::Last),
            Step::Done => {
                self.say(&format!("{} replaced", count(self.total, "pod")))?;
                return Ok(Round::Last);
            }
            Step::Stop => return self.stop(&view),
            Step::Delete(pod) => return self.delete(pod).await,
            Step::Free(pod) => {
                // Anew for each pod, since a quota may have filled up, or readygate gone down.
                match obstacle::of_deployment(&self.looker, &view, &[pod]).await {
                    Err(Obstacle::Failed(error)) => return Err(error),
                    Err(obstacle) => {
                        self.refuse(obstacle);
                        return Ok(Round::Next(Duration::ZERO));
                    }
                    Ok(()) => {}
                }
                let patch = patch::free(pod, &self.workload().key.name);
                (pod, patch, Some("serves on while its replacement starts"))
            }
            Step::TakeOut(pod) => {
                let Some(policies) = &policies else {
                    return Ok(Round::Next(POLL));
                };
                let labels = labels::to_remove(pod, &self.looker.catalog, policies);
                let labels = labels.map_err(|why| anyhow!("pod {}: {why}", pod.name()))?;
                (pod, patch::take_out(pod, &labels), None)
            }
            Step::Doom(pod) => (pod, patch::doom(pod), None),
            Step::GiveBack(pod) => {
                let set = pod.set.as_ref().and_then(|name| view.sets.get(name));
                let patch = patch::give_back(pod, set.context("its ReplicaSet is gone")?);
                let why = self.out_of_time(&view);
                self.refuse(why);
                (pod, patch, Some("serves on, and is back in its ReplicaSet"))
            }
        };
        if let (true, Some(news)) = (self.patch(pod, patch).await?, news) {
            self.say(&format!("pod {} {news}", pod.name()))?;
        }
        Ok(Round::Next(Duration::ZERO))
    }

    async fn observe(&mut self, view: &View) -> anyhow::Result<()> {
        let draining = self.run.observe(view, clock::now());
        // A budget does not notice a pod that leaves it, but counts again when one that stays changes.
        let sibling = view.at(Place::Owned).max_by_key(|one| one.is_protected);
        if let Some(sibling) = sibling.filter(|_| !draining.is_empty()) {
            for poke in patch::poke(sibling) {
                if let Err(error) = self.patch(sibling, poke).await {
                    self.say(&format!("a budget may still count an old pod: {error:#}"))?;
                }
            }
        }
        for pod in draining {
            let (name, drain) = (pod.name(), duration::show(self.run.drain_of(pod, view)));
            self.say(&format!(
                "pod {name} is out of its Services, and drains for {drain}"
            ))?;
        }
        Ok(())
    }

    fn wait(&mut self, view: &View, pause: Duration) -> anyhow::Result<Round> {
        let only_drains = view.at(Place::Out).next().is_some()
            && view.at(Place::Freed).next().is_none()
            && view.pools.doubt.is_none();
        if Instant::now() >= self.next_word {
            if !only_drains {
                let why = why_late(view, &self.run, clock::now());
                self.say(&format!("still waiting: {why}"))?;
            }
            self.next_word = Instant::now() + REMIND;
        }
        Ok(Round::Next(pause))
    }

    fn out_of_time(&self, view: &View) -> Obstacle {
        let timeout = duration::show(self.run.timeout);
        let why = why_late(view, &self.run, clock::now());
        anyhow!("not every pod had a Ready replacement within {timeout}: {why}").into()
    }

    fn stop(&mut self, view: &View) -> anyhow::Result<Round> {
        for pod in view.pods.iter().filter(|one| one.place != Place::Owned) {
            let name = pod.name();
            self.say(&format!(
                "pod {name} serves on, out of its ReplicaSet, until this is run again"
            ))?;
        }
        let why = self.out_of_time(view);
        self.refuse(why);
        Ok(Round::Last)
    }

    async fn delete(&self, member: &Member) -> anyhow::Result<Round> {
        let Pod { key, version, .. } = &*member.pod;
        match self.looker.api.delete(Pod::RESOURCE, key, *version).await {
            Ok(()) => self.say(&format!("pod {} is deleted", key.name))?,
            Err(error) if error.is_stale() => {}
            Err(error) => {
                return Err(live::cause(error).context(format!("cannot delete pod {key}")));
            }
        }
        Ok(Round::Next(Duration::ZERO))
    }

    /// Whether the pod was still as it had been read.
    async fn patch(&self, member: &Member, patch: Value) -> anyhow::Result<bool> {
        let key = &member.pod.key;
        match self
            .looker
            .api
            .patch(Pod::RESOURCE, key, &Patch::Merge(patch))
            .await
        {
            Ok(_) => Ok(true),
            Err(error) if error.is_stale() => Ok(false),
            Err(error) => Err(live::cause(error).context(format!("cannot change pod {key}"))),
        }
    }
}
