//! How soon the hook lets a real pod stop, and what it costs one that starts or restarts.

use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::meter::{median, millis, percentile};
use crate::report::Figure;
use crate::stage::Stage;
use crate::support::drain::Vigil;
use crate::support::kinds::{Stop, Traffic, service_for_all};
use crate::support::targets::{WebPool, empty_adapter, listing};
use crate::support::*;

const PODS: usize = 20;
/// Out of step with the poll interval, and long enough for the last pod to be gone.
const BETWEEN_PODS: Duration = Duration::from_millis(1137);
const HOOK: &str = "drain: auto";
const NO_HOOK: &str = "no hook";
const SLEEP: &str = "a sleep of 15 s";
const STARTS: usize = 11;

pub fn hook(stage: &mut Stage) -> Vec<Figure> {
    let replica = stage.with_hook("copy");
    let (ns, behind_haproxy) = (stage.lab.namespace("drain"), stage.lab.namespace("idle"));
    let adapter = empty_adapter(&ns);
    ns.apply(&service(
        "web",
        &[("balancer", &ns.name), ("drain", "auto")],
    ));
    ns.apply(&service(
        "plain",
        &[("balancer", "probe"), ("drain", "none")],
    ));
    let plain = start(&ns, "plain");
    let plain_stops = Vec::from_iter(plain.iter().map(|pod| millis(ns.time_to_stop(pod))));

    let pods = start(&ns, "web");
    let listed = Arc::new(Mutex::new(pods.clone()));
    let shared = listed.clone();
    adapter.script(move |_| listing(&Vec::from_iter(shared.lock().unwrap().iter()), "healthy"));
    ns.wait_for_ready("app=web", PODS);
    let vigils = Vec::from_iter(pods.iter().map(Vigil::over));
    for pod in &pods {
        ns.delete("pods", pod.name());
    }
    for pod in &pods {
        ns.wait_for_hold(pod.name(), "InPool", "");
    }
    sleep(seconds(3));
    let let_go = |vigil: Vigil| {
        sleep(BETWEEN_PODS);
        millis(vigil.after(|| drop(listed.lock().unwrap().remove(0))))
    };
    let stops = Vec::from_iter(vigils.into_iter().map(let_go));

    let _pool = WebPool::with_service(&behind_haproxy, "auto");
    let idle = (0..5).map(|number| {
        let pod = behind_haproxy.run_hooked(&member("web", number));
        behind_haproxy.time_to_stop(&pod).as_secs_f64()
    });
    let idle = idle.fold(0.0, f64::max);
    let (plain_restart, restart) = (restart(&ns, "plain"), restart(&ns, "web"));
    replica.stop();

    let stops = [
        (
            "no hook, from the deletion, p95",
            percentile(&plain_stops, 95),
        ),
        ("drain: auto, median", percentile(&stops, 50)),
        ("drain: auto, p95", percentile(&stops, 95)),
    ];
    vec![
        Figure::new(
            "From the balancer's letting go to the container's end",
            "ms",
            stops,
        )
        .limit("drain: auto, p95", 300.0),
        Figure::new(
            "From an idle pod's deletion to its end, behind HAProxy, at worst",
            "s",
            [(HOOK, idle)],
        )
        .limit(HOOK, 3.0),
        Figure::new(
            "From a failing liveness probe to the container's end",
            "s",
            [(NO_HOOK, plain_restart), (HOOK, restart)],
        )
        .goal(restart - plain_restart, 2.0, "s more"),
    ]
}

fn member(app: &str, number: usize) -> Workload {
    Workload::new(&format!("{app}-{number}")).label("app", app)
}

/// Returns the pods once their containers are ready.
fn start(ns: &Namespace, app: &str) -> Vec<Pod> {
    ns.wait_for_injection(&member(app, 0));
    let one = |number| {
        let workload = member(app, number);
        ns.apply(&workload.pod());
        ns.wait_for_pod(&workload.name, "a start", Pod::containers_are_ready)
    };
    (0..PODS).map(one).collect()
}

