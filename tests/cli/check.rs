//! `readygate check`, with each failure and warning brought about for real.

use crate::support::commands::{user_of, wait_for_check};
use crate::support::drain::Firewall;
use crate::support::targets::WebPool;
use crate::support::*;

fn require(ns: &Namespace) {
    let label = "readygate.io/inject=required";
    kubectl(&["label", "--overwrite", "namespace", &ns.name, label]).ok();
}

#[test]
fn a_sound_install_passes_also_with_one_namespaces_rights() {
    let lab = Lab::shared();
    let ns = lab.namespace("sound");
    require(&ns);
    let backup = format!("  server fallback {} backup", unique_address());
    let haproxy = Haproxy::start_with(&[&ns.pool("web")], &backup);
    let balancer = ns.balancer(haproxy.spec("Register"));
    ns.apply(&service(
        "web",
        &[("balancer", &balancer), ("drain", "auto")],
    ));
    ns.deploy(&Workload::new("web"));
    ns.wait_for_ready("app=web", 1);

    let config = user_of(&ns, "get,list,create,patch", "pods,services,namespaces");
    let as_user = ["--kubeconfig", &config, "--context", "user"];
    for arguments in [&["-n", &ns.name][..], &as_user] {
        wait_for_check(arguments, "pools", "passed", "");
        let text = readygate(&[&["check"], arguments].concat()).ok().stdout;
        let last = "13 passed, 0 failed, 0 warnings, 0 skipped\n";
        assert!(text.ends_with(last), "{text}");
    }

    let viewer = json!({"rules": [{
        "apiGroups": [""], "resources": ["pods", "services", "namespaces"], "verbs": ["get", "list"],
    }]});
    ns.patch("roles", "user", viewer);
    for id in ["webhook", "leader", "settings", "reachable", "pools"] {
        wait_for_check(&as_user, id, "skipped", "you may not").ok();
    }
}

#[test]
fn each_fault_of_a_service_a_pool_or_a_pod_is_named() {
    let lab = Lab::shared();
    let ns = lab.namespace("faults");
    let expect = |id, result, words| wait_for_check(&["-n", &ns.name], id, result, words);
    let mut pool = WebPool::with_service(&ns, "5s");
    ns.deploy(&Workload::new("web"));
    let pod = ns.wait_for_ready("app=web", 1).remove(0);
    ns.apply(&service("bare", &[]));
    let own = json!({"preStop": {"exec": {"command": ["true"]}}});
    let own = Workload::new("own").container("lifecycle", own);
    ns.apply(&own.label("app", "web").unscheduled().deployment());
    expect(
        "drains",
        "warning",
        "/own, 1 of 1 pod: container app has its own",
    );
    expect("coverage", "warning", "bare asks for nothing");
    expect("required", "warning", "Register mode");
    expect("backup", "warning", &pool.name).ok();

    let mut dead = service(
        "dead",
        &[("balancer", "probe"), ("timeout", "1s"), ("drain", "none")],
    );
    dead["spec"]["ports"][0]["targetPort"] = json!(9999);
    ns.apply(&dead);
    ns.run_pod(&Workload::new("dead"));
    expect("gates", "warning", "opened as TimedOut");
    ns.apply(&service("lonely", &[("balancer", "probe")]));
    expect("coverage", "warning", "lonely selects no pod");
    let tolerant = json!({"spec": {"publishNotReadyAddresses": true, "selector": {"app": "web"}}});
    ns.patch("services", "lonely", tolerant);
    expect("coverage", "warning", "lonely publishes unready pods");
    ns.delete("services", "lonely");

    ns.annotate("services", "web", "drain", Some("60s"));
    expect(
        "drains",
        "failed",
        "a drain of 5s in place of the drain of 60s",
    );
    ns.apply(&Workload::new("bare").unscheduled().deployment());
    wait_until("its pod", || !ns.pods("app=bare").is_empty());
    ns.annotate("services", "bare", "balancer", Some("probe"));
    expect(
        "gates",
        "failed",
        "created without service.readygate.io/bare",
    );
    ns.annotate("services", "bare", "balancer", Some("egde"));
    expect("settings", "failed", "no such Balancer");
    ns.annotate("services", "bare", "balancer", Some(&ns.name));
    expect("pools", "failed", "no such backend");
    pod.set("health", false);
    expect("pools", "failed", "traffic reaches 0 of 1 Ready pod");
    pool.haproxy.process.kill();
    expect("reachable", "failed", "refused");
}

#[test]
fn a_firewall_before_the_webhook_and_a_lease_that_nobody_renews_are_found() {
    let lab = Lab::exclusive();
    let (ns, strict) = (lab.namespace("walled"), lab.namespace("strict"));
    require(&strict);
    let expect = |ns: &Namespace, id, result, words| {
        wait_for_check(&["-n", &ns.name], id, result, words);
    };
    expect(&ns, "webhook", "passed", "");
    let firewall = Firewall::block("OUTPUT -p tcp --dport 8443");
    expect(&ns, "webhook", "failed", "got no answer from readygate");
    expect(&strict, "webhook", "failed", "gets no new pods");
    drop(firewall);

    lab.scale_readygate(0);
    expect(&ns, "leader", "failed", "no replica renews the Lease");
}
