//! The checks of readygate itself. Each sees the thing work, rather than a setting that should make it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::report::Check;
use crate::app::cli::live;
use crate::app::cli::survey::{Survey, inquiry, serving};
use crate::app::cluster::api::Api;
use crate::app::model::pod::Pod;
use crate::app::wire::Wire;
use crate::app::wire::findings::ANNOTATION;

/// A leader renews the Lease every 2 s.
const RENEWS_WITHIN: Duration = Duration::from_secs(6);
const POLL: Duration = Duration::from_millis(250);

const RESTORE_THE_WAY: &str = "see that readygate's pods are Ready, and that no firewall or NetworkPolicy keeps the API server from their webhook port, 8443 by default; the API server's log has \"failed calling webhook\" and the cause";
const READ_THE_LOGS: &str = "see that readygate's pods run, and read their logs; meanwhile no gate opens, and no pool follows its pods";

/// Creates a pod in a dry run, with an annotation that the webhook warns of.
pub async fn webhook(api: &Api, survey: &Survey) -> Check {
    let mut check = Check::new("webhook", "the API server reaches the webhook");
    if (survey.installed.as_ref()).is_some_and(|installed| installed.webhook.is_none()) {
        let advice = "install readygate: readygate manifests --image IMAGE | kubectl apply -f -";
        check.fail("there is no MutatingWebhookConfiguration readygate", advice);
        return check;
    }
    let namespaces = serving::namespaces_to_probe(&survey.index.catalog, &survey.required);
    if namespaces.is_empty() {
        check.skip("the webhook is called only for a namespace that is enabled");
    }
    let pod = serving::probe();
    for namespace in &namespaces {
        let trial = match api.try_create(Pod::RESOURCE, namespace, &pod).await {
            Ok(trial) => trial,
            Err(error) => {
                let message = format!(
                    "a dry run in namespace {namespace} failed: {}",
                    live::cause(error)
                );
                check.fail(message, RESTORE_THE_WAY);
                continue;
            }
        };
        match trial.result {
            _ if trial.warnings.iter().any(|one| one.starts_with(ANNOTATION)) => check.looked(),
            Err(message) if message.contains("pods.readygate.io") => check.fail(
                format!("namespace {namespace} gets no new pods: {message}"),
                RESTORE_THE_WAY,
            ),
            Err(message) if trial.code == 403 && message.contains("cannot create") => check.skip(
                format!("you may not create pods in namespace {namespace}, and a dry run of that is the test"),
            ),
            Err(message) if trial.code != 422 || !message.contains("image") => check.skip(format!(
                "something else refused a dry run in namespace {namespace}: {message}"
            )),
            _ => check.fail(
                format!("a dry run of a pod in namespace {namespace} got no answer from readygate, so new pods get no gate and no drain"),
                RESTORE_THE_WAY,
            ),
        }
    }
    check
}

/// A replica is asked for a user who may not read the Lease.
pub async fn leader(api: &Api, survey: &Survey) -> Check {
    let mut check = Check::new("leader", "a replica leads");
    let has_leader = match &survey.installed {
        Some(installed) => lease_is_renewed(api, &installed.home).await.ok(),
        None => ask_a_replica(api, survey).await,
    };
    match has_leader {
        Some(true) => check.looked(),
        Some(false) => check.fail("no replica renews the Lease", READ_THE_LOGS),
        None => check.skip("you may not read the Lease, and no replica said"),
    }
    check
}

/// It waits to see a renewal, so this machine's clock does not matter.
async fn lease_is_renewed(api: &Api, home: &str) -> anyhow::Result<bool> {
    let renewed = async || {
        let spec = live::lease(api, home).await?.and_then(|lease| lease.spec);
        let held = spec.filter(|spec| {
            spec.holder_identity
                .as_ref()
                .is_some_and(|name| !name.is_empty())
        });
        anyhow::Ok(held.and_then(|spec| spec.renew_time))
    };
    let (first, give_up) = (renewed().await?, Instant::now() + RENEWS_WITHIN);
    while Instant::now() < give_up {
        sleep(POLL).await;
        let latest = renewed().await?;
        if latest.is_some() && latest != first {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn ask_a_replica(api: &Api, survey: &Survey) -> Option<bool> {
    if !survey.answers.is_empty() {
        let mut answers = survey.answers.values().flatten();
        return answers.find_map(|findings| findings.has_leader);
    }
    let catalog = &survey.index.catalog;
    let service =
        (catalog.services()).find(|service| catalog.is_enabled(&service.key.namespace))?;
    inquiry::ask(api, &service.key).await.ok()?.has_leader
}
