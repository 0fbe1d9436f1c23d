//! `readygate protect`.

mod labels;
mod obstacle;
mod replace;
mod workload;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use self::labels::Policy;
use self::obstacle::Obstacle;
use self::replace::{Freed, Replacement};
use super::kubeconfig::Cluster;
use super::live::{self, Scope};
use super::output::{count, plain};
use super::summary::why_disabled;
use super::survey::Survey;
use super::survey::pod::{LivePod, Workload};
use crate::app::model::key::Key;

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
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let (api, namespace) = self.scope.open(cluster).await?;
        let namespace = namespace.as_deref();
        let survey = Survey::take(&api, namespace).await?;
        let work = self.choose(&survey, namespace)?;
        if work.is_empty() {
            return super::print(
                "No pod needs replacing. readygate check says whether anything else is amiss.\n",
            );
        }
        // A policy in another namespace can select these pods too.
        let policies = match live::list_if_allowed::<Policy>(&api, None).await? {
            None => live::list_if_allowed::<Policy>(&api, namespace).await?,
            all => all,
        };

        let mut unfinished = 0;
        for (workload, pods) in &work {
            let replacement = Replacement {
                api: &api,
                survey: &survey,
                policies: policies.as_deref().unwrap_or_default(),
                workload,
                timeout: self.timeout,
                drain: self.drain,
            };
            let Err(obstacle) = self.protect(&replacement, pods, policies.as_deref()).await else {
                continue;
            };
            unfinished += 1;
            match obstacle {
                Obstacle::Failed(_) => replacement.say(&format!("stopped: {obstacle}"))?,
                _ => replacement.say(&format!("left alone: {obstacle}"))?,
            }
            if let Obstacle::Unsafe(_) = obstacle {
                let command = plain(&obstacle::restart_command(workload, pods));
                super::print(format!(
                    "  An ordinary restart, which can lose requests: {command}\n"
                ))?;
            }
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

    async fn protect(
        &self,
        replacement: &Replacement<'_>,
        pods: &[&LivePod],
        policies: Option<&[Policy]>,
    ) -> Result<(), Obstacle> {
        let Replacement {
            api,
            survey,
            workload,
            ..
        } = replacement;
        obstacle::of_kind(workload)?;
        // Whoever frees a pod must be able to delete it.
        for verb in ["patch", "delete"] {
            if !live::may(api, verb, "", Some(&workload.key.namespace)).await? {
                return Err(Obstacle::Premature(format!("you may not {verb} its pods")));
            }
        }
        let (mut strays, mut old) = (Vec::new(), Vec::new());
        for live in pods {
            match live.mark.clone() {
                Some(mark) => strays.push(Freed {
                    pod: (*live.pod).clone(),
                    mark,
                }),
                None => old.push(*live),
            }
        }
        if !strays.is_empty() {
            let strays_left = format!("{} that an earlier run left", count(strays.len(), "pod"));
            if self.dry_run {
                replacement.say(&format!("would finish with {strays_left} (dry run)"))?;
            } else {
                replacement.say(&format!("finishing with {strays_left}"))?;
                replacement.finish(strays).await?;
            }
        }

        // An unready pod goes first: the Deployment cannot spare a Ready one while it has that.
        old.sort_by_key(|live| live.pod.ready);
        let mut left = &old[..];
        while !left.is_empty() {
            // Anew for each batch, since the Deployment may have changed, or readygate gone down.
            let deployment = replacement.deployment().await?;
            let deployment = deployment.context("there is no such Deployment")?;
            let surge = obstacle::of_deployment(api, survey, policies, &deployment, left).await?;
            let plan = format!(
                "{}, {} at a time",
                count(old.len(), "pod"),
                surge.min(old.len())
            );
            if self.dry_run {
                let names = Vec::from_iter(old.iter().map(|live| &*live.pod.key.name)).join(", ");
                return Ok(replacement.say(&format!("would replace {plan}: {names} (dry run)"))?);
            } else if left.len() == old.len() {
                replacement.say(&format!("replacing {plan}"))?;
            }
            let (batch, rest) = left.split_at(surge.min(left.len()));
            let mut freed = Vec::new();
            for live in batch {
                freed.extend(replacement.free(live).await?);
            }
            replacement.finish(freed).await?;
            left = rest;
        }
        if !self.dry_run {
            replacement.say(&format!("{} replaced", count(pods.len(), "pod")))?;
        }
        Ok(())
    }
}
