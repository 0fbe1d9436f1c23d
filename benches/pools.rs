//! What HAProxy pools cost: many against one, a large one against a small one, and after a reload.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;

use crate::client::{self, RUNTIME};
use crate::fixture::{self, BALANCER, NAMESPACE};
use crate::meter::{self, Stopwatch, count, median, millis, percentile};
use crate::report::Figure;
use crate::sandbox::{BALANCERS, NEVER_HEALTHY, PaperPod, Sandbox, registered, until};
use crate::stage::{Stage, waiting_pods};
use crate::support::outside::Replica;
use crate::support::seconds;

const IDLE: Duration = seconds(20);
const WAITING: Duration = seconds(10);
const CHANGES: usize = 20;
const BETWEEN_CHANGES: Duration = Duration::from_millis(400);
const RELOADS: u32 = 7;
/// The pause before each reload is this much longer than the last, so that reloads fall all over a poll's interval.
const RELOAD_STEP: Duration = Duration::from_millis(137);
const PATIENCE: Duration = seconds(60);
/// For the last records to be written.
const SETTLE: Duration = seconds(3);

/// readygate with Services that each have a pool of their own, once all their pods are in HAProxy.
struct Pools {
    replica: Replica,
    sandbox: Sandbox,
    names: Vec<String>,
}

impl Pools {
    fn start(pools: usize, pods: impl Iterator<Item = PaperPod>) -> anyhow::Result<Self> {
        let names = Vec::from_iter((0..pools).map(fixture::service_name));
        let sandbox = Sandbox::new(names.clone());
        sandbox.add_namespace(NAMESPACE);
        let service = |name: &String| registered(name, name);
        sandbox.add_all(NAMESPACE, "services", names.iter().map(service));
        let pods = Vec::from_iter(pods);
        let servers = pods.len();
        sandbox.add_pods(NAMESPACE, pods);
        sandbox.enable(NAMESPACE);
        let replica = sandbox.start_readygate(&[])?;
        let pools = Self {
            replica,
            sandbox,
            names,
        };
        pools.wait_for_servers(servers, true)?;
        Ok(pools)
    }

    /// One pool of this many pods.
    fn one(pods: usize) -> anyhow::Result<Self> {
        let pod = |number| PaperPod::serving(&fixture::service_name(0), number);
        Self::start(1, (0..pods).map(pod))
    }

    fn wait_for_servers(&self, servers: usize, up: bool) -> anyhow::Result<()> {
        until(
            &format!("{servers} servers in HAProxy"),
            Duration::from_millis(200),
            PATIENCE,
            || Ok(self.sandbox.servers("", up)?.len() == servers),
        )
    }

    /// For readygate and for HAProxy.
    fn stopwatches(&self) -> anyhow::Result<[Stopwatch; 2]> {
        let haproxy = self.sandbox.haproxy_pid()?;
        Ok([
            Stopwatch::start(self.replica.process.id())?,
            Stopwatch::start(haproxy)?,
        ])
    }
}

/// The millicores of readygate and of HAProxy in each of the two, over the same time.
fn millicores(both: &[Pools; 2], time: Duration) -> anyhow::Result<[[f64; 2]; 2]> {
    sleep(SETTLE);
    let watches = [both[0].stopwatches()?, both[1].stopwatches()?];
    sleep(time);
    let read =
        |[ours, theirs]: &[Stopwatch; 2]| anyhow::Ok([ours.millicores()?, theirs.millicores()?]);
    let used = [read(&watches[0])?, read(&watches[1])?];
    for pools in both {
        ensure!(pools.replica.leads(), "readygate no longer leads");
    }
    Ok(used)
}

