//! readygate's calls to the API server, as the API server counts them.
//!
//! Its request metrics do not name the caller, but those of flow control name the FlowSchema.

use std::collections::HashMap;
use std::thread::sleep;

use crate::report::{Figure, READYGATE};
use crate::stage::Stage;
use crate::support::*;

const REPLICAS: usize = 5;
const IDLE_SECONDS: u64 = 15;

#[derive(Clone, Copy)]
pub struct Calls {
    lease: f64,
    pod_status: f64,
    other_writes: f64,
    reads: f64,
}

/// Sorts readygate's calls by kind. They keep the priority that every ServiceAccount has.
pub fn start_counting() {
    let kinds = [
        ("lease", "leases", json!(["*"])),
        ("pod-status", "pods/status", json!(["*"])),
        ("reads", "*", json!(["get", "list", "watch"])),
        ("other-writes", "*", json!(["*"])),
    ];
    for (position, (name, resource, verbs)) in kinds.into_iter().enumerate() {
        let account = json!({"namespace": install::NAMESPACE, "name": "readygate"});
        let schema = json!({
            "apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema",
            "metadata": {"name": format!("bench-{name}")},
            "spec": {
                "matchingPrecedence": 8000 + position,
                "priorityLevelConfiguration": {"name": "workload-low"},
                "rules": [{
                    "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
                    "resourceRules": [{
                        "apiGroups": ["*"], "resources": [resource], "verbs": verbs,
                        "namespaces": ["*"], "clusterScope": true,
                    }],
                }],
            },
        });
        api::apply("", &schema);
    }
}

impl Calls {
    pub fn so_far() -> Self {
        let metrics = http::get(api::PROXY, "/metrics").unwrap().body;
        let counted = |name: &str| {
            let series = format!(
                "apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"bench-{name}\""
            );
            let line = metrics.lines().find(|line| line.starts_with(&series));
            line.map_or(0.0, |line| {
                line.rsplit(' ').next().unwrap().parse().unwrap()
            })
        };
        let calls = Self {
            lease: counted("lease"),
            pod_status: counted("pod-status"),
            other_writes: counted("other-writes"),
            reads: counted("reads"),
        };
        assert!(
            calls.lease > 0.0 && calls.reads > 0.0,
            "calls are not being counted"
        );
        calls
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            lease: self.lease - before.lease,
            pod_status: self.pod_status - before.pod_status,
            other_writes: self.other_writes - before.other_writes,
            reads: self.reads - before.reads,
        }
    }

    pub fn all_but_the_lease(self) -> f64 {
        self.writes() + self.reads
    }

    fn writes(self) -> f64 {
        self.pod_status + self.other_writes
    }
}

/// Real pods behind a real HAProxy, from creation through a rollout, and then left alone.
pub fn ordinary_pods(stage: &mut Stage) -> Vec<Figure> {
    let pid = stage.readygate().process.id();
    let ns = stage.lab.namespace("ordinary");
    let mut haproxy = Haproxy::start(&[&ns.pool("web")]);
    haproxy.server_options = "check inter 2s rise 3 fall 2";
    let balancer = ns.balancer(haproxy.spec("Register"));
    ns.apply(&service("web", &[("balancer", &balancer), ("drain", "1s")]));
    let (watch, before) = (ns.watch("pods"), Calls::so_far());
    ns.deploy(&Workload::new("web").probed().replicas(REPLICAS));
    ns.wait_for_ready("app=web", REPLICAS);
    ns.roll("deployments", "web");
    let addresses: Vec<_> = ns.pods("app=web").iter().map(Pod::address).collect();
    haproxy.wait_for_members(&ns.pool("web"), &addresses);
    let sent = Calls::so_far().since(before).pod_status;

    let mut histories: HashMap<String, Vec<Condition>> = HashMap::new();
    for pod in watch.changes().into_iter().map(|change| Pod(change.object)) {
        let history = histories.entry(pod.uid().into()).or_default();
        history.extend(pod.gate("web"));
        history.dedup();
    }
    let most = histories.values().map(Vec::len).max().unwrap() as f64;
    let mean = sent / histories.len() as f64;
    let values = [
        ("sent, refused ones included, mean", mean),
        ("stored, most", most),
    ];
    let writes = Figure::new("Status writes for an ordinary pod", "writes", values);

    // The last removal from the pool is recorded after HAProxy shows it.
    sleep(seconds(2));
    let (before, cpu) = (Calls::so_far(), crate::meter::cpu(pid));
    sleep(seconds(IDLE_SECONDS));
    let (idle, cpu) = (Calls::so_far().since(before), crate::meter::cpu(pid) - cpu);
    let values = [
        ("the Lease", idle.lease),
        ("reads", idle.reads),
        ("writes", idle.writes()),
    ];
    let idle = Figure::new(
        format!("API calls in {IDLE_SECONDS} s of idleness"),
        "calls",
        values,
    );
    let millicores = crate::meter::millis(cpu) / IDLE_SECONDS as f64;
    vec![
        writes.goal(most.max(mean), 4.0, "writes"),
        idle.limit("writes", 0.0),
        Figure::new("CPU when idle", "millicores", [(READYGATE, millicores)]),
    ]
}

/// Waits for a pause in readygate's writes that is longer than any of its own delays at a start.
pub fn wait_until_writes_end() {
    wait_until("readygate's writes to end", || {
        let before = Calls::so_far();
        sleep(seconds(3));
        Calls::so_far().since(before).writes() == 0.0
    });
}
