//! `readygate protect`.

use crate::support::commands::wait_for_check;
use crate::support::process::readygate_command;
use crate::support::targets::WebPool;
use crate::support::*;

pub(super) fn protect(ns: &Namespace, more: &[&str]) -> Output {
    readygate(&[&["protect", "-n", &ns.name], more].concat())
}

/// Runs the pods first, as `kubectl apply -f DIR` would, and their Service afterwards.
pub(super) fn unprotected(
    ns: &Namespace,
    web: &Workload,
    count: usize,
    balancer: &str,
) -> Vec<Pod> {
    ns.apply(&web.clone().replicas(count).deployment());
    let old = ns.wait_for_ready("app=web", count);
    let service = service("web", &[("balancer", balancer), ("drain", "4s")]);
    let applied = ns.kubectl_apply(&service.to_string()).ok();
    let advice = format!("readygate protect -n {} web", ns.name);
    assert!(applied.stderr.contains(&advice), "{applied:?}");
    ns.wait_for_gates(web, 1);
    old
}

#[test]
fn three_pods_are_replaced_with_nothing_lost_and_the_deployment_untouched() {
    let lab = Lab::shared();
    let ns = lab.namespace("protect");
    let pool = WebPool::without_service(&ns);
    let old = unprotected(&ns, &Workload::new("web").probed(), 3, &ns.name);
    pool.wait_until_up(&old);
    let generation = || ns.get("deployments", "web").unwrap()["metadata"]["generation"].clone();
    let before = generation();
    let plan = protect(&ns, &["--dry-run"]).ok().stdout;
    assert!(plan.contains("would replace 3 pods, 2 at a time"), "{plan}");
    assert!(ns.pods("").iter().all(|pod| pod.is_among(&old)));

    let loads = [pool.load(), Load::start(ns.cluster_ip("web"))];
    protect(&ns, &[]).ok();
    let new = ns.wait_for_replacements("", &old);
    for load in loads {
        assert_eq!(load.assert_none_lost().answered_by.len(), 6);
    }
    assert_eq!(generation(), before);
    readygate(&["check", "-n", &ns.name]).ok();
    assert!(protect(&ns, &[]).ok().stdout.starts_with("No pod needs"));
    assert!(ns.pods("").iter().all(|pod| pod.is_among(&new)));
}

#[test]
fn killed_at_each_step_it_finishes_the_next_time() {
    let lab = Lab::shared();
    let ns = lab.namespace("interrupted");
    let old = unprotected(&ns, &Workload::new("web").probed(), 2, "probe");
    let load = Load::start(ns.cluster_ip("web"));
    for (step, leaves_a_pod) in [
        ("serves on", true),
        ("out of its Services", true),
        ("is deleted", false),
    ] {
        let run = Process::start(readygate_command().args(["protect", "-n", &ns.name]));
        eventually(step, || run.log(), |log| log.contains(step));
        drop(run);
        if leaves_a_pod {
            wait_for_check(&["-n", &ns.name], "protect", "failed", old[0].name());
        }
    }
    protect(&ns, &["web"]).ok();
    ns.wait_for_replacements("", &old);
    load.assert_none_lost();
}

#[test]
fn a_replacement_that_never_turns_ready_leaves_the_old_pod_serving() {
    let lab = Lab::shared();
    let ns = lab.namespace("never-ready");
    let _adapter = targets::empty_adapter(&ns);
    let old = unprotected(&ns, &Workload::new("web").probed(), 1, &ns.name);
    let mut run =
        Process::start(readygate_command().args(["protect", "-n", &ns.name, "--timeout=25s"]));
    eventually(
        "its first step",
        || run.log(),
        |log| log.contains("serves on"),
    );
    // Even if it falters meanwhile.
    old[0].set("ready", false);
    ns.wait_for_pod(old[0].name(), "not Ready", |pod| !pod.is_ready());
    stays("it keeps its label", seconds(3), || {
        old[0].is_among(&ns.pods("app=web"))
    });
    old[0].set("ready", true);

    let (code, log) = (run.wait().code(), run.log());
    let has_said = log.contains("still waiting") && log.contains("back in its ReplicaSet");
    assert!(code == Some(1) && has_said, "{log}");
    assert!(ns.wait_for_ready("app=web", 1)[0].is_among(&old));
}

