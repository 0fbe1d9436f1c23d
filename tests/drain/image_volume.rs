//! `--hook-volume image`. It needs a node that mounts images: `LAB_CONTAINERD=2.1`.

use std::time::Instant;

use crate::support::drain::*;
use crate::support::lab::Exclusive;
use crate::support::targets::WebPool;
use crate::support::*;

fn install_with_image_volumes() -> Exclusive {
    let lab = Lab::without_readygate();
    install::apply_manifests(&["--image", &install::image(), "--hook-volume", "image"]);
    install::scale(1);
    lab
}

/// The standard workload and a second container, at the Pod Security level `restricted`.
fn restricted(name: &str) -> Workload {
    let security = json!({
        "runAsUser": 1000, "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let web = Workload::new(name).probed();
    let web = web.container("securityContext", security.clone());
    let script = "trap 'exit 0' TERM; nc -ll -p 9090 -e cat & wait";
    let helper = json!({
        "name": "helper", "image": workload::IMAGE, "command": ["sh", "-c", script],
        "securityContext": security,
    });
    let containers = json!([web.pod()["spec"]["containers"][0], helper]);
    web.spec("containers", containers)
}

/// Puts the node back into service, whatever became of the test.
struct Cordon(String);

impl Drop for Cordon {
    fn drop(&mut self) {
        kubectl(&["uncordon", &self.0]);
    }
}

#[test]
fn restricted_pods_roll_without_loss_end_together_and_allow_a_plain_drain() {
    let lab = install_with_image_volumes();
    let ns = lab.namespace("image-volume");
    let label = "pod-security.kubernetes.io/enforce=restricted";
    kubectl(&["label", "namespace", &ns.name, label]).ok();
    let pool = WebPool::with_service(&ns, "auto");
    ns.deploy(&restricted("web").replicas(2));
    let pods = ns.wait_for_ready("app=web", 2);
    assert!(pods[0].0["spec"]["initContainers"].is_null());
    pool.haproxy.wait_until_up(&ns.pool("web"), &pods);

    let address = pool.haproxy.frontend(&ns.pool("web"));
    let load = Load::start(address).with_slow_requests(address, 6, seconds(1));
    for _ in 0..2 {
        ns.roll("deployments", "web");
    }
    load.assert_none_lost();
    assert_eq!(ns.events("DrainTooShort"), [Value::Null; 0]);

    // Only a hook that knows its pod's UID is released, and so ends before its fallback of 15 s.
    let pods = ns.wait_for_ready("app=web", 2);
    ns.patch(
        "pods",
        pods[0].name(),
        json!({"metadata": {"labels": {"leaves": "now"}}}),
    );
    let helper = connect((pods[0].address().ip(), 9090).into());
    let (app, helper) = (Vigil::over(&pods[0]), Vigil::on(helper));
    let node = Cordon(pods[0].0["spec"]["nodeName"].as_str().unwrap().into());
    let began = Instant::now();
    kubectl(&["drain", &node.0, "--pod-selector=leaves=now"]).ok();
    let [app, helper] = [app, helper].map(|vigil| vigil.end() - began);
    let metrics = http::get((install::pods()[0].address().ip(), 8080).into(), "/metrics");
    let metrics = metrics.unwrap().body;
    let ends = metrics
        .lines()
        .filter(|it| it.starts_with("readygate_drain_duration_seconds_"));
    let ends = Vec::from_iter(ends.filter(|it| !it.contains("_bucket")));
    assert!((seconds(2)..EARLY).contains(&app), "{app:?} {ends:?}");
    assert!(app.abs_diff(helper) < seconds(2), "{app:?} and {helper:?}");
}