/// In seconds, of which up to two are the probe's own.
fn restart(ns: &Namespace, app: &str) -> f64 {
    let probe = json!({"httpGet": {"path": "/health", "port": "http"}, "periodSeconds": 1, "failureThreshold": 2});
    let workload = member(app, PODS).container("livenessProbe", probe);
    ns.run_pod(&workload);
    let pod = ns.wait_for_pod(&workload.name, "a start", Pod::containers_are_ready);
    Vigil::over(&pod)
        .after(|| pod.set("health", false))
        .as_secs_f64()
}

/// With no Balancer, so that the hook goes by the traffic alone.
pub fn beside_a_sleep(stage: &mut Stage) -> Vec<Figure> {
    let replica = stage.with_hook("copy");
    let [hooked, sleeping] = ["auto", "15s"].map(|drain| {
        let ns = stage.lab.namespace(&format!("traffic-{drain}"));
        ns.apply(&service_for_all("web", drain));
        stop_under_each_traffic(&ns)
    });
    replica.stop();
    let figures = |(traffic, (hooked, sleeping)): (Traffic, (Stop, Stop))| {
        let both = [(SLEEP, sleeping), (HOOK, hooked)];
        let took = both
            .each_ref()
            .map(|(label, stop)| (*label, stop.took.as_secs_f64()));
        let lost = both
            .each_ref()
            .map(|(label, stop)| (*label, stop.lost as f64));
        let time = Figure::new(format!("Time to stop, with traffic {traffic:?}"), "s", took);
        match traffic {
            Traffic::LongRequest | Traffic::LateSender => {
                vec![
                    time,
                    Figure::new("Requests lost by that", "", lost).limit(HOOK, 0.0),
                ]
            }
            _ => vec![time.ratio(HOOK, SLEEP, 1.1)],
        }
    };
    let stops = Traffic::ALL
        .into_iter()
        .zip(hooked.into_iter().zip(sleeping));
    stops.flat_map(figures).collect()
}

fn stop_under_each_traffic(ns: &Namespace) -> [Stop; Traffic::ALL.len()] {
    let run = |number| {
        let workload = member("web", number).probed();
        ns.run_pod(&workload);
        ns.wait_for_pod(&workload.name, "Ready", Pod::is_ready)
    };
    // It stays, so that none of the others is the Service's last.
    run(Traffic::ALL.len());
    thread::scope(|scope| {
        let stops = Traffic::ALL.map(|traffic| {
            let pod = run(traffic as usize);
            scope.spawn(move || traffic.stop(&pod, || ns.delete("pods", pod.name())))
        });
        stops.map(|stop| stop.join().unwrap())
    })
}

pub fn starts(stage: &mut Stage) -> Vec<Figure> {
    let [copy, image] = ["copy", "image"].map(|volume| {
        let replica = stage.with_hook(volume);
        let ns = stage.lab.namespace(&format!("volume-{volume}"));
        ns.apply(&service("web", &[("drain", "auto")]));
        ns.wait_for_injection(&member("web", 0));
        let rounds = (0..STARTS).map(|number| {
            (
                time_to_run(&ns, member("plain", number)),
                time_to_run(&ns, member("web", number)),
            )
        });
        let (plain, hooked): (Vec<_>, Vec<_>) = rounds.unzip();
        replica.stop();
        let (plain, hooked) = (median(&plain), median(&hooked));
        let title =
            format!("From a pod's creation until it runs, with --hook-volume {volume}, median");
        (
            Figure::new(title, "ms", [(NO_HOOK, plain), (HOOK, hooked)]),
            hooked - plain,
        )
    });
    vec![copy.0, image.0.goal(image.1, 200.0, "ms more")]
}

/// In milliseconds. The kubelet reports a start only once a second, so the container says when it runs.
fn time_to_run(ns: &Namespace, workload: Workload) -> f64 {
    let listener = Server::start(|_| Reply::text(200, ""));
    let script = format!("wget -q -O- {}; exec sleep inf", listener.url());
    let workload = workload
        .container("command", json!(["sh", "-c", script]))
        // As in most pods. The kubelet takes longer over the first volume than over any more.
        .spec("automountServiceAccountToken", json!(true));
    let began = Instant::now();
    ns.apply(&workload.pod());
    let call = wait_for("its call", || listener.requests().pop());
    ns.wait_for_pod(&workload.name, "Ready", Pod::is_ready);
    millis(call.at - began)
}
