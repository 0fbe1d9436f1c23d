//! `readygate uninstall`.
//!
//! Every step may be repeated. The ClusterRoleBinding goes last, because it tells a later run
//! which namespace the install is in, and that there is still work to do.

mod dependents;
mod held;
mod objects;

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::time::{Instant, sleep};

use super::kubeconfig::Cluster;
use super::live;
use super::output::{plain, remark};
use super::release::Sweep;
use crate::app::cluster::api::{Api, api_resource};
use crate::app::install::{CA_SECRET, Install, NAME};
use crate::app::model::duration;
use crate::app::model::early::Slice;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::pool::contents::Found;
use crate::app::model::settings::plan::Missing;
use crate::app::wire::{Wire, record};
use objects::Object;

const POLL: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The namespace that readygate is installed in [default: where it is found]
    #[arg(short, long, value_parser = super::namespace_name)]
    namespace: Option<String>,
    /// Go on even though pools or early endpoints depend on readygate
    #[arg(long)]
    force: bool,
    /// Show what would be opened and deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to look out for pods that were on their way when the webhook went
    // The API server gives up on a creation after 34 s.
    #[arg(long, value_name = "DURATION", default_value = "35s", value_parser = super::span)]
    linger: Duration,
    /// How long to wait for a deleted object to go
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = super::span)]
    timeout: Duration,
}

struct Uninstall {
    args: Args,
    api: Api,
    home: String,
    /// The objects that an install is made of, and the two that a replica adds.
    objects: Vec<Object>,
}

impl Args {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let api = Api::new(cluster.client().await?, None);
        let home = match (live::home(&api).await?, &self.namespace) {
            (Some(found), Some(given)) if found != *given => {
                bail!("readygate is installed in namespace {found}, not in {given}")
            }
            (found, given) => found.or(given.clone()).unwrap_or(NAME.into()),
        };
        let manifests = Install::new(&home).objects()?;
        let mut objects: Vec<_> = manifests.iter().map(Object::of_manifest).collect();
        objects.extend([
            Object::new("coordination.k8s.io/v1", "Lease", Key::new(&*home, NAME)),
            Object::new("v1", "Secret", Key::new(&*home, CA_SECRET)),
        ]);
        let objects = without_namesakes(&api, objects).await?;
        let uninstall = Uninstall {
            args: self,
            api,
            home,
            objects,
        };
        uninstall.check_rights().await?;
        let is_installed = uninstall.is_installed().await?;
        super::print(held::text(live::list::<Pod>(&uninstall.api, None).await?))?;
        uninstall.check_dependents(is_installed).await?;
        let result = uninstall.run(is_installed).await;
        result.context("the uninstall is not finished, and is safe to run again")
    }
}

/// Drops, and names, the objects that have one of the install's names and are somebody else's.
async fn without_namesakes(api: &Api, objects: Vec<Object>) -> anyhow::Result<Vec<Object>> {
    let mut ours = Vec::new();
    for object in objects {
        // With `--url` or `--tls-dir` an install lacks these, which leaves their names free.
        let may_be_theirs =
            ["Secret", "Service", "Deployment", "PodDisruptionBudget"].contains(&object.kind());
        if may_be_theirs
            && object
                .metadata(api)
                .await?
                .is_some_and(|metadata| !objects::has_our_label(&metadata))
        {
            super::print(format!(
                "{object} kept: it lacks the label app.kubernetes.io/name=readygate\n"
            ))?;
        } else {
            ours.push(object);
        }
    }
    Ok(ours)
}

fn objects_of(slices: Vec<Slice>) -> Vec<Object> {
    let object = |slice: Slice| Object::of_resource(Slice::RESOURCE, slice.key);
    slices.into_iter().map(object).collect()
}

impl Uninstall {
    /// Whoever stops the controller must be able to open the gates in its place.
    async fn check_rights(&self) -> anyhow::Result<()> {
        for (verb, subresource) in [("list", ""), ("get", ""), ("patch", "status")] {
            ensure!(
                live::may(&self.api, verb, subresource, None).await?,
                "nothing was changed: opening the gates takes the rights to list and get pods, and to patch pods/status, in every namespace"
            );
        }
        Ok(())
    }