#[test]
fn a_replacement_whose_gate_timed_out_takes_no_old_pods_place() {
    let lab = Lab::shared();
    let ns = lab.namespace("timed-out");
    let _adapter = targets::empty_adapter(&ns);
    let old = unprotected(&ns, &Workload::new("web").probed(), 1, &ns.name);
    ns.annotate("services", "web", "timeout", Some("1s"));
    let run = Process::start(readygate_command().args(["protect", "-n", &ns.name]));
    ns.wait_for_ready("app=web", 2);
    stays("it keeps its label", seconds(3), || {
        old[0].is_among(&ns.pods("app=web"))
    });
    drop(run);

    // Nor in a later run, which finds both pods.
    let output = protect(&ns, &["--timeout=2s"]);
    let says = |words| output.stdout.contains(words);
    let has_said = says("opened as TimedOut") && says("serves on, out of its ReplicaSet");
    assert!(output.code == Some(1) && has_said, "{output:?}");
    assert!(old[0].is_among(&ns.pods("app=web")));
}

#[test]
fn gates_that_timed_out_earlier_or_that_judge_nothing_hold_nothing_up() {
    let lab = Lab::shared();
    let ns = lab.namespace("recovered");
    let _adapter = targets::empty_adapter(&ns);
    let settings = [("balancer", &*ns.name), ("timeout", "1s"), ("drain", "2s")];
    ns.apply(&service("web", &settings));
    // The pods have no such port, so this gate opens as Released on each of them.
    let mut metrics = service("metrics", &[("balancer", "probe"), ("drain", "2s")]);
    metrics["spec"] =
        json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "metrics"}]});
    ns.apply(&metrics);
    let web = Workload::new("web").probed();
    ns.wait_for_gates(&web, 2);
    let mut deployment = web.replicas(2).deployment();
    deployment["spec"]["strategy"] = json!({"rollingUpdate": {"maxSurge": 1}});
    ns.apply(&deployment);
    let old = ns.wait_for_ready("app=web", 2);

    ns.annotate("services", "web", "timeout", None);
    ns.annotate("services", "web", "balancer", Some("probe"));
    ns.annotate("services", "web", "drain", Some("3s"));
    let plan = || protect(&ns, &["--dry-run"]).stdout;
    eventually("the new drain", plan, |plan| plan.contains("1 at a time"));
    protect(&ns, &["--timeout=40s"]).ok();
    ns.wait_for_replacements("", &old);
}

#[test]
fn more_unready_pods_than_the_surge_are_replaced() {
    let lab = Lab::shared();
    let ns = lab.namespace("ailing");
    let old = unprotected(&ns, &Workload::new("web").probed(), 2, "probe");
    let strategy = json!({"rollingUpdate": {"maxSurge": 1}});
    ns.patch(
        "deployments",
        "web",
        json!({"spec": {"strategy": strategy}}),
    );
    for pod in &old {
        pod.set("ready", false);
        ns.wait_for_pod(pod.name(), "not Ready", |pod| !pod.is_ready());
    }
    protect(&ns, &["--timeout=40s", "--drain=2s"]).ok();
    ns.wait_for_replacements("", &old);
}

