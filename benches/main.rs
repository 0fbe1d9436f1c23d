//! The benchmark. `lab/bench` runs it on the lab's node; docs/performance.md gives the method.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

mod admission;
mod calls;
mod chart;
mod client;
mod departures;
mod drain;
mod engine;
mod excess;
mod fixture;
mod gates;
mod meter;
mod neighbour;
mod pools;
mod report;
mod sandbox;
mod scale;
mod stage;
mod webhook;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use self::report::{Figure, Report};
use self::stage::Stage;
use self::webhook::Peer;

/// In the order in which they run: each leaves the cluster fuller than it found it.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// Status writes for an ordinary pod, and writes when idle
    Calls,
    /// How soon the hook lets a pod stop
    Drain,
    /// The time to stop beside a sleep, for each kind of traffic
    Traffic,
    /// What the hook adds to a pod's start, with each kind of volume
    Volume,
    /// CPU and API calls for a review
    Review,
    /// A dry-run pod create through the API server
    Create,
    /// CPU for 500 HAProxy pools against one, idle and waiting
    Pools,
    /// CPU for one pod's change, in a large pool against a small one
    Change,
    /// A pool's repair after HAProxy reloads
    Reload,
    /// A namespace's gates and removals, and the peak memory, beside each excess of another
    Neighbour,
    /// CPU for many pods that terminate at once, against few
    Departures,
    /// A namespace's hook, while thousands of another's wait
    Hooks,
    /// CPU for a review among 2,000 Services
    Services,
    /// From the balancer's verdict to the open gate
    Verdict,
    /// Many pods found healthy at once
    Burst,
    /// Time and memory of a start, as the cluster grows
    Start,
    /// Reviews while readygate lists every pod again
    Relist,
    /// Memory of a start while every pod waits
    Waiting,
    /// The controller fed directly, up to Kubernetes' limit
    Engine,
}

/// Measures readygate, each figure beside a baseline from the same run.
#[derive(Debug, Parser)]
#[command(name = "lab/bench")]
struct Options {
    /// The parts to run [default: all]
    #[arg(env = "PARTS", value_delimiter = ',')]
    parts: Vec<Part>,
    /// Pods in the full cluster; every other size is in proportion
    #[arg(long, env = "PODS", default_value_t = stage::FULL, value_parser = clap::value_parser!(u32).range(100..=100_000))]
    pods: u32,
    /// Where figures.json and chart.svg go
    #[arg(long, env = "OUTPUT", default_value = "target/bench")]
    output: PathBuf,
    /// Measure nothing, and print and draw the figures.json of an earlier run
    #[arg(long, value_name = "FILE")]
    show: Option<PathBuf>,
    #[command(flatten)]
    peer: webhook::PeerOptions,
    /// Print whether these options need a cluster, once they are found sound
    #[arg(long, hide = true)]
    check: bool,
    /// One size of the engine part, which needs a process to itself to tell its memory
    #[arg(long, hide = true)]
    feed: Option<usize>,
}

impl Options {
    fn parts(&self) -> impl Iterator<Item = Part> {
        let all = Part::value_variants().iter().copied();
        all.filter(|part| self.parts.is_empty() || self.parts.contains(part))
    }

    fn needs_cluster(&self) -> bool {
        self.show.is_none() && self.parts().any(|part| part != Part::Engine)
    }
}

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    if let Some(pods) = options.feed {
        engine::feed(pods);
        return Ok(ExitCode::SUCCESS);
    }
    let peer = options.peer.read()?;
    if options.check {
        println!("{}", options.needs_cluster());
        return Ok(ExitCode::SUCCESS);
    }
    fs::create_dir_all(&options.output)?;
    let report = match &options.show {
        Some(file) => Report::load(file)?,
        None => measure(&options, peer)?,
    };
    println!("\n{report}");
    if let Some(chart) = chart::draw(&report) {
        fs::write(options.output.join("chart.svg"), chart)?;
    }
    Ok(u8::from(report.misses_a_goal()).into())
}

fn measure(options: &Options, peer: Option<Peer>) -> anyhow::Result<Report> {
    let pods = options.pods as usize;
    let mut report = Report::new(meter::machine());
    let mut stage = options.needs_cluster().then(|| Stage::new(pods, peer));
    for part in options.parts() {
        let or_failure = |figures: anyhow::Result<_>| {
            figures.unwrap_or_else(|error| vec![Figure::failed(&format!("{part:?}"), &error)])
        };
        let (rows, took) = meter::timed(|| match (part, &mut stage) {
            (Part::Engine, _) | (_, None) => engine::growth(pods),
            (Part::Calls, Some(stage)) => calls::ordinary_pods(stage),
            (Part::Drain, Some(stage)) => drain::hook(stage),
            (Part::Traffic, Some(stage)) => drain::beside_a_sleep(stage),
            (Part::Volume, Some(stage)) => drain::starts(stage),
            (Part::Review, Some(stage)) => admission::review(stage),
            (Part::Create, Some(stage)) => admission::create(stage),
            (Part::Pools, Some(stage)) => or_failure(pools::many(stage)),
            (Part::Change, Some(stage)) => or_failure(pools::change(stage)),
            (Part::Reload, Some(stage)) => or_failure(pools::reload(stage)),
            (Part::Neighbour, Some(stage)) => neighbour::beside_each_excess(stage),
            (Part::Departures, Some(stage)) => or_failure(departures::cpu(stage)),
            (Part::Hooks, Some(stage)) => or_failure(departures::waiting_hooks(stage)),
            (Part::Services, Some(stage)) => admission::among_services(stage),
            (Part::Verdict, Some(stage)) => gates::verdict(stage),
            (Part::Burst, Some(stage)) => gates::burst(stage),
            (Part::Start, Some(stage)) => scale::start(stage),
            (Part::Relist, Some(stage)) => scale::relist(stage),
            (Part::Waiting, Some(stage)) => or_failure(scale::waiting(stage)),
        });
        println!("{part:?} took {:.0} s", took.as_secs_f64());
        report.figures.extend(rows);
        report.save(&options.output.join("figures.json"))?;
    }
    Ok(report)
}
