//! The checks of Namespaces, Services, Balancers and pools.

use super::report::Check;
use crate::app::cli::summary::{Summary, why_disabled};
use crate::app::cli::survey::{Survey, pool_trouble};
use crate::app::model::key::Name;
use crate::app::model::names::INJECT;
use crate::app::model::settings::plan::{Judge, Missing, Plan, namespace_problems};
use crate::app::wire::findings::{Pool, PoolState};

const HIDDEN: &str = "you may not list Balancers, and no replica said";

/// `scope` is the namespace that was asked about, or `""` for all.
pub fn namespaces(survey: &Survey, scope: &str, required: &[Name]) -> Vec<Check> {
    let catalog = &survey.index.catalog;
    let mut all: Vec<_> = catalog.namespaces().collect();
    all.sort_by_key(|namespace| &namespace.key);

    let title = match scope {
        "" => "some namespace is enabled, and none has a bad setting",
        _ => "the namespace is enabled, and has no bad setting",
    };
    let mut enabled = Check::new("namespace", title);
    enabled.looked();
    let label = |name: &str| format!("kubectl label namespace {name} {INJECT}=enabled --overwrite");
    match &all[..] {
        _ if all.iter().any(|one| catalog.is_enabled(&one.key.name)) => {}
        [one] if one.enabled => enabled.fail(
            why_disabled(scope, true),
            "run the workloads in another namespace",
        ),
        [_] => enabled.fail(why_disabled(scope, false), label(scope)),
        _ => enabled.fail(
            format!("no namespace has the label {INJECT}"),
            label("NAME"),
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
    for plan in survey.plans() {
        let key = &plan.service.key;
        if !catalog.is_enabled(&key.namespace) {
            continue;
        }
        let is_required = required.contains(&key.namespace);
        let what = if registers(survey, &plan) {
            "is in Register mode"
        } else if plan.service.annotations.targets_of.is_some() {
            "has early endpoints"
        } else {
            if survey.is_in_doubt(&plan) && !is_required {
                strict.skip(HIDDEN);
            }
            continue;
        };
        strict.looked();
        if !is_required {
            strict.warn(
                format!("Service {key} {what}, so a rollout while readygate is down would leave it with no traffic"),
                format!("kubectl label namespace {} {INJECT}=required --overwrite", key.namespace),
            );
        }
    }
    vec![enabled, strict]
}

fn registers(survey: &Survey, plan: &Plan) -> bool {
    match (survey.found(&plan.service.key), &plan.judge) {
        (Some(findings), _) => findings.registers,
        (None, Judge::Pools { balancer, .. }) => balancer.registers(),
        _ => false,
    }
}

pub fn settings(survey: &Survey) -> Vec<Check> {
    let mut valid = Check::new("settings", "every Service's settings are valid");
    let mut asks = Check::new(
        "coverage",
        "every Service asks for a gate or a drain, or opts out",
    );
    let mut early = Check::new("early-endpoints", "early endpoints list every Ready pod");
    let mut any_asks = false;
    for plan in survey.plans() {
        let key = &plan.service.key;
        for problem in survey.problems(&plan) {
            let advice = "correct the annotation, or create what it names";
            let advice = match problem.contains("lacks the label") {
                true => format!(
                    "kubectl label namespace {} {INJECT}=enabled --overwrite",
                    key.namespace
                ),
                false => advice.into(),
            };
            valid.fail(format!("Service {key}: {problem}"), advice);
        }
        if survey.is_in_doubt(&plan) {
            valid.skip(HIDDEN);
        }
        if Summary::of(&plan).asks_for_something() {
            valid.looked();
            any_asks |= survey.index.catalog.is_enabled(&key.namespace);
        }
        if survey.asks_for_nothing(&plan) {
            asks.warn(
                format!("Service {key} asks for nothing, so its rollouts can lose requests"),
                "annotate the Service readygate.io/balancer=probe, or with a Balancer's name; none says that it needs nothing",
            );
        }
        let summary = Summary::of(&plan);
        if summary.is_gated() || summary.drain_seconds > 0 {
            let service = &plan.service;
            if !service.selector.is_empty() && !survey.running(service).any(|pod| pod.ready) {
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
        if plan.service.annotations.targets_of.is_some() {
            early.looked();
            if !survey.has_slices {
                early.skip("you may not list EndpointSlices");
            }
            if let Some(gap) = survey.early_gap(&plan.service) {
                early.fail(
                    format!("Service {key}: {gap}"),
                    "see that a replica leads, and read its log",
                );
            }
        }
    }
    if any_asks {
        asks.looked();
    } else if asks.findings.is_empty() {
        asks.warn(
            "no Service of an enabled namespace asks for anything, so nothing is protected",
            "annotate a Service readygate.io/balancer=probe, or with a Balancer's name",
        );
    }
    vec![valid, asks, early]
}

/// With `all`, Balancers that no Service names count too.
pub fn balancers(survey: &Survey, all: bool) -> Vec<Check> {
    let mut reachable = Check::new("reachable", "every Balancer is reachable");
    let mut pools = Check::new(
        "pools",
        "every pool exists, and sends traffic to every Ready pod",
    );
    let mut backup = Check::new("backup", "every HAProxy backend has a backup server");
    let advice = |name: &str| {
        format!(
            "check the addresses and credentials of Balancer {name}, and that readygate's pods may reach it"
        )
    };
    let mut failing = std::collections::BTreeMap::new();
    for balancer in survey.index.catalog.balancers().filter(|_| all) {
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
    for plan in survey.plans() {
        let (key, name) = (&plan.service.key, Summary::of(&plan).balancer);
        if let Some(why) = survey.unreachable(&plan) {
            failing.entry(name.clone()).or_insert(why.to_owned());
        }
        let found = match survey.findings.get(key) {
            None => continue,
            Some(Ok(found)) => found,
            Some(Err(why)) => {
                reachable.skip(why);
                pools.skip(why);
                if may_register(survey, &plan) {
                    backup.skip(why);
                }
                continue;
            }
        };
        for pool in &found.pools {
            reachable.looked();
            if pool.state == PoolState::Unreachable {
                failing.entry(name.clone()).or_insert(pool.message.clone());
            }
            judge_pool(&mut pools, &plan, pool, found.registers);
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
        reachable.fail(format!("Balancer {name}: {why}"), advice(&name));
    }
    vec![reachable, pools, backup]
}

fn may_register(survey: &Survey, plan: &Plan) -> bool {
    registers(survey, plan) || survey.is_in_doubt(plan)
}

fn judge_pool(check: &mut Check, plan: &Plan, pool: &Pool, registers: bool) {
    let Some(trouble) = pool_trouble(pool) else {
        return check.looked();
    };
    let message = format!("Service {}: {trouble}", plan.service.key);
    match pool.state {
        PoolState::Serving | PoolState::NoPods => {}
        PoolState::Unreachable => check.skip(format!("pool {} could not be read", pool.name)),
        PoolState::Checking => check.warn(message, "run this again once the balancer's checks have ended"),
        PoolState::Unknown => check.fail(
            message,
            "create the pool, or correct readygate.io/pool; a Service that needs none takes readygate.io/balancer=none",
        ),
        PoolState::Lacking if registers => check.fail(
            message,
            "look at the balancer's health check; if the pod is not listed, at the Service's Events and the leader's log",
        ),
        PoolState::Lacking => check.fail(
            message,
            "look at the balancer's health check; if the pod is not listed, at whatever registers the pods",
        ),
    }
}
