//! The report as tables: Services, their pools and problems, and a row for each gate of each pod.

use std::time::Duration;

use super::report::{Overview, PodState, ServiceState};
use crate::app::cli::output::{count, plain, table};
use crate::app::model::{duration, names};

const REPLACE: &str = "run readygate protect";

pub fn render(report: &Overview, all_namespaces: bool) -> String {
    let section = |header: &str, rows: Vec<Vec<String>>| {
        if rows.is_empty() {
            return String::new();
        }
        let header = header.split(' ').map(String::from).collect();
        let mut rows: Vec<Vec<String>> = [header].into_iter().chain(rows).collect();
        if !all_namespaces {
            rows.iter_mut().for_each(|row| drop(row.remove(0)));
        }
        table(rows)
    };
    let problems = report.services.iter().flat_map(|service| {
        let (namespace, name) = (&service.summary.namespace, &service.summary.name);
        let problems = service.problems.iter();
        problems.map(move |problem| format!("Service {namespace}/{name}: {}\n", plain(problem)))
    });
    let unprotected = report.unprotected.iter().map(|service| {
        let (namespace, name) = (&service.namespace, &service.name);
        format!(
            "Service {namespace}/{name}: it asks for no gate and no drain for its {}; annotate it readygate.io/drain=auto\n",
            count(service.pods, "pod")
        )
    });
    let mut sections = vec![
        section(
            "NAMESPACE SERVICE BALANCER POOLS DRAIN READY WAITING MISSED-GATE MISSED-DRAIN",
            report.services.iter().map(service_row).collect(),
        ),
        section(
            "NAMESPACE POOL SERVICE STATE HEALTHY",
            report.services.iter().flat_map(pool_rows).collect(),
        ),
        problems.chain(unprotected).collect(),
        section(
            "NAMESPACE POD READY GATE STATE REASON WAITED MESSAGE",
            report.pods.iter().flat_map(pod_rows).collect(),
        ),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn service_row(service: &ServiceState) -> Vec<String> {
    let summary = &service.summary;
    vec![
        summary.namespace.to_string(),
        summary.name.to_string(),
        summary.balancer.to_string(),
        match &summary.targets_of {
            Some(source) if summary.pools.is_empty() => format!("targets-of={source}"),
            _ => summary.pool_list(),
        },
        summary.drain(),
        format!("{}/{}", service.ready, service.pods),
        service.waiting.to_string(),
        service.missed_gate.to_string(),
        service.missed_drain.to_string(),
    ]
}

fn pool_rows(service: &ServiceState) -> impl Iterator<Item = Vec<String>> {
    service.pool_states.iter().flatten().map(|pool| {
        vec![
            service.summary.namespace.to_string(),
            pool.name.to_string(),
            service.summary.name.to_string(),
            format!("{:?}", pool.state),
            format!("{}/{}", pool.healthy, pool.ready),
        ]
    })
}

fn pod_rows(pod: &PodState) -> Vec<Vec<String>> {
    let ready = match (pod.terminating, pod.ready) {
        (true, _) => "Terminating",
        (false, true) => "True",
        (false, false) => "False",
    };
    let row = |gate: &str, rest: [&str; 4]| {
        let gate = gate.strip_prefix(names::SERVICE_GATE).unwrap_or(gate);
        let cells = [&*pod.namespace, &*pod.name, ready, gate].into_iter();
        cells.chain(rest).map(String::from).collect()
    };
    if let Some(hold) = &pod.held_by {
        let waited = hold.seconds.map(Duration::from_secs).map(duration::show);
        let waited = waited.unwrap_or_default();
        return vec![row("", ["Leaving", &hold.reason, &waited, &hold.message])];
    }
    if pod.being_replaced {
        let message = "readygate protect is replacing it; if that has stopped, run it again";
        return vec![row("", ["Leaving", "BeingReplaced", "", message])];
    }
    let mut rows: Vec<Vec<String>> = Vec::new();
    if let Some(problem) = &pod.hook_problem {
        rows.push(row("", ["Stuck", "HookFailed", "", problem]));
    }
    for gate in &pod.gates {
        let waited = gate.waiting_seconds.map(Duration::from_secs);
        let message = match waited {
            Some(_) if !gate.is_judged => "the controller has not looked at it yet",
            _ => &gate.message,
        };
        let state = if gate.open { "Open" } else { "Closed" };
        let waited = waited.map(duration::show).unwrap_or_default();
        rows.push(row(&gate.name, [state, &gate.reason, &waited, message]));
    }
    for gate in &pod.missed_gates {
        let message = format!("created without this gate; {REPLACE}");
        rows.push(row(gate, ["Missing", "MissedGate", "", &message]));
    }
    if let Some(problem) = &pod.drain_problem {
        let message = match problem.replacing_helps {
            true => format!("{}; {REPLACE}", problem.message),
            false => problem.message.clone(),
        };
        rows.push(row("", ["Missing", problem.reason, "", &message]));
    }
    if rows.is_empty() {
        rows.push(row(
            "",
            ["", if pod.exempt { "Exempt" } else { "" }, "", ""],
        ));
    }
    rows
}
