//! The lab's workers: their faults, and what runs on them.

use std::net::SocketAddr;
use std::process::Command;
use std::thread;

use crate::support::lab::{Exclusive, repository, setting};
use crate::support::process::run;
use crate::support::*;

pub const WORKERS: [&str; 3] = ["worker-1", "worker-2", "worker-3"];

/// The right to break workers. When it is dropped they are whole again.
pub struct Workers<'a>(#[expect(dead_code)] pub &'a Exclusive);

impl Workers<'_> {
    /// `order` is one of `lab/cluster node`.
    #[track_caller]
    pub fn order(&self, worker: &str, order: &str) {
        cluster("node", &[worker, order]).ok();
    }
}

impl Drop for Workers<'_> {
    fn drop(&mut self) {
        for worker in WORKERS {
            for order in ["revive", "join", "start-proxy"] {
                cluster("node", &[worker, order]);
            }
            kubectl(&["uncordon", worker]);
        }
        if !thread::panicking() {
            wait_until("every worker", || WORKERS.into_iter().all(takes_pods));
        }
    }
}

pub fn cluster(verb: &str, arguments: &[&str]) -> Output {
    let mut command = Command::new(repository().join("lab/cluster"));
    command.args([verb, &setting("LAB_CLUSTER")]);
    run(command.args(arguments), "")
}

/// Whether a worker is Ready, and has no taint.
pub fn takes_pods(worker: &str) -> bool {
    let node = api::get("", "nodes", worker).unwrap();
    node["spec"]["taints"].is_null() && Pod(node).is_ready()
}

pub fn address(worker: &str, port: &Value) -> SocketAddr {
    let number = worker.trim_start_matches("worker-");
    format!("10.0.0.1{number}:{port}").parse().unwrap()
}

pub fn node_of(pod: &Pod) -> &str {
    pod.0["spec"]["nodeName"].as_str().unwrap_or_default()
}

pub fn leader() -> Pod {
    wait_for("a leader", || {
        let lease = api::get(install::NAMESPACE, "leases", "readygate")?;
        let (name, _) = lease["spec"]["holderIdentity"].as_str()?.split_once('_')?;
        api::get(install::NAMESPACE, "pods", name).map(Pod)
    })
}

/// The standard workload, which listens only after 8 s.
pub fn slow(name: &str) -> Workload {
    let workload = Workload::new(name).probed();
    let pod = workload.pod();
    let script = pod["spec"]["containers"][0]["command"][2].as_str().unwrap();
    workload.container("command", json!(["sh", "-c", format!("sleep 8\n{script}")]))
}

/// Its pods go only to the workers that [`place`] names.
pub fn placed(ns: &Namespace, workload: Workload) -> Workload {
    workload.spec("nodeSelector", json!({&ns.name: "yes"}))
}

/// Chooses the workers for this namespace's next pods, and leaves other tests' pods alone.
pub fn place(ns: &Namespace, workers: &[&str]) {
    for worker in WORKERS {
        let labels = json!({&ns.name: workers.contains(&worker).then_some("yes")});
        api::patch(
            "",
            "nodes",
            worker,
            &json!({"metadata": {"labels": labels}}),
        );
    }
}
