//! The checks of pods. They speak of workloads, since a pod's name says little and soon changes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::report::Check;
use crate::app::admission::audit::{self, Flaw};
use crate::app::cli::output::count;
use crate::app::cli::survey::Survey;
use crate::app::cli::survey::pod::{LivePod, Workload};
use crate::app::cli::survey::serving::UNTOLD;
use crate::app::clock;
use crate::app::model::gate;

/// A gate that has held a pod with ready containers for longer than this is worth a look.
const LONG_WAIT: Duration = Duration::from_secs(60);

pub fn checks(survey: &Survey, now: Timestamp) -> Vec<Check> {
    let mut gates = Check::new("gates", "every pod has its gate");
    let mut drains = Check::new("drains", "every pod has the drain that is asked for");
    let mut hooks = Check::new(
        "hook",
        "every pod that is to have readygate-hook can get it",
    );
    let mut settings = Check::new(
        "pod-settings",
        "the webhook has no other warning about a pod",
    );
    let mut waits = Check::new("waiting", "no gate has held a pod for long");
    let mut strays = Check::new("protect", "readygate protect has left no pod behind");

    let mut workloads = BTreeMap::<&Workload, Vec<&LivePod>>::new();
    for live in survey.pods.values() {
        let namespace = &live.pod.key.namespace;
        if live.is_stray() {
            strays.fail(
                format!(
                    "{}: pod {} is out of its ReplicaSet, and nothing else will delete it",
                    live.workload, live.pod.key.name
                ),
                format!(
                    "unless it is still running, run it again: readygate protect -n {namespace}"
                ),
            );
        } else if !live.pod.is_leaving() && survey.index.catalog.is_enabled(namespace) {
            workloads.entry(&live.workload).or_default().push(live);
        }
    }
    for (workload, pods) in workloads {
        let namespace = &workload.key.namespace;
        let is_local = |live: &&LivePod| survey.index.catalog.local_service_of(&live.pod).is_some();
        let replace = match &*workload.kind {
            "Deployment" if !pods.iter().any(is_local) => {
                format!("readygate protect -n {namespace}")
            }
            "Job" => "let the Job finish; the next one's pods get it".into(),
            _ => workload.restart_command(&pods),
        };
        let some = |number| format!("{workload}, {number} of {}", count(pods.len(), "pod"));
        for live in &pods {
            if !live.pod.gates.is_empty() {
                gates.looked();
                waits.looked();
                settings.looked();
            }
            if live.audit.asked_drain > 0 {
                drains.looked();
                settings.looked();
            }
            match live.pod.hook_range {
                Some(_) if survey.is_untold => hooks.skip(UNTOLD),
                Some(_) => hooks.looked(),
                None => {}
            }
        }
        let stuck = pods
            .iter()
            .filter_map(|live| live.delivery.failure.as_ref());
        for (failure, number) in tally(stuck) {
            hooks.fail(
                format!("{}: {failure}", some(number)),
                "let this namespace's pods pull and run that image, or give readygate another --hook-image; then delete the stuck pods",
            );
        }
        for (gate, number) in tally(pods.iter().flat_map(|live| &live.audit.missed_gates)) {
            gates.fail(
                format!("{}: created without {gate}", some(number)),
                &replace,
            );
        }
        let shortfalls = pods.iter().filter_map(|live| live.audit.drain.as_ref());
        for ((flaw, message), number) in tally(shortfalls.map(|one| (one.flaw, &one.message))) {
            let message = format!("{}: {message}", some(number));
            match flaw {
                Flaw::NoHook | Flaw::Outdated => drains.fail(message, &replace),
                Flaw::OwnLimit => drains.fail(
                    message,
                    "remove that setting from the pod template, or make it as long as the drain",
                ),
                Flaw::Unwrappable => drains.warn(
                    message,
                    "make that hook an exec, a sleep, or a plain httpGet with no host, which readygate runs after the drain",
                ),
                Flaw::OwnHook if pods.iter().any(|live| live.audit.asks_for_hook) => drains.warn(
                    message,
                    "remove what keeps readygate-hook out, which the warning about the pod names, or see that its own hook lasts as long as the drain",
                ),
                Flaw::OwnHook => drains.warn(
                    message,
                    "see that the hook lasts as long as the drain, or set readygate.io/drain=auto, which runs it afterwards",
                ),
            }
        }
        let exempt = pods
            .iter()
            .filter(|live| is_exempt_but_wanted(live, survey))
            .count();
        if exempt > 0 {
            gates.warn(
                format!(
                    "{}: exempt, so without what their Service asks for",
                    some(exempt)
                ),
                "unless that is meant, remove the label readygate.io/inject from the pod template",
            );
        }
        for ((gate, reason), number) in tally(pods.iter().flat_map(|live| live.given_up())) {
            gates.warn(
                format!(
                    "{}: {gate} opened as {reason}, without the balancer's word",
                    some(number)
                ),
                "kubectl get pod -o yaml says why; mend that, and the next rollout's pods wait for the balancer",
            );
        }
        for (warning, number) in tally(pods.iter().flat_map(|live| &live.warnings)) {
            let message = format!("{}: {warning}", some(number));
            match audit::can_give_hook(&survey.index.catalog) {
                false if warning.contains("--hook-") => hooks.fail(
                    message,
                    "apply readygate's manifests or chart again; outside the cluster, give it --hook-addr and --hook-image",
                ),
                _ => settings.warn(message, "correct the pod template"),
            }
        }
        for ((gate, reason), number) in tally(pods.iter().flat_map(|live| long_waits(live, now))) {
            waits.warn(
                format!(
                    "{}: held for over a minute by {gate}, as {reason}",
                    some(number)
                ),
                format!("readygate status -n {namespace} says what it waits for; mend that"),
            );
        }
    }
    vec![gates, drains, hooks, settings, waits, strays]
}

fn is_exempt_but_wanted(live: &LivePod, survey: &Survey) -> bool {
    let pod = &live.pod;
    pod.exempt && {
        let wants = survey.index.catalog.wants(&pod.key.namespace, &pod.labels);
        wants.drain > 0 || !wants.gates.is_empty()
    }
}

/// Each gate that has held the pod for long, and its reason.
fn long_waits(live: &LivePod, now: Timestamp) -> impl Iterator<Item = (&str, &str)> {
    let pod = &live.pod;
    let is_long =
        pod.containers_ready.is_some() && clock::between(gate::waiting_since(pod), now) > LONG_WAIT;
    let closed = pod
        .gates
        .iter()
        .filter(move |gate| is_long && !gate.is_open());
    closed.map(|gate| {
        let reason = gate.condition.as_ref().map(|condition| &*condition.reason);
        (&*gate.name, reason.unwrap_or("nobody has judged it"))
    })
}

/// How often each item comes.
fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}