    async fn check_dependents(&self, is_installed: bool) -> anyhow::Result<()> {
        let (index, unread) = live::catalog(&self.api, &self.home, None).await?;
        ensure!(
            !unread.contains(&Missing::Balancer),
            "nothing was changed: you may not list Balancers"
        );
        let records = live::list::<Found>(&self.api, Some(&self.home)).await?;
        let records = Vec::from_iter(records.into_iter().flatten());
        let (_, slices) = self.slices().await?;
        let dependents = dependents::list(&index.catalog, &records, &slices, is_installed);
        if self.args.force {
            for line in &dependents {
                remark(&format!("Warning: {line}"));
            }
        } else if !dependents.is_empty() {
            let lines = dependents.iter().map(|line| format!("  {}\n", plain(line)));
            bail!(
                "nothing was changed, because these depend on readygate:\n{}Hand each pool to another registrar and set its Balancer to mode Observe (then reload an HAProxy, to drop readygate's servers), and point each route at the real Service before you remove targets-of; or pass --force. Do not set balancer=none: that empties the pool.",
                lines.collect::<String>()
            );
        }
        Ok(())
    }

    /// Whether any part of an install is left.
    async fn is_installed(&self) -> anyhow::Result<bool> {
        for object in &self.objects {
            if object.kind() != "Namespace" && object.metadata(&self.api).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn run(&self, is_installed: bool) -> anyhow::Result<()> {
        self.delete(&self.of_kinds(&["MutatingWebhookConfiguration"]))
            .await?;
        let lingers = is_installed && !self.args.dry_run;
        let last_arrival = Instant::now() + self.args.linger * u32::from(lingers);

        // The gates open meanwhile, so that no pod waits for a removal that is slow or fails.
        let removing = Cell::new(true);
        let removal = async {
            let result = self.remove().await;
            removing.set(false);
            result
        };
        let sweeps = async {
            loop {
                let is_last = !lingers || (!removing.get() && Instant::now() >= last_arrival);
                match self.open_gates().await {
                    result if is_last => return result,
                    Err(error) => remark(&format!("Warning: {error:#}; trying again")),
                    Ok(()) => {}
                }
                let left = last_arrival.saturating_duration_since(Instant::now());
                sleep(SWEEP_EVERY.min(if removing.get() { SWEEP_EVERY } else { left })).await;
            }
        };
        if lingers {
            remark(&format!(
                "Opening gates for at least {}: a pod may have passed the webhook and not be stored yet.",
                duration::show(self.args.linger)
            ));
        }
        let (removed, opened) = tokio::join!(removal, sweeps);
        opened.and(removed)?;

        self.delete(&self.of_kinds(&["ClusterRoleBinding"])).await?;
        match (is_installed, self.args.dry_run) {
            (false, _) => super::print("readygate is not installed.\n"),
            (true, false) => super::print("readygate is uninstalled.\n"),
            (true, true) => Ok(()),
        }
    }

    async fn open_gates(&self) -> anyhow::Result<()> {
        let sweep = Sweep {
            api: &self.api,
            service: None,
            by: "readygate uninstall",
            dry_run: self.args.dry_run,
        };
        let outcome = sweep.over(live::list::<Pod>(&self.api, None).await?).await;
        super::print(outcome.text(sweep.dry_run))?;
        outcome.check()
    }

    /// Stops the controller, and deletes everything but the ClusterRoleBinding.
    async fn remove(&self) -> anyhow::Result<()> {
        // Without its RoleBinding no replica can renew the Lease, not even one outside the
        // cluster or on a node that is cut off.
        let controller = self.of_kinds(&["Deployment", "RoleBinding"]);
        self.delete(&controller).await?;
        self.wait_for_lease_to_lapse().await?;
        // Nothing would end them now, and their nodes would swallow traffic once their pods had stopped.
        self.delete(&objects_of(self.slices().await?.0)).await?;
        // Deleting a definition holds up the garbage collector, which these are waiting for.
        let service = self.of_kinds(&["Service"]);
        self.delete(&service).await?;
        self.wait_until_gone(&[controller, service].concat())
            .await?;

        let mut rest = objects_of(self.slices().await?.1);
        rest.extend(self.records().await?);
        let later = ["Namespace", "ClusterRoleBinding"];
        let objects = self.objects.iter().rev();
        rest.extend((objects.filter(|object| !later.contains(&object.kind()))).cloned());
        let namespace = self.namespace_if_ours(&rest).await?;
        rest.extend(namespace);
        // A dry run would name the earlier ones again. A real one catches any that came back.
        let earlier = [
            "MutatingWebhookConfiguration",
            "Deployment",
            "RoleBinding",
            "Service",
        ];
        rest.retain(|object| !self.args.dry_run || !earlier.contains(&object.kind()));
        self.delete(&rest).await?;
        self.wait_until_gone(&rest).await
    }

    /// The stand-ins, on which no route depends, and the early endpoints.
    async fn slices(&self) -> anyhow::Result<(Vec<Slice>, Vec<Slice>)> {
        let slices = live::list::<Slice>(&self.api, None).await?.into_iter();
        Ok(slices.partition(|slice| {
            slice.owner.is_none() && matches!(&slice.shape.ports[..], [port] if &*port.name == NAME)
        }))
    }

    /// By label alone, so that a record which cannot be read goes too.
    async fn records(&self) -> anyhow::Result<Vec<Object>> {
        let maps = api_resource(Found::RESOURCE);
        let found = self
            .api
            .list_metadata(&maps, &self.home, Some(record::LABEL))
            .await;
        let names = found
            .map_err(live::cause)?
            .into_iter()
            .filter_map(|map| map.name);
        let keys = names.map(|name| Key::new(&*self.home, name));
        Ok(keys
            .map(|key| Object::of_resource(Found::RESOURCE, key))
            .collect())
    }

    /// The Namespace, if the install made it and nobody else has put anything there.
    async fn namespace_if_ours(&self, ours: &[Object]) -> anyhow::Result<Option<Object>> {
        let Some(namespace) = self.of_kinds(&["Namespace"]).pop() else {
            return Ok(None);
        };
        let why = match namespace.metadata(&self.api).await? {
            None => return Ok(None),
            Some(metadata) if metadata.deletion_timestamp.is_some() => return Ok(Some(namespace)),
            Some(metadata) if !objects::has_our_label(&metadata) => {
                "it lacks the label app.kubernetes.io/name=readygate".into()
            }
            Some(_) => match objects::strangers(&self.api, &self.home, ours).await {
                Ok(strangers) if strangers.is_empty() => return Ok(Some(namespace)),
                Ok(strangers) => {
                    let names: Vec<_> = strangers.iter().take(10).map(Object::to_string).collect();
                    let more = if strangers.len() > 10 {
                        " and more"
                    } else {
                        ""
                    };
                    format!("it also holds {}{more}", names.join(", "))
                }
                Err(error) => format!("cannot tell what else it holds: {error:#}"),
            },
        };
        super::print(format!("{namespace} kept: {}\n", plain(&why)))?;
        Ok(None)
    }

    /// Once the Lease has stood still for as long as it lasts, no replica has the right to write.
    async fn wait_for_lease_to_lapse(&self) -> anyhow::Result<()> {
        let began = Instant::now();
        let (mut seen, mut since) = (None, began);
        while !self.args.dry_run
            && let Some(lease) = live::lease(&self.api, &self.home).await?
        {
            let spec = lease.spec.unwrap_or_default();
            let seconds = spec.lease_duration_seconds.unwrap_or_default().clamp(1, 60);
            let lasts = Duration::from_secs(seconds.unsigned_abs().into());
            if seen.as_ref() != Some(&spec) {
                ensure!(
                    began.elapsed() < 2 * lasts,
                    "the replica {} still renews the Lease with rights of its own; stop it",
                    plain(spec.holder_identity.as_deref().unwrap_or_default())
                );
                (seen, since) = (Some(spec), Instant::now());
            } else if since.elapsed() >= lasts {
                break;
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    fn of_kinds(&self, kinds: &[&str]) -> Vec<Object> {
        let objects = self.objects.iter();
        let chosen = objects.filter(|object| kinds.contains(&object.kind()));
        chosen.cloned().collect()
    }

    async fn delete(&self, objects: &[Object]) -> anyhow::Result<()> {
        for object in objects {
            match object.metadata(&self.api).await? {
                Some(metadata) if metadata.deletion_timestamp.is_some() => {}
                Some(_) if self.args.dry_run => {
                    super::print(format!("{object} deleted (dry run)\n"))?
                }
                Some(_) => {
                    object.delete(&self.api).await?;
                    super::print(format!("{object} deleted\n"))?;
                }
                None => {}
            }
        }
        Ok(())
    }

    async fn wait_until_gone(&self, objects: &[Object]) -> anyhow::Result<()> {
        let deadline = Instant::now() + self.args.timeout;
        for object in objects.iter().filter(|_| !self.args.dry_run) {
            while let Some(metadata) = object.metadata(&self.api).await? {
                ensure!(
                    metadata.deletion_timestamp.is_some(),
                    "{object} was created again; stop whatever applies it, such as a GitOps tool"
                );
                ensure!(
                    Instant::now() < deadline,
                    "{object} is still being deleted after {}; look for a finalizer, or a pod on a dead node",
                    duration::show(self.args.timeout)
                );
                sleep(POLL).await;
            }
        }
        Ok(())
    }
}
