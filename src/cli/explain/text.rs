//! The report as a paragraph for each workload and Service.

use super::report::{Report, ServiceReport, Workload};
use crate::app::cli::output::plain;

pub fn render(report: &Report) -> String {
    let workloads = report.workloads.iter().map(workload);
    let mut paragraphs: Vec<_> = workloads
        .chain(report.services.iter().map(service))
        .collect();
    for (title, lines) in [
        ("Warnings", Vec::from_iter(&report.warnings)),
        ("Assumed", Vec::from_iter(&report.assumptions)),
    ] {
        if !lines.is_empty() {
            let lines = lines.iter().map(|line| format!("  {}\n", plain(line)));
            paragraphs.push(format!("{title}\n{}", lines.collect::<String>()));
        }
    }
    paragraphs.join("\n")
}

fn paragraph(title: &str, mut facts: Vec<(&str, String)>, warnings: &[String]) -> String {
    facts.extend(warnings.iter().map(|warning| ("warning", warning.clone())));
    let lines = (facts.iter()).map(|(name, value)| format!("  {name:<10}{}\n", plain(value)));
    format!("{}\n{}", plain(title), lines.collect::<String>())
}

fn workload(workload: &Workload) -> String {
    let Workload {
        kind,
        namespace,
        name,
        source,
        ..
    } = workload;
    let part = (workload.part.as_ref()).map_or(String::new(), |part| format!(", {part}"));
    let gates = workload.gates.iter();
    let mut facts: Vec<_> = gates.map(|gate| ("gate", gate.to_string())).collect();
    if facts.is_empty() {
        facts.push(("gate", "none".into()));
    }
    let drain = workload.drain.as_ref().map_or("none".into(), |drain| {
        let length = match &drain.hook {
            Some(range) => format!("{range}, until the pod is let go and quiet,"),
            None => format!("{}s", drain.seconds),
        };
        format!(
            "{length} in {}; the grace period becomes {}s",
            drain.containers.join(", "),
            drain.grace_period_seconds
        )
    });
    facts.push(("drain", drain));
    facts.extend(workload.why.iter().map(|why| ("why", why.clone())));
    let title = format!("{kind} {namespace}/{name}{part} ({source})");
    paragraph(&title, facts, &workload.warnings)
}

fn service(service: &ServiceReport) -> String {
    let summary = &service.summary;
    let mut facts = vec![("balancer", summary.balancer.to_string())];
    facts.extend(summary.pools.iter().map(|pool| ("pool", pool.to_string())));
    facts.push(("drain", summary.drain()));
    let source = summary.targets_of.iter();
    facts.extend(source.map(|name| ("endpoints", format!("the targets of Service {name}"))));
    let title = format!(
        "Service {}/{} ({})",
        summary.namespace, summary.name, service.source
    );
    paragraph(&title, facts, &service.warnings)
}
