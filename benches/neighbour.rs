//! How a namespace with one ordinary Service fares beside each [`Excess`] of another.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;

use crate::client::{self, RUNTIME};
use crate::excess::{self, Excess};
use crate::meter;
use crate::report::Figure;
use crate::sandbox::{PaperPod, Sandbox, manifest, registered, until};
use crate::stage::Stage;
use crate::support::outside::Replica;
use crate::support::{Pod, Workload, paper, seconds};

const NAMESPACE: &str = "neighbour";
/// The neighbour's Service, and its pool.
const WEB: &str = "web";
/// How long pods come and go, at the least.
const WINDOW: Duration = seconds(6);
/// Ten times the goal.
const PATIENCE: Duration = seconds(20);
const PAUSE: Duration = Duration::from_millis(20);

pub fn beside_each_excess(stage: &mut Stage) -> Vec<Figure> {
    stage.step_aside();
    let one = |excess: Excess| {
        let (figures, took) = meter::timed(|| beside(&excess));
        println!("  {}: {:.0} s", excess.title, took.as_secs_f64());
        figures
    };
    excess::all(stage).into_iter().flat_map(one).collect()
}

fn beside(excess: &Excess) -> Vec<Figure> {
    let sandbox = Sandbox::new([WEB, excess::POOL].map(String::from));
    sandbox.add_namespace(NAMESPACE);
    sandbox.add_all(NAMESPACE, "services", [registered(WEB, WEB)]);
    // So that no pod that is timed is the pool's last.
    sandbox.add_pods(NAMESPACE, [PaperPod::serving(WEB, 0)]);
    sandbox.enable(NAMESPACE);
    let mut scene = excess.set_up(&sandbox);

    let title = format!("Beside {}", excess.title);
    let replica = match sandbox.start_readygate(&[]) {
        Ok(replica) => replica,
        Err(error) => return vec![Figure::failed(&title, &error)],
    };
    let times = slowest(&sandbox, &replica, &mut scene).map(|[gate, removal]| {
        let values = [
            ("the neighbour's gate, slowest", gate),
            ("its removal, slowest", removal),
        ];
        Figure::new(&title, "s", values).goal(gate.max(removal), 2.0, "s")
    });
    let peak = meter::try_peak(replica.process.id()).map(|peak| {
        Figure::new(&title, "MiB", [("peak memory", peak)]).limit("peak memory", 150.0)
    });
    [times, peak]
        .map(|figure| figure.unwrap_or_else(|error| Figure::failed(&title, &error)))
        .into()
}

/// The slowest gate and the slowest removal in seconds, of pods that come and go one after another.
fn slowest(
    sandbox: &Sandbox,
    replica: &Replica,
    scene: &mut excess::Scene,
) -> anyhow::Result<[f64; 2]> {
    // The API server needs a moment to trust a new webhook's certificate.
    let dry_run = client::path_in(NAMESPACE, "pods?dryRun=All");
    until("the webhook", PAUSE, PATIENCE, || {
        Ok(!Pod(sandbox.create(&dry_run, &pod("dry-run")))
            .gates()
            .is_empty())
    })?;
    scene.begin(sandbox, replica);

    let (began, mut slowest) = (Instant::now(), [0.0_f64; 2]);
    for number in 1.. {
        let [gate, removal] = come_and_go(sandbox, number)?;
        slowest = [slowest[0].max(gate), slowest[1].max(removal)];
        if scene.has_played()? && began.elapsed() >= WINDOW {
            break;
        }
        sleep(Duration::from_millis(137));
    }
    ensure!(replica.leads(), "readygate no longer leads");
    Ok(slowest)
}

fn pod(name: &str) -> serde_json::Value {
    manifest(Workload::new(name).label("app", WEB), 0)
}

/// From a pod's creation to its open gate, and from its deletion until HAProxy sends it nothing.
fn come_and_go(sandbox: &Sandbox, number: u16) -> anyhow::Result<[f64; 2]> {
    let (name, ip) = (format!("web-{number}"), paper::address(number).ip());
    let pods = client::path_in(NAMESPACE, "pods");
    let path = format!("{pods}/{name}");

    let created = Instant::now();
    let gated = !Pod(sandbox.create(&pods, &pod(&name))).gates().is_empty();
    ensure!(gated, "the neighbour's pod missed its gate");
    sandbox.patch(
        &format!("{path}/status"),
        json!({"status": paper::running(&[ip])}),
    );
    until("the neighbour's gate", PAUSE, PATIENCE, || {
        let pod = Pod(RUNTIME.block_on(sandbox.api.get(&path)));
        Ok(pod.gate(WEB).is_some_and(|gate| gate.open))
    })?;
    let gate = created.elapsed();
    ensure!(
        sandbox.sends_to(WEB, ip)?,
        "the neighbour's gate opened without its server"
    );

    let deleted = Instant::now();
    RUNTIME.block_on(sandbox.api.delete(&path));
    until("the neighbour's removal", PAUSE, PATIENCE, || {
        Ok(!sandbox.sends_to(WEB, ip)?)
    })?;
    Ok([gate, deleted.elapsed()].map(|time| time.as_secs_f64()))
}
