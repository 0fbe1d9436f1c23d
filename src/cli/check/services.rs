//! The checks of Namespaces, Services, Balancers and pools.

use std::collections::BTreeSet;

use super::report::Check;
use crate::app::cli::summary::why_disabled;
use crate::app::cli::survey::Survey;
use crate::app::cli::survey::service::{LiveService, pool_trouble};
use crate::app::cli::survey::serving::UNTOLD;
use crate::app::install::NAME;
use crate::app::model::key::Key;
use crate::app::model::names::INJECT;
use crate::app::model::settings::plan::{Missing, namespace_problems};
use crate::app::wire::findings::{Pool, PoolState};

const HIDDEN: &str = "you may not list Balancers, and no replica said";

fn label(namespace: &str, value: &str) -> String {
    format!("kubectl label namespace {namespace} {INJECT}={value} --overwrite")
}

fn set_auto(Key { namespace, name }: &Key) -> String {
    format!("kubectl annotate service -n {namespace} {name} readygate.io/drain=auto --overwrite")
}

/// How to get the webhook called for the pods of a namespace.
fn enable(survey: &Survey, namespace: &str) -> String {
    let home = survey.installed.as_ref().map_or(NAME, |it| &it.home);
    match [home, "kube-system"].contains(&namespace) {
        true => "run the workloads in another namespace".into(),
        false => label(namespace, "enabled"),
    }
}

/// `scope` is the namespace that was asked about, or `None` for all.
pub fn namespaces(survey: &Survey, services: &[LiveService], scope: Option<&str>) -> Vec<Check> {
    let catalog = &survey.index.catalog;
    let mut all: Vec<_> = catalog.namespaces().collect();
    all.sort_by_key(|namespace| &namespace.key);

    let title = match scope {
        None => "some namespace is enabled, and none has a bad setting",
        Some(_) => "the namespace is enabled, and has no bad setting",
    };
    let mut enabled = Check::new("namespace", title);
    enabled.looked();
    match scope {
        _ if all.iter().any(|one| catalog.is_enabled(&one.key.name)) => {}
        Some(name) => enabled.fail(why_disabled(catalog, name), enable(survey, name)),
        None => enabled.fail(
            format!("no namespace has the label {INJECT}"),
            label("NAME", "enabled"),
        ),
    }
    for namespace in all {
        let problems = match survey.unread.contains(&Missing::Balancer) {
            true => namespace.annotations.problems.clone(),
            false => namespace_problems(catalog, namespace),
        };
        for problem in problems {
            let message = format!("Namespace {}: {problem}", namespace.key);
            enabled.fail(message, "correct the Namespace's label or annotation");
        }
    }

    let title = "where readygate routes the traffic, no pod is created without it";
    let mut strict = Check::new("required", title);
    for live in services.iter().filter(|live| live.is_enabled) {
        let key = &live.plan.service.key;
        let is_required = survey.required.contains(&key.namespace);
        let what = if live.findings.registers {
            "is in Register mode"
        } else if live.plan.service.annotations.targets_of.is_some() {
            "has early endpoints"
        } else {
            if live.is_in_doubt && !is_required {
                strict.skip(HIDDEN);
            }
            continue;
        };
        strict.looked();
        if !is_required {
            strict.warn(
                format!("Service {key} {what}, so a rollout while readygate is down would leave it with no traffic"),
                label(&key.namespace, "required"),
            );
        }
    }
    vec![enabled, strict]
}