#[test]
fn where_that_is_unsafe_it_changes_nothing_and_gives_the_ordinary_restart() {
    let lab = Lab::shared();
    let ns = lab.namespace("unsafe");
    let workload = |name| Workload::new(name).unscheduled();
    let mut daemon = workload("daemon")
        .spec("nodeSelector", json!({"kubernetes.io/hostname": "node"}))
        .stateful_set();
    daemon["kind"] = json!("DaemonSet");
    json_patch::merge(
        &mut daemon["spec"],
        &json!({"replicas": null, "serviceName": null}),
    );
    let mut recreate = workload("recreate").deployment();
    recreate["spec"]["strategy"] = json!({"type": "Recreate"});
    let mut tight = workload("tight").deployment();
    tight["spec"]["strategy"] = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    let member = workload("member")
        .label("readygate.io/group", "g")
        .annotation("readygate.io/group-size", "1");
    let port = json!([{"containerPort": 8080, "hostPort": unique_port()}]);
    let disk = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let cases = [
        (workload("set").stateful_set(), "a StatefulSet cannot run"),
        (daemon, "a DaemonSet runs one pod"),
        (recreate, "its strategy is Recreate"),
        (tight, "its maxSurge is 0"),
        (member.deployment(), "its pods are in a group"),
        (
            workload("port").container("ports", port).deployment(),
            "a port of the host",
        ),
        (
            workload("disk").spec("volumes", disk).deployment(),
            "its volume data",
        ),
        (
            workload("local").deployment(),
            "externalTrafficPolicy: Local",
        ),
        (workload("policed").deployment(), "selects by the label app"),
    ];
    ns.apply(&json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }));
    ns.apply(&json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "only"},
        "spec": {"podSelector": {"matchLabels": {"app": "policed"}}},
    }));
    let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    for (object, _) in &cases {
        ns.apply(object);
    }
    let labels = || {
        Vec::from_iter(
            ns.pods("")
                .iter()
                .map(|pod| pod.0["metadata"]["labels"].clone()),
        )
    };
    let before = eventually("a pod of each", labels, |all| all.len() == cases.len());
    for (object, _) in &cases {
        ns.apply(&service(&name(object), &[("balancer", "probe")]));
    }
    let local = json!({"spec": {"type": "NodePort", "externalTrafficPolicy": "Local"}});
    ns.patch("services", "local", local);
    ns.wait_for_gates(&workload("policed"), 1);

    let output = protect(&ns, &[]);
    assert_eq!((output.code, labels()), (Some(1), before), "{output:?}");
    for (object, why) in &cases {
        let kind = object["kind"].as_str().unwrap().to_lowercase();
        let restart = format!(
            "kubectl rollout restart -n {} {kind}/{}",
            ns.name,
            name(object)
        );
        assert!(
            output.stdout.contains(why) && output.stdout.contains(&restart),
            "{}",
            output.stdout
        );
    }
}

#[test]
fn it_waits_for_whatever_would_make_a_new_pod_no_better() {
    let lab = Lab::shared();
    let ns = lab.namespace("premature");
    ns.apply(&Workload::new("web").unscheduled().deployment());
    let pod = wait_for("the pod", || ns.pods("app=web").pop());
    ns.kubectl(&["label", "pod", pod.name(), "role=primary"])
        .ok();
    let is_left_alone = |why: &str| {
        let run = || protect(&ns, &["--dry-run"]);
        eventually(why, run, |output| {
            output.code == Some(1) && output.stdout.contains(why)
        });
    };
    ns.apply(&service("web", &[("balancer", "egde")]));
    is_left_alone("left alone: Service web is misconfigured");
    let mut primary = service("web", &[("balancer", "probe")]);
    primary["spec"]["selector"]["role"] = json!("primary");
    ns.apply(&primary);
    is_left_alone("left alone: Service web selects by a label");
    ns.apply(&json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full"}, "spec": {"hard": {"pods": "1"}},
    }));
    is_left_alone("left alone: one more pod would be refused");
    ns.restart("deployments", "web");
    is_left_alone("left alone: a rollout is under way");
}

#[test]
fn for_auto_an_old_pod_gets_the_longest_drain() {
    let lab = Lab::shared();
    let ns = lab.namespace("longest");
    let old = unprotected(&ns, &Workload::new("web").probed(), 1, "probe");
    ns.annotate("services", "web", "drain", Some("1s..90s"));
    let run = Process::start(readygate_command().args(["protect", "-n", &ns.name]));
    eventually(
        "the drain",
        || run.log(),
        |log| log.contains("drains for 1m30s"),
    );
    drop(run);
    let said = protect(&ns, &["--drain", "0"]).ok().stdout;
    assert!(said.contains("drains for 2s"), "{said}");
    ns.wait_for_replacements("", &old);
}
