//! `externalTrafficPolicy: Local` behind an HAProxy that checks each node's `healthCheckNodePort`.

use std::process::Command;

use super::workers::*;
use crate::support::lab::setting;
use crate::support::process::run;
use crate::support::*;

/// A node needs about 6 s to rise.
const CHECKS: &str = "inter 1s rise 6 fall 2";
const SETTLE: &str = "12s";

/// The Service `web` with its pods on worker-1, under load through HAProxy.
struct Gateway<'a> {
    ns: &'a Namespace<'a>,
    load: Load,
    _haproxy: Haproxy,
}

impl<'a> Gateway<'a> {
    fn start(ns: &'a Namespace, workload: Workload, replicas: usize, settle: &str) -> Self {
        let mut web = service("web", &[("drain", "auto"), ("node-settle", settle)]);
        web["spec"]["type"] = json!("LoadBalancer");
        web["spec"]["externalTrafficPolicy"] = json!("Local");
        let spec = ns.apply(&web)["spec"].take();
        let (port, check) = (&spec["ports"][0]["nodePort"], &spec["healthCheckNodePort"]);
        let servers = WORKERS.map(|worker| {
            let address = address(worker, port);
            format!("  server {worker} {address} check port {check} {CHECKS}\n")
        });
        let haproxy = Haproxy::start_with(&["nodes"], &servers.concat());
        place(ns, &["worker-1"]);
        ns.deploy(&placed(ns, workload).replicas(replicas));
        ns.wait_for_ready("app=web", replicas);
        let states = || WORKERS.map(|worker| haproxy.status("nodes", address(worker, port)));
        eventually("only worker-1 to be up", states, |states| {
            states.each_ref().map(Option::as_deref) == ["UP", "DOWN", "DOWN"].map(Some)
        });
        Self {
            ns,
            load: Load::start(haproxy.frontend("nodes")),
            _haproxy: haproxy,
        }
    }

    /// Returns the old pods.
    fn begin_rollout(&self, to: &[&str]) -> Vec<Pod> {
        let old = self.ns.pods("app=web");
        place(self.ns, to);
        self.ns.restart("deployments", "web");
        old
    }

    /// Evicts all pods at once, and returns them.
    fn begin_eviction(&self, to: &[&str]) -> Vec<Pod> {
        let old = self.ns.pods("app=web");
        place(self.ns, to);
        for pod in &old {
            assert_eq!(self.ns.evict(pod.name(), "").status, 201);
        }
        old
    }

    fn stand_ins(&self) -> Vec<Value> {
        let ours = "endpointslice.kubernetes.io/managed-by=readygate.io";
        self.ns.list("endpointslices", ours)
    }

    fn wait_for_stand_in(&self) {
        wait_until("a stand-in", || !self.stand_ins().is_empty());
    }

    /// The stand-ins must go while the old pods serve, and not only with their owners.
    fn finish_move(&self, old: &[Pod]) {
        wait_until("the stand-ins to go", || self.stand_ins().is_empty());
        assert!(old.iter().any(|pod| pod.serves("/")));
        for new in self.ns.wait_for_replacements("app=web", old) {
            assert!(old.iter().all(|old| node_of(old) != node_of(&new)));
        }
        assert_eq!(self.stand_ins(), [Value::Null; 0]);
    }
}

fn roll_and_evict(workload: Workload, replicas: usize) {
    let lab = Lab::shared();
    let ns = lab.namespace("local");
    let gateway = Gateway::start(&ns, workload, replicas, SETTLE);
    let old = gateway.begin_rollout(&["worker-2"]);
    // Three pods may take so long to roll that their new node has settled, and they need no stand-in.
    if replicas == 1 {
        gateway.wait_for_stand_in();
        gateway.finish_move(&old);
    }
    ns.wait_for_replacements("app=web", &old);

    let old = gateway.begin_eviction(&["worker-1", "worker-3"]);
    gateway.wait_for_stand_in();
    gateway.finish_move(&old);
    let tally = gateway.load.assert_none_lost();
    println!("none of {} requests was lost", tally.sent);
    assert_eq!(tally.answered_by.len(), 3 * replicas);
}

#[test]
fn one_replica_moves_to_other_nodes_and_loses_nothing() {
    roll_and_evict(slow("web"), 1);
}

