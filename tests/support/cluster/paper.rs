//! Nodes with no kubelet. Their pods cost no CPU, and report whatever a test says.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use crate::support::workload::PORT;
use crate::support::{Namespace, Pod, Workload, api};

pub const ZONE: &str = "zone-a";

pub struct PaperNode<'a> {
    pub name: String,
    ns: &'a Namespace<'a>,
}

impl<'a> PaperNode<'a> {
    /// A Ready Node that is named after the namespace, and is deleted with it.
    pub fn new(ns: &'a Namespace<'a>) -> Self {
        Self::named(ns, &ns.name)
    }

    pub fn named(ns: &'a Namespace<'a>, name: &str) -> Self {
        ns.apply_cluster_scoped(&json!({
            "apiVersion": "v1", "kind": "Node", "spec": {"unschedulable": true},
            "metadata": {"name": name, "labels": {"topology.kubernetes.io/zone": ZONE}},
        }));
        let name = name.into();
        let node = Self { name, ns };
        node.set_ready("True");
        node
    }

    /// `True`, `False` or `Unknown`.
    pub fn set_ready(&self, status: &str) {
        let status = json!({"conditions": [{"type": "Ready", "status": status}]});
        api::patch_status("", "nodes", &self.name, &status);
    }

    /// The workload as a pod on this Node, which has not started.
    pub fn manifest(&self, workload: Workload) -> Value {
        let workload = workload.container("command", json!(["true"]));
        workload.spec("nodeName", json!(self.name)).pod()
    }

    /// Creates the workload as a pod with these addresses and ready containers.
    pub fn run(&self, workload: Workload, ips: &[IpAddr]) -> Pod {
        let pod = Pod(self.ns.apply(&self.manifest(workload)));
        self.report(pod.name(), &running(ips))
    }

    /// A gated pod of `service`, with ready containers.
    pub fn pod(&self, service: &str, name: &str, address: SocketAddr) -> Pod {
        self.unready_pod(service, name);
        self.make_ready(name, address)
    }

    pub fn unready_pod(&self, service: &str, name: &str) {
        self.ns.apply(&self.manifest(gated(service, name)));
    }

    pub fn make_ready(&self, name: &str, address: SocketAddr) -> Pod {
        self.report(name, &running(&[address.ip()]))
    }

    /// Sets one of the conditions that a kubelet would.
    pub fn set_condition(&self, pod: &str, kind: &str, status: &str) -> Pod {
        self.report(
            pod,
            &json!({"conditions": [{"type": kind, "status": status}]}),
        )
    }

    fn report(&self, pod: &str, status: &Value) -> Pod {
        Pod(api::patch_status(&self.ns.name, "pods", pod, status))
    }
}

/// A pod of `service` that comes with its gate, so that it need not wait for the webhook to learn
/// of the Service.
pub fn gated(service: &str, name: &str) -> Workload {
    let gate = json!([{"conditionType": format!("service.readygate.io/{service}")}]);
    Workload::new(name)
        .label("app", service)
        .spec("readinessGates", gate)
}

/// The status of a pod with these addresses and ready containers.
pub fn running(ips: &[IpAddr]) -> Value {
    json!({
        "phase": "Running", "podIP": ips.first(),
        "podIPs": ips.iter().map(|ip| json!({"ip": ip})).collect::<Value>(),
        "conditions": [{"type": "ContainersReady", "status": "True"}],
    })
}

/// An address for a paper pod. The lab has no route to it.
pub fn address(number: u16) -> SocketAddr {
    let [high, low] = number.to_be_bytes();
    SocketAddr::from(([10, 250, high, low], PORT))
}
