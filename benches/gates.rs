//! How soon gates open once the balancer calls their pods healthy.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::client::{self, Gates, RUNTIME};
use crate::fixture::{self, CHECKOUT};
use crate::meter::{self, count, millis, percentile};
use crate::report::{Figure, READYGATE};
use crate::stage::Stage;

const PLAIN: &str = "plain status patches";
/// Out of step with the poll interval, so that verdicts fall all over it.
const BETWEEN_VERDICTS: Duration = Duration::from_millis(137);

pub fn verdict(stage: &mut Stage) -> Vec<Figure> {
    let (pods, gates) = prepare(stage, stage.checkout_pods().min(100));
    let close = |pod: &String| {
        let began = Instant::now();
        RUNTIME.block_on(close(stage, pod));
        began
    };
    let began: Vec<_> = pods.iter().map(close).collect();
    let plain = delays(&began, &gates.wait_for(&pods, "Unhealthy"));

    hold(stage, pods.len());
    let pass = |pod| {
        sleep(BETWEEN_VERDICTS);
        stage.unhealthy.lock().unwrap().remove(&pod);
        Instant::now()
    };
    let began: Vec<_> = (0..pods.len()).map(pass).collect();
    let opened = delays(&began, &gates.wait_for(&pods, "Healthy"));

    let values = [
        ("a plain status patch, p95", percentile(&plain, 95)),
        ("readygate, median", percentile(&opened, 50)),
        ("readygate, p95", percentile(&opened, 95)),
    ];
    let figure = Figure::new("From the balancer's verdict to the open gate", "ms", values);
    vec![figure.limit("readygate, p95", 200.0)]
}

pub fn burst(stage: &mut Stage) -> Vec<Figure> {
    let (pods, gates) = prepare(stage, stage.checkout_pods());
    let until_all = |began: Instant, reason| {
        let last = gates.wait_for(&pods, reason).into_iter().max().unwrap();
        (last - began).as_secs_f64()
    };
    let began = Instant::now();
    client::for_each(&pods, async |pod| close(stage, pod).await);
    let plain = until_all(began, "Unhealthy");

    let pid = hold(stage, pods.len());
    let (began, cpu) = (Instant::now(), meter::cpu(pid));
    stage.unhealthy.lock().unwrap().clear();
    let opened = until_all(began, "Healthy");
    let cpu = millis(meter::cpu(pid) - cpu) / pods.len() as f64;

    let title = format!(
        "{} pods found healthy at once, until all are open",
        count(pods.len())
    );
    vec![
        Figure::new(title, "s", [(PLAIN, plain), (READYGATE, opened)]).ratio(READYGATE, PLAIN, 1.5),
        Figure::new("CPU for each of those gates", "ms", [(READYGATE, cpu)]),
    ]
}

/// The first pods of `checkout` with their gates open and watched, and no readygate.
fn prepare(stage: &mut Stage, pods: usize) -> (Vec<String>, Gates) {
    stage.fill(stage.checkout_pods());
    let mut names: Vec<_> = (0..stage.checkout_pods()).map(fixture::pod_name).collect();
    let gates = stage.admin.watch_gates(names.len());
    gates.wait_for(&names, "Healthy");
    names.truncate(pods);
    (names, gates)
}

/// The baseline: the same kind of patch as readygate's, to the same condition, with the same rights.
async fn close(stage: &Stage, pod: &str) {
    let status = json!({"conditions": [fixture::condition(CHECKOUT, false)]});
    stage.account.patch_status(pod, status).await;
}

/// Starts readygate with this many pods unhealthy, and waits until it has nothing more to write.
fn hold(stage: &mut Stage, pods: usize) -> u32 {
    stage.unhealthy.lock().unwrap().extend(0..pods);
    let pid = stage.readygate().process.id();
    crate::calls::wait_until_writes_end();
    pid
}

fn delays(began: &[Instant], seen: &[Instant]) -> Vec<f64> {
    let delay = |(began, seen): (&Instant, &Instant)| {
        millis(
            seen.checked_duration_since(*began)
                .expect("a gate moved before its cause"),
        )
    };
    began.iter().zip(seen).map(delay).collect()
}