#[test]
fn so_do_all_of_three() {
    roll_and_evict(slow("web"), 3);
}

#[test]
fn so_does_an_envoy_whose_own_hook_fails_its_health_check() {
    roll_and_evict(envoy(), 1);
}

#[test]
fn without_a_stand_in_an_eviction_loses_requests() {
    let lab = Lab::shared();
    let ns = lab.namespace("local-off");
    let gateway = Gateway::start(&ns, slow("web"), 1, "0s");
    let old = gateway.begin_eviction(&["worker-2"]);
    ns.wait_for_replacements("app=web", &old);
    let tally = gateway.load.stop();
    println!("{} of {} requests were lost", tally.lost.len(), tally.sent);
    assert!(!tally.lost.is_empty());
}

#[test]
fn neither_a_killed_leader_nor_uninstall_leaves_a_stand_in() {
    let lab = Lab::exclusive();
    let ns = lab.namespace("local-faults");
    let gateway = Gateway::start(&ns, slow("web"), 1, SETTLE);
    let old = gateway.begin_eviction(&["worker-2"]);
    gateway.wait_for_stand_in();
    kill(&leader());
    gateway.finish_move(&old);
    assert_eq!(gateway.load.tally().lost, []);

    ns.annotate("services", "web", "node-settle", Some("4m"));
    gateway.begin_eviction(&["worker-3"]);
    gateway.wait_for_stand_in();
    let stand_in = gateway.stand_ins().remove(0);
    let name = stand_in["metadata"]["name"].as_str().unwrap();
    let said = readygate(&["uninstall", "--linger=1s"]).ok().stdout;
    assert!(said.contains(&format!("/{name} deleted")), "{said}");
    assert_eq!(gateway.stand_ins(), [Value::Null; 0]);
}

/// Sends SIGKILL to a pod's container.
fn kill(pod: &Pod) {
    let socket = format!(
        "{}/{}/containerd.sock",
        setting("LAB_CLUSTER"),
        node_of(pod)
    );
    let id = pod.0["status"]["containerStatuses"][0]["containerID"].as_str();
    let id = id.unwrap().trim_start_matches("containerd://");
    let arguments = [
        "-a", &socket, "-n", "k8s.io", "tasks", "kill", "-s", "9", id,
    ];
    run(Command::new("ctr").args(arguments), "").ok();
}

/// An Envoy that answers with its pod's name. Its hook makes it unready, as a gateway's does.
fn envoy() -> Workload {
    const IMAGE: &str = "lab.test/envoy:1";
    // What lab/install provides is a launcher, with the program in the same virtual environment.
    let find = r#"envoy=$(readlink -f "$(command -v envoy)")
        ls "${envoy%/bin/*}"/lib/*/site-packages/envoy/_bin/envoy || echo "$envoy""#;
    let program = run(Command::new("sh").args(["-c", find]), "").ok().stdout;
    let busybox = format!("{}/busybox/bin/busybox", setting("LAB_CLUSTER"));
    cluster("program", &[IMAGE, program.trim(), &busybox]).ok();

    let answer = json!({"direct_response": {"status": 200, "body": {"inline_string": "$(POD)"}}});
    let config = json!({
        "admin": {"address": ingress::socket(([0, 0, 0, 0], 9901).into())},
        "static_resources": {"listeners": [ingress::listener(([0, 0, 0, 0], 8080).into(), answer)]},
    });
    let options = [
        "--disable-hot-restart",
        "--concurrency",
        "1",
        "--config-yaml",
    ];
    let command = json!([&["/envoy"], &options[..], &[&config.to_string()]].concat());
    let fail =
        "/busybox wget -O- --post-data= http://127.0.0.1:9901/healthcheck/fail && /busybox sleep 3";
    let hook = json!({"exec": {"command": ["/busybox", "sh", "-c", fail]}});
    let probe = json!({
        "httpGet": {"path": "/ready", "port": 9901},
        "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1,
    });
    let name = json!({"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    Workload::new("web")
        .container("image", json!(IMAGE))
        .container("command", command)
        .container("env", json!([name]))
        .container("readinessProbe", probe)
        .container("lifecycle", json!({"preStop": hook}))
}
