//! The namespace label `inject=required`: no pod is created there without readygate.

use crate::support::faults::*;
use crate::support::process::kubectl_with_input;
use crate::support::*;

fn set_inject(ns: &Namespace, value: &str) {
    let labels = json!({"metadata": {"labels": {"readygate.io/inject": value}}});
    api::patch("", "namespaces", &ns.name, &labels);
}

/// What the API server says to a new pod, which it does not store.
fn try_pod(ns: &Namespace, pod: &Value) -> Output {
    let words = [
        "create",
        "-n",
        &ns.name,
        "--dry-run=server",
        "-o=json",
        "-f-",
    ];
    kubectl_with_input(&words, &pod.to_string())
}

#[test]
fn a_rollout_while_no_replica_runs_holds_and_loses_nothing() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let replica = outside.start().leading();
    let (ns, other) = (lab.namespace("required"), lab.namespace("enabled"));
    set_inject(&ns, "required");
    let haproxy = Haproxy::start(&[&ns.pool("web")]);
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "2s");
    let old = ns.pods("workload=web");
    let status = || readygate(&["status", "-n", &ns.name]).ok().stderr;
    assert_eq!(status(), "");
    let misspelt = ns.kubectl_apply(&service("bad", &[("drain", "soon")]).to_string());
    assert!(misspelt.ok().stderr.contains(r#"drain="soon""#));

    // Both pods are valid, and neither review can be read.
    let large = Workload::new("web").container("args", json!(["<".repeat(1_450_000)]));
    let mut deep = Workload::new("web").pod();
    let fields = (0..130).fold(json!({}), |inner, _| json!({"f:a": inner}));
    deep["metadata"]["managedFields"] = json!([{
        "manager": "deep", "operation": "Update", "apiVersion": "v1",
        "fieldsType": "FieldsV1", "fieldsV1": fields,
    }]);
    assert!(Pod(api::dry_run(&ns.name, &large.pod())).gates().is_empty());
    assert!(replica.process.log().contains("larger than 8 MiB"));
    let warning = try_pod(&ns, &deep).ok().stderr;
    assert!(
        warning.contains("gets no gate") && warning.contains("128 levels"),
        "{warning}"
    );

    replica.stop();
    ns.restart("deployments", "web");
    wait_until("the ReplicaSet to be refused a pod", || {
        let events = ns.events("FailedCreate");
        json!(events)
            .to_string()
            .contains("required-pods.readygate.io")
    });
    assert_eq!(addresses(&ns.pods("workload=web")), addresses(&old));
    assert!(status().contains("gets no new pods"));
    let pod = Workload::new("lone").pod();
    try_pod(&other, &pod).ok();
    let exempt = Workload::new("lone").label("readygate.io/inject", "disabled");
    try_pod(&ns, &exempt.pod()).ok();
    ns.delete("services", "bad");
    ns.apply(&service("plain", &[]));
    set_inject(&other, "required");
    wait_until("a refusal", || !try_pod(&other, &pod).succeeded());
    set_inject(&other, "enabled");
    wait_until("the label to let pods in", || {
        try_pod(&other, &pod).succeeded()
    });

    let _replica = outside.start();
    // The ReplicaSet has backed off, and a change to it makes it try again.
    ns.kubectl(&["annotate", "replicasets", "--all", "example.test/again=1"])
        .ok();
    finish_rollout(&ns, &old);
    load.assert_none_lost();
}