pub fn many(stage: &mut Stage) -> anyhow::Result<Vec<Figure>> {
    stage.step_aside();
    let sizes = [1, stage.share_of(500)];
    let pod = |number| PaperPod::serving(&fixture::service_name(number), number);
    let start = |pools| Pools::start(pools, (0..pools).map(pod));
    let both = [start(sizes[0])?, start(sizes[1])?];
    let idle = millicores(&both, IDLE)?;

    for pools in &both {
        let spec = json!({"spec": {"haproxy": {"serverOptions": NEVER_HEALTHY}}});
        RUNTIME.block_on(
            pools
                .sandbox
                .api
                .merge(&format!("{BALANCERS}/{BALANCER}"), spec),
        );
        // A pod that came before readygate has heard of that would not wait.
        sleep(seconds(1));
        let size = pools.names.len();
        let pods = pools.names.iter().zip(size..);
        pools.sandbox.add_pods(
            NAMESPACE,
            pods.map(|(name, number)| PaperPod::waiting(name, number)),
        );
        pools.wait_for_servers(2 * size, false)?;
        until(
            "every pool to have a waiting pod",
            seconds(1),
            PATIENCE,
            || Ok(waiting_pods(&pools.replica) == size),
        )?;
    }
    let waiting = millicores(&both, WAITING)?;

    let labels = ["1 pool".to_owned(), format!("{} pools", count(sizes[1]))];
    let figure = |title: &str, used: [[f64; 2]; 2], program: usize| {
        Figure::new(
            title,
            "millicores",
            labels.iter().zip(used.map(|used| used[program])),
        )
    };
    let within = |figure: Figure, times| figure.ratio(&labels[1], &labels[0], times);
    Ok(vec![
        within(figure("Idle pools: readygate", idle, 0), 4.0),
        figure("Idle pools: HAProxy", idle, 1),
        within(figure("Pools that all wait: readygate", waiting, 0), 20.0),
        within(figure("Pools that all wait: HAProxy", waiting, 1), 20.0),
    ])
}

pub fn change(stage: &mut Stage) -> anyhow::Result<Vec<Figure>> {
    stage.step_aside();
    let sizes = [
        stage.share_of(200).max(CHANGES),
        stage.share_of(2000).max(CHANGES + 1),
    ];
    let both = [Pools::one(sizes[0])?, Pools::one(sizes[1])?];
    let idle = millicores(&both, WAITING)?;

    let pids = both.each_ref().map(|pools| pools.replica.process.id());
    let watches = [Stopwatch::start(pids[0])?, Stopwatch::start(pids[1])?];
    for change in 0..CHANGES {
        let (pod, ready) = (PaperPod::serving("", change / 2), change % 2 == 1);
        let status = if ready { "True" } else { "False" };
        let conditions =
            ["ContainersReady", "Ready"].map(|kind| json!({"type": kind, "status": status}));
        for Pools { sandbox, .. } in &both {
            let path = client::path(&format!("pods/{}/status", pod.name));
            sandbox.patch(&path, json!({"status": {"conditions": conditions}}));
        }
        sleep(BETWEEN_CHANGES);
        for Pools { sandbox, names, .. } in &both {
            until(
                "HAProxy to follow a pod",
                Duration::from_millis(100),
                PATIENCE,
                || Ok(sandbox.sends_to(&names[0], pod.ip)? == ready),
            )?;
        }
    }
    sleep(SETTLE);
    let cost = |at: usize| {
        let busy = watches[at].millicores()? - idle[at][0];
        anyhow::Ok(busy * watches[at].elapsed().as_secs_f64() / CHANGES as f64)
    };

    let labels = sizes.map(|pods| format!("a pool of {}", count(pods)));
    let values = labels.iter().zip([cost(0)?, cost(1)?]);
    let at_rest = labels.iter().zip(idle.map(|used| used[0]));
    Ok(vec![
        Figure::new("CPU for one pod's change", "ms", values).ratio(&labels[1], &labels[0], 4.0),
        Figure::new(
            "CPU between changes, which is not counted",
            "millicores",
            at_rest,
        ),
    ])
}

pub fn reload(stage: &mut Stage) -> anyhow::Result<Vec<Figure>> {
    const PODS: usize = 3;
    stage.step_aside();
    let pools = Pools::one(PODS)?;
    let Pools { sandbox, names, .. } = &pools;
    let (mut reloads, mut repairs) = (Vec::new(), Vec::new());
    for step in 0..RELOADS {
        sleep(seconds(1) + RELOAD_STEP * step);
        reloads.push(millis(meter::timed(|| sandbox.haproxy.reload()).1));
        let reloaded = Instant::now();
        until(
            "the pool's repair",
            Duration::from_millis(5),
            PATIENCE,
            || Ok(sandbox.servers(&names[0], true)?.len() == PODS),
        )?;
        repairs.push(millis(reloaded.elapsed()));
    }
    let values = [
        ("HAProxy's own reload, median", median(&reloads)),
        ("the repair, median", median(&repairs)),
        ("the repair, slowest", percentile(&repairs, 100)),
    ];
    let figure = Figure::new("A small pool after a reload", "ms", values);
    Ok(vec![figure.limit("the repair, slowest", 200.0)])
}
