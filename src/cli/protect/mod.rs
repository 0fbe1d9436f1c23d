//! `readygate protect`.

mod decide;
mod labels;
mod look;
mod obstacle;
mod patch;
mod policy;
mod replace;
#[cfg(test)]
mod tests;
mod view;
mod workload;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream};

use self::decide::Run;
use self::look::Looker;
use self::obstacle::Obstacle;
use self::replace::Replacement;
use super::kubeconfig::Cluster;
use super::live::Scope;
use super::output::{count, plain};
use super::summary::why_disabled;
use super::survey::Survey;
use super::survey::pod::{LivePod, Workload};
use super::survey::serving::UNTOLD;
use crate::app::model::duration;
use crate::app::model::key::Key;

/// How many Deployments are worked on at once. Each costs the API server three reads a second.
const SIDE_BY_SIDE: usize = 32;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["service", "namespace", "all_namespaces"]))]
pub struct Args {
    /// Replace only this Service's pods [default: those of every Service]
    #[arg(value_parser = super::release::service_name, conflicts_with = "all_namespaces")]
    service: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// Show what would be replaced, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long a replacement may take to turn Ready
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = super::span)]
    timeout: Duration,
    /// How long an old pod runs on, out of its Services [default: their drain; of a range, its MAX]
    #[arg(long, value_name = "DURATION", value_parser = super::span)]
    drain: Option<Duration>,
}

impl Args {
    pub async fn run(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let (api, namespace) = self.scope.open(cluster).await?;
        let namespace = namespace.as_deref();
        let survey = Survey::take(&api, namespace).await?;
        let work = self.choose(&survey, namespace)?;
        if work.is_empty() {
            ensure!(
                !survey.is_untold,
                "cannot tell whether a pod needs replacing: {UNTOLD}"
            );
            return super::print(
                "No pod needs replacing. readygate check says whether anything else is amiss.\n",
            );
        }
        let mut unfinished = 0;
        let mut conclude = |workload: &Workload, result| {
            let Err(obstacle) = result else {
                return Ok(());
            };
            unfinished += 1;
            report(workload, &work[workload], &obstacle)
        };

        let (api, survey) = (&api, &survey);
        let plans = stream::iter(&work).map(|(workload, pods)| async move {
            let looker = Looker::new(api, survey, workload);
            let mut replacement = Replacement::new(looker, self.run_for(survey, workload, pods));
            (replacement.plan(self.dry_run).await, replacement)
        });
        let mut plans = plans.buffered(SIDE_BY_SIDE);
        let mut planned = Vec::new();
        while let Some((plan, replacement)) = plans.next().await {
            match plan {
                Ok(drains) => planned.push((drains, replacement)),
                Err(obstacle) => conclude(replacement.workload(), Err(obstacle))?,
            }
        }
        planned.sort_by_key(|(drains, _)| std::cmp::Reverse(*drains));
        if !planned.is_empty() {
            super::print(format!(
                "{}, side by side: the drains take {}, besides the time that new pods need to turn Ready.\n",
                count(planned.len(), "Deployment"),
                duration::show(in_all(planned.iter().map(|(drains, _)| *drains)))
            ))?;
        }

        let runs = stream::iter(planned).map(|(_, replacement)| async move {
            (
                replacement.workload(),
                replacement.carry_out(self.dry_run).await,
            )
        });
        let mut runs = runs.buffer_unordered(SIDE_BY_SIDE);
        while let Some((workload, result)) = runs.next().await {
            conclude(workload, result)?;
        }
        ensure!(
            unfinished == 0,
            "pods of {} still lack their gate or drain",
            count(unfinished, "workload")
        );
        Ok(())
    }

    /// The pods to replace, and those that an earlier run left behind, by workload.
    fn choose<'a>(
        &self,
        survey: &'a Survey,
        namespace: Option<&str>,
    ) -> anyhow::Result<BTreeMap<&'a Workload, Vec<&'a LivePod>>> {
        let catalog = &survey.index.catalog;
        let service = namespace
            .zip(self.service.as_deref())
            .map(|(namespace, name)| {
                let key = Key::new(namespace, name);
                (catalog.service(&key)).with_context(|| format!("there is no Service {key}"))
            });
        let service = service.transpose()?;
        let mut work = BTreeMap::<_, Vec<_>>::new();
        for live in survey.pods.values() {
            let is_chosen = match &live.mark {
                Some(mark) => {
                    live.is_stray()
                        && service.is_none_or(|one| mark.services.contains(&one.key.name))
                }
                None => {
                    live.audit.replacing_helps && service.is_none_or(|one| one.selects(&live.pod))
                }
            };
            if is_chosen {
                work.entry(&live.workload).or_default().push(live);
            }
        }
        if let Some(name) = namespace.filter(|name| work.is_empty() && !catalog.is_enabled(name)) {
            bail!(
                "a new pod would get nothing: {}",
                why_disabled(catalog, name)
            );
        }
        Ok(work)
    }

    fn run_for(&self, survey: &Survey, workload: &Workload, pods: &[&LivePod]) -> Run {
        let mut run = Run::default();
        (run.timeout, run.drain) = (self.timeout, self.drain);
        run.chosen = pods.iter().map(|live| live.pod.uid.clone()).collect();
        let all = survey
            .pods
            .values()
            .filter(|live| live.workload == *workload);
        let others = all
            .map(|live| &live.pod.uid)
            .filter(|uid| !run.chosen.contains(*uid));
        run.passed_over = others.cloned().collect();
        run
    }
}

/// How long these waits take, if each begins as soon as there is room.
fn in_all(waits: impl Iterator<Item = Duration>) -> Duration {
    let mut lanes = [Duration::ZERO; SIDE_BY_SIDE];
    for wait in waits {
        lanes[0] = lanes[0].saturating_add(wait);
        lanes.sort();
    }
    lanes[SIDE_BY_SIDE - 1]
}

fn say(workload: &Workload, what: &str) -> anyhow::Result<()> {
    super::print(format!("{workload}: {}\n", plain(what)))
}

fn report(workload: &Workload, pods: &[&LivePod], obstacle: &Obstacle) -> anyhow::Result<()> {
    match obstacle {
        Obstacle::Failed(_) => say(workload, &format!("stopped: {obstacle}"))?,
        _ => say(workload, &format!("left alone: {obstacle}"))?,
    }
    if let Obstacle::Unsafe(_) = obstacle {
        let command = plain(&workload.restart_command(pods));
        super::print(format!(
            "  An ordinary restart, which can lose requests: {command}\n"
        ))?;
    }
    Ok(())
}
