//! `readygate release`, and the sweep that `uninstall` shares with it.

use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use serde::Serialize;

use super::kubeconfig::Cluster;
use super::live::{self, Scope};
use super::output::{Output, count, remark};
use crate::app::cluster::api::{Api, Error};
use crate::app::cluster::conditions;
use crate::app::model::gate::{Decision, Reason};
use crate::app::model::key::{Key, Name};
use crate::app::model::names;
use crate::app::model::pod::Pod;
use crate::app::model::service::Service;

const AT_ONCE: usize = 16;
const ATTEMPTS: u32 = 8;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["service", "namespace", "all_namespaces"]))]
pub struct Args {
    /// Open only this Service's gate [default: every closed gate, the group gate too]
    #[arg(value_parser = service_name, conflicts_with = "all_namespaces")]
    service: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// Show what would be opened, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

/// Which gates to open, and how.
#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    pub api: &'a Api,
    pub service: Option<&'a str>,
    /// The command, for the conditions' message.
    pub by: &'a str,
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub released: Vec<Released>,
    pub failures: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Released {
    namespace: Name,
    name: Name,
    gates: Vec<Name>,
    still_closed: Vec<Name>,
}

impl Args {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let (api, namespace) = self.scope.open(cluster).await?;
        let pods = live::list::<Pod>(&api, namespace.as_deref()).await?;

        // A slip of the finger must not look like a release that had nothing to do.
        if pods.is_empty() && namespace.is_some() {
            live::namespaces(&api, namespace.as_deref()).await?;
        }
        if let Some((namespace, name)) = namespace.as_deref().zip(self.service.as_deref())
            && pods.iter().all(|pod| pod.service_gate(name).is_none())
        {
            let key = Key::new(namespace, name);
            let service = api.get::<Service>(&key).await.map_err(live::cause)?;
            service
                .with_context(|| format!("there is no Service {key}, and no pod has its gate"))?;
        }

        let sweep = Sweep {
            api: &api,
            service: self.service.as_deref(),
            by: "readygate release",
            dry_run: self.dry_run,
        };
        let outcome = sweep.over(pods).await;
        self.output
            .print(&outcome, |outcome| outcome.text(self.dry_run))?;
        if outcome.released.is_empty() && outcome.failures.is_empty() {
            remark("No gate is closed.");
        }
        outcome.check()
    }
}

/// Takes a name as `kubectl get -o name` prints it, too.
pub fn service_name(text: &str) -> Result<String, &'static str> {
    let mut prefixes = ["service/", "services/", "svc/", names::SERVICE_GATE].into_iter();
    let name = prefixes.find_map(|prefix| text.strip_prefix(prefix));
    Some(name.unwrap_or(text).to_owned())
        .filter(|name| names::is_object_name(name))
        .ok_or("expected the name of a Service, such as web")
}

impl Sweep<'_> {
    /// Opens the pods' gates. A pod that fails stops no other.
    pub async fn over(self, mut pods: Vec<Pod>) -> Outcome {
        pods.sort_by(|a, b| a.key.cmp(&b.key));
        let attempt = |pod: Pod| async move { (pod.key.clone(), self.open(pod).await) };
        let mut results = stream::iter(pods).map(attempt).buffered(AT_ONCE);
        let mut outcome = Outcome::default();
        while let Some((key, result)) = results.next().await {
            match result {
                Ok(released) => outcome.released.extend(released),
                Err(error) => {
                    let failure = format!("pod {key}: {}", live::cause(error));
                    outcome.failures.push(failure);
                }
            }
        }
        outcome
    }

    async fn open(self, mut pod: Pod) -> Result<Option<Released>, Error> {
        let decision = Decision::new(Reason::Released, format!("opened by {}", self.by));
        let mut attempt = 0;
        loop {
            let Some(released) = closed_gates(&pod, self.service) else {
                return Ok(None);
            };
            if self.dry_run {
                return Ok(Some(released));
            }
            let gates = released.gates.iter();
            let decisions: Vec<_> = gates.map(|gate| (gate.clone(), decision.clone())).collect();
            attempt += 1;
            match conditions::write(self.api, &pod, &decisions).await {
                Ok(_) => return Ok(Some(released)),
                Err(error) if attempt == ATTEMPTS || !may_pass(&error) => return Err(error),
                Err(_) => tokio::time::sleep(Duration::from_millis(10 << attempt)).await,
            }
            match self.api.get::<Pod>(&pod.key).await {
                Ok(Some(fresh)) => pod = fresh,
                Ok(None) => return Ok(None),
                Err(error) if may_pass(&error) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Whether another attempt may succeed.
fn may_pass(error: &Error) -> bool {
    error.is_stale()
        || matches!(error, Error::Call(kube::Error::Api(status)) if matches!(status.code, 429 | 500..))
}

/// An open gate keeps its reason, so a complete group stays under the controller's care.
fn closed_gates(pod: &Pod, service: Option<&str>) -> Option<Released> {
    let (mut gates, mut still_closed) = (Vec::new(), Vec::new());
    for gate in pod.gates.iter().filter(|gate| !gate.is_open()) {
        if service.is_none() || gate.service() == service {
            gates.push(gate.name.clone());
        } else {
            still_closed.push(gate.name.clone());
        }
    }
    (!gates.is_empty() && !pod.is_leaving()).then(|| Released {
        namespace: pod.key.namespace.clone(),
        name: pod.key.name.clone(),
        gates,
        still_closed,
    })
}

impl Outcome {
    pub fn text(&self, dry_run: bool) -> String {
        let line = |pod: &Released| {
            let (namespace, name, gates) = (&pod.namespace, &pod.name, pod.gates.join(", "));
            let rest = match &pod.still_closed[..] {
                [] => String::new(),
                others => format!("; still held by {}", others.join(", ")),
            };
            let dry_run = if dry_run { " (dry run)" } else { "" };
            format!("Pod {namespace}/{name} released: {gates}{rest}{dry_run}\n")
        };
        self.released.iter().map(line).collect()
    }

    /// Names each failure, and fails if there is one.
    pub fn check(&self) -> anyhow::Result<()> {
        for failure in &self.failures {
            remark(failure);
        }
        if !self.failures.is_empty() {
            bail!(
                "{} could not be released",
                count(self.failures.len(), "pod")
            );
        }
        Ok(())
    }
}
