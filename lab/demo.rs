//! One rollout under load without readygate, and one with it. `lab/demo` runs this on the lab's node.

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
const STEP: Duration = Duration::from_millis(500);

struct Rollout {
    start: Instant,
    length: Duration,
    changes: Vec<Change>,
    tally: Tally,
}

fn main() {
    println!(
        "{REPLICAS} pods behind HAProxy: checks every 2 s, three to rise, and a registrar that is 1 s late."
    );

    println!("\nWithout readygate");
    let without = roll(&Lab::without_readygate(), false);

    println!("\nWith readygate\n  installing it");
    let with = roll(&Lab::exclusive(), true);

    println!(
        "\nOne column is {STEP:?}.   . starting   + held by the gate   # Ready   - terminating   X requests lost"
    );
    without.show("Without readygate");
    with.show("With readygate");
    assert!(
        with.tally.lost.is_empty(),
        "readygate lost requests: {:?}",
        with.tally.lost
    );
}

fn roll(lab: &Lab, protected: bool) -> Rollout {
    let ns = lab.namespace("shop");
    let pool = ns.pool("web");
    let mut haproxy = Haproxy::start(&[&pool]);
    haproxy.server_options = "check inter 2s rise 3 fall 2";
    let web = Workload::new("web").replicas(REPLICAS).probed();

    println!("  starting the pods");
    if protected {
        let balancer = ns.balancer(haproxy.spec("Observe"));
        ns.apply(&service("web", &[("balancer", &balancer), ("drain", "5s")]));
        ns.wait_for_injection(&web);
    }
    ns.apply(&web.deployment());

    let wait_until_up = || {
        let pods = ns.wait_for_ready("app=web", REPLICAS);
        let is_up = |pod: &Pod| {
            haproxy
                .status(&pool, pod.address())
                .is_some_and(|status| status == "UP")
        };
        wait_until("HAProxy to use the pods", || pods.iter().all(is_up));
    };
    with_registrar(&ns, &haproxy, "web", || {
        wait_until_up();
        println!("  rolling them under load");
        let (watch, start) = (ns.watch("pods"), Instant::now());
        let load = Load::start(haproxy.frontend(&pool));
        ns.roll("deployments", "web");
        wait_until_up();
        let tally = load.stop();
        Rollout {
            start,
            length: start.elapsed(),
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
        for (number, name) in names.into_iter().enumerate() {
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
