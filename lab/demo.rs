//! Rollouts under load: with nothing, with a sleep, and with readygate. `lab/demo` runs this on the lab's node.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use support::load::Tally;
use support::registrar::with_registrar;
use support::watch::Change;
use support::*;

const REPLICAS: usize = 4;
/// What one column of the timeline stands for.
const STEP: Duration = seconds(1);
/// The length of a slow request, in seconds.
const SLOW: u64 = 25;
/// With no API there is no gate. The balancer would drop the last old pod before a new one passed its checks, whatever the drain.
const MIN_READY: u64 = 10;

#[derive(Clone, Copy)]
enum Protection {
    Nothing,
    Sleep,
    Readygate,
}

struct Balancer {
    /// How long it takes to hear that a pod has come or gone.
    lag: Duration,
    /// readygate can ask it.
    has_api: bool,
}

struct Rollout {
    start: Instant,
    length: Duration,
    changes: Vec<Change>,
    tally: Tally,
}

fn main() {
    use Protection::*;
    println!(
        "{REPLICAS} pods behind HAProxy, which checks every 2 s and needs three passes. One client keeps its connection alive.\n\
        Among the quick requests, every 6 s one begins that takes {SLOW} s."
    );
    let (lag, has_api) = (seconds(1), true);
    table(
        "The balancer is 1 s late, and readygate can ask it",
        &Balancer { lag, has_api },
        &[Nothing, Sleep, Readygate],
    );
    let (lag, has_api) = (seconds(25), false);
    table(
        &format!(
            "The balancer is 25 s late, and has no API. For its checks, both have minReadySeconds: {MIN_READY}"
        ),
        &Balancer { lag, has_api },
        &[Sleep, Readygate],
    );
}

fn table(heading: &str, balancer: &Balancer, protections: &[Protection]) {
    println!("\n=== {heading}");
    let rollouts = Vec::from_iter(protections.iter().map(|protection| {
        let title = match protection {
            Protection::Nothing => "With nothing",
            Protection::Sleep => "With a preStop sleep of 15 s",
            Protection::Readygate => "With readygate and drain: auto",
        };
        println!("\n{title}");
        (title, roll(*protection, balancer))
    }));
    println!(
        "\nOne column is {STEP:?}.   . starting   + held by the gate   # Ready   - terminating   X requests lost"
    );
    for (title, rollout) in &rollouts {
        rollout.show(title);
    }
    let (_, protected) = rollouts.last().unwrap();
    assert_eq!(
        protected.tally.lost.first(),
        None,
        "readygate lost requests"
    );
}

fn roll(protection: Protection, balancer: &Balancer) -> Rollout {
    let lab = match protection {
        Protection::Nothing | Protection::Sleep => Lab::without_readygate(),
        Protection::Readygate => Lab::exclusive(),
    };
    let ns = lab.namespace("shop");
    let pool = ns.pool("web");
    let mut haproxy = Haproxy::start(&[&pool]);
    haproxy.server_options = "check inter 2s rise 3 fall 2";
    let mut web = Workload::new("web").replicas(REPLICAS).probed();

    println!("  starting the pods");
    match protection {
        Protection::Nothing => {}
        Protection::Sleep => {
            web = web.container("lifecycle", json!({"preStop": {"sleep": {"seconds": 15}}}));
            web = web.spec("terminationGracePeriodSeconds", json!(20));
        }
        Protection::Readygate => {
            let name = (balancer.has_api).then(|| ns.balancer(haproxy.spec("Observe")));
            let mut annotations = vec![("drain", "auto")];
            annotations.extend(name.as_deref().map(|name| ("balancer", name)));
            ns.apply(&service("web", &annotations));
            ns.wait_for_injection(&web);
        }
    }
    let mut deployment = web.deployment();
    if !balancer.has_api {
        deployment["spec"]["minReadySeconds"] = json!(MIN_READY);
    }
    ns.apply(&deployment);

    let wait_until_up = || {
        let pods = ns.wait_for_ready("app=web", REPLICAS);
        let is_up = |pod: &Pod| {
            haproxy
                .status(&pool, pod.address())
                .is_some_and(|status| status == "UP")
        };
        wait_until("HAProxy to use the pods", || pods.iter().all(is_up));
    };
    with_registrar(&ns, &haproxy, "web", balancer.lag, || {
        wait_until_up();
        println!("  rolling them under load");
        let (watch, start) = (ns.watch("pods"), Instant::now());
        let frontend = haproxy.frontend(&pool);
        let load = Load::start(frontend).with_kept_alive_client(frontend, "/");
        let load = load.with_slow_requests(frontend, SLOW, seconds(6));
        ns.roll("deployments", "web");
        wait_until_up();
        let (length, tally) = (start.elapsed(), load.stop());
        Rollout {
            start,
            length,
            changes: watch.changes(),
            tally,
        }
    })
}

impl Rollout {
    fn show(&self, title: &str) {
        println!("\n{title}");
        let mut names: Vec<&Value> = Vec::new();
        for name in self
            .changes
            .iter()
            .map(|change| &change.object["metadata"]["name"])
        {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        for (number, name) in names.iter().enumerate() {
            let age = if number < REPLICAS { "old" } else { "new" };
            self.row(&format!("{age} pod {}", number % REPLICAS + 1), |end| {
                self.state(name, end)
            });
        }
        let Tally { sent, lost, .. } = &self.tally;
        self.row("requests", |end| {
            if lost.iter().any(|(at, _)| (end - STEP..end).contains(at)) {
                'X'
            } else {
                '_'
            }
        });
        println!(
            "  {} of {sent} requests failed ({:.0}%)",
            lost.len(),
            100.0 * lost.len() as f64 / *sent as f64
        );
        let mut stops = Vec::from_iter(names.iter().filter_map(|name| self.time_to_stop(name)));
        stops.sort();
        let stops = Vec::from_iter(
            stops
                .iter()
                .map(|took| format!("{:.0} s", took.as_secs_f64())),
        );
        println!("  the old pods took {} to stop", stops.join(", "));
    }

    fn time_to_stop(&self, name: &Value) -> Option<Duration> {
        let mut leaving = self.changes.iter().filter(|change| {
            change.object["metadata"]["name"] == *name
                && Pod(change.object.clone()).is_terminating()
        });
        let deleted = leaving.next()?.at;
        Some(leaving.next_back()?.at - deleted)
    }

    /// `cell` gets the end of each column.
    fn row(&self, label: &str, cell: impl Fn(Duration) -> char) {
        let columns = self.length.div_duration_f64(STEP).ceil() as u32;
        let cells: String = (1..=columns).map(|column| cell(STEP * column)).collect();
        println!("  {label:<10} {}", cells.trim_end());
    }

    fn state(&self, name: &Value, at: Duration) -> char {
        let known = |change: &&Change| {
            change.object["metadata"]["name"] == *name && change.at <= self.start + at
        };
        let last = self
            .changes
            .iter()
            .rfind(known)
            .filter(|change| change.kind != "DELETED");
        match last.map(|change| Pod(change.object.clone())) {
            None => ' ',
            Some(pod) if pod.is_terminating() => '-',
            Some(pod) if pod.is_ready() => '#',
            Some(pod) if pod.containers_are_ready() => '+',
            Some(_) => '.',
        }
    }
}