pub fn settings(survey: &Survey, services: &[LiveService]) -> Vec<Check> {
    let mut valid = Check::new("settings", "every Service's settings are valid");
    let mut asks = Check::new(
        "coverage",
        "every Service asks for a gate or a drain, or opts out",
    );
    let mut local = Check::new(
        "local",
        "every Service with externalTrafficPolicy: Local has the hook",
    );
    let mut early = Check::new("early-endpoints", "early endpoints list every Ready pod");
    let mut any_asks = false;
    for live in services {
        let (service, key) = (&live.plan.service, &live.plan.service.key);
        for problem in &live.findings.problems {
            let advice = "correct the annotation, or create what it names";
            valid.fail(format!("Service {key}: {problem}"), advice);
        }
        if let Some(problem) = live.passed_over(survey) {
            valid.fail(
                format!("Service {key}: {problem}"),
                enable(survey, &key.namespace),
            );
        }
        if live.is_in_doubt {
            valid.skip(HIDDEN);
        }
        if live.summary.asks_for_something() {
            valid.looked();
            any_asks |= live.is_enabled;
        }
        if live.asks_for_nothing() {
            asks.warn(
                format!("Service {key} asks for nothing, so its rollouts can lose requests"),
                format!("{}; none says that it needs nothing", set_auto(key)),
            );
        }
        let skipped = live.skipped_pods(&survey.index.catalog).into_iter();
        let skipped = skipped.filter_map(|pod| Some(&survey.pods.get(&pod.key)?.workload));
        for workload in BTreeSet::from_iter(skipped) {
            asks.warn(
                format!("{workload} has only the headless Service {}, which a default skips, so it gets no drain", key.name),
                format!("{}; none says that it needs nothing", set_auto(key)),
            );
        }
        if live.summary.changes_pods() {
            if !service.selector.is_empty() && !live.running.iter().any(|pod| pod.ready) {
                asks.warn(
                    format!("Service {key} selects no pod that is Ready"),
                    "unless its workload is scaled to zero, look at its selector, and at readygate status",
                );
            } else if service.tolerates_unready() && service.annotations.drain.is_none() {
                asks.warn(
                    format!("Service {key} publishes unready pods, so it asks for no drain, and sends to a pod whatever its gate says"),
                    "keep clients on another Service, or set readygate.io/drain; none says that it needs no drain",
                );
            }
        }
        if live.is_enabled && service.local {
            match live.plan.settings.hook_range() {
                Some(_) => local.looked(),
                None if survey.is_untold && service.annotations.drain.is_none() => local.skip(UNTOLD),
                None => local.warn(
                    format!("Service {key} lacks drain: auto, so it loses requests when a Node's last pod goes, whatever its sleep"),
                    set_auto(key),
                ),
            }
        }
        if service.annotations.targets_of.is_some() {
            early.looked();
            if !survey.has_slices {
                early.skip("you may not list EndpointSlices");
            }
            if let Some(gap) = live.early_gap() {
                early.fail(
                    format!("Service {key}: {gap}"),
                    "see that a replica leads, and read its log",
                );
            }
        }
    }
    if any_asks {
        asks.looked();
    } else if survey.is_untold {
        asks.skip(UNTOLD);
    } else if asks.findings.is_empty() {
        asks.warn(
            "no Service of an enabled namespace asks for anything, so nothing is protected",
            "annotate a Service or its Namespace readygate.io/drain=auto",
        );
    }
    vec![valid, asks, local, early]
}

/// With no `scope`, Balancers that no Service names count too.
pub fn balancers(survey: &Survey, services: &[LiveService], scope: Option<&str>) -> Vec<Check> {
    let mut reachable = Check::new("reachable", "every Balancer is reachable");
    let mut pools = Check::new(
        "pools",
        "every pool exists, and sends traffic to every Ready pod",
    );
    let mut backup = Check::new("backup", "every HAProxy backend has a backup server");
    let mut failing = std::collections::BTreeMap::new();
    for balancer in survey.index.catalog.balancers().filter(|_| scope.is_none()) {
        match balancer.failure() {
            Some(why) => drop(failing.insert(balancer.key.name.clone(), why.to_owned())),
            None if balancer.status.conditions.is_empty() => {
                reachable.skip(format!(
                    "no leader has called Balancer {} yet",
                    balancer.key
                ));
            }
            None => reachable.looked(),
        }
    }
    for live in services {
        let name = &live.summary.balancer;
        if let Some(why) = &live.findings.unreachable {
            failing.entry(name.clone()).or_insert(why.clone());
        }
        if let Some(Err(why)) = live.answer {
            reachable.skip(why);
            pools.skip(why);
            if live.findings.registers || live.is_in_doubt {
                backup.skip(why);
            }
        }
        for pool in &live.findings.pools {
            reachable.looked();
            if pool.state == PoolState::Unreachable {
                failing.entry(name.clone()).or_insert(pool.message.clone());
            }
            judge_pool(&mut pools, live, pool);
            match pool.has_backup {
                Some(false) => backup.warn(
                    format!("backend {} of Balancer {name} has none, so a reload loses requests until its servers are added again", pool.name),
                    "add a line such as `server fallback NODE:NODE_PORT backup` to the backend",
                ),
                Some(true) => backup.looked(),
                None => {}
            }
        }
    }
    for (name, why) in failing {
        let advice = format!(
            "check the addresses and credentials of Balancer {name}, and that readygate's pods may reach it"
        );
        reachable.fail(format!("Balancer {name}: {why}"), advice);
    }
    vec![reachable, pools, backup]
}

fn judge_pool(check: &mut Check, live: &LiveService, pool: &Pool) {
    let Some(trouble) = pool_trouble(pool) else {
        return check.looked();
    };
    let message = format!("Service {}: {trouble}", live.plan.service.key);
    match pool.state {
        PoolState::Serving | PoolState::NoPods => {}
        PoolState::Unreachable => check.skip(format!("pool {} could not be read", pool.name)),
        PoolState::Checking => check.warn(message, "run this again once the balancer's checks have ended"),
        PoolState::Unknown => check.fail(
            message,
            "create the pool, or correct readygate.io/pool; a Service that needs none takes readygate.io/balancer=none",
        ),
        PoolState::Lacking if live.findings.registers => check.fail(
            message,
            "look at the balancer's health check; if the pod is not listed, at the Service's Events and the leader's log",
        ),
        PoolState::Lacking => check.fail(
            message,
            "look at the balancer's health check; if the pod is not listed, at whatever registers the pods",
        ),
    }
}
