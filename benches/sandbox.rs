//! An empty API server and an HAProxy for one measurement, so that no figure inherits another's objects.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::client::{self, Client, RUNTIME};
use crate::fixture::{self, BALANCER};
use crate::stage;
use crate::support::outside::{Outside, Replica};
use crate::support::second_cluster::SecondCluster;
use crate::support::{Haproxy, Workload, paper, service, unique_address};

/// Such a server takes traffic at once, so no health check is part of a figure.
const UNCHECKED: &str = "weight 1";
/// Such a server's pod waits, and HAProxy spends nothing on checks.
pub const NEVER_HEALTHY: &str = "check inter 1h";
pub const BALANCERS: &str = "/apis/readygate.io/v1alpha1/balancers";

pub struct Sandbox {
    pub api: Client,
    /// With the default `stats maxconn`.
    pub haproxy: Haproxy,
    install: Outside,
    _cluster: SecondCluster,
}

/// A pod with no process, which comes with its Service's gate.
pub struct PaperPod {
    pub name: String,
    pub service: String,
    pub ip: IpAddr,
    pub node: usize,
    /// Whether it is Ready, with its gate open.
    pub serving: bool,
    /// Whether readygate takes it to have the hook.
    pub hooked: bool,
}

impl PaperPod {
    pub fn waiting(service: &str, number: usize) -> Self {
        Self {
            name: format!("pod-{number}"),
            service: service.into(),
            ip: fixture::address(number).into(),
            node: 0,
            serving: false,
            hooked: false,
        }
    }

    pub fn serving(service: &str, number: usize) -> Self {
        Self {
            serving: true,
            ..Self::waiting(service, number)
        }
    }
}

impl Sandbox {
    /// It has two Nodes, and a Balancer in Register mode for an HAProxy with these backends.
    pub fn new(backends: impl IntoIterator<Item = String>) -> Self {
        let cluster = SecondCluster::start();
        let install = cluster.install_outside();
        cluster
            .kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "")
            .ok();

        let socket = unique_address();
        let mut config = format!(
            "global\n  master-worker\n  nbthread 1\n  maxconn 500\n  stats socket ipv4@{socket} level admin\n\
             defaults\n  mode http\n  timeout connect 5s\n  timeout client 30s\n  timeout server 30s\n"
        );
        for backend in backends {
            config += &format!("backend {backend}\n  balance roundrobin\n");
        }
        let mut haproxy = Haproxy::run(&config, socket, Vec::new());
        haproxy.server_options = UNCHECKED;

        let api = Client::new(&cluster.administrator);
        let sandbox = Self {
            api,
            haproxy,
            install,
            _cluster: cluster,
        };
        sandbox.add_balancer(BALANCER, sandbox.haproxy.spec("Register"));
        for node in 0..2 {
            sandbox.create("/api/v1/nodes", &fixture::node(node));
        }
        sandbox
    }

    pub fn create(&self, path: &str, object: &Value) -> Value {
        serde_json::from_str(&RUNTIME.block_on(self.api.create(path, object))).unwrap()
    }

    pub fn patch(&self, path: &str, patch: Value) {
        RUNTIME.block_on(self.api.patch(path, patch));
    }

    pub fn add_balancer(&self, name: &str, mut spec: Value) {
        spec["allow"] = json!([{"namespaces": ["*"], "pools": ["*"]}]);
        let balancer = json!({
            "apiVersion": "readygate.io/v1alpha1", "kind": "Balancer",
            "metadata": {"name": name}, "spec": spec,
        });
        self.create(BALANCERS, &balancer);
    }

    pub fn add_namespace(&self, name: &str) {
        self.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    }

    /// Opts a namespace in. Until then the API server calls no webhook for it.
    pub fn enable(&self, namespace: &str) {
        let labels = json!({"readygate.io/inject": "enabled"});
        self.patch(
            &format!("/api/v1/namespaces/{namespace}"),
            json!({"metadata": {"labels": labels}}),
        );
    }

    pub fn add_all(
        &self,
        namespace: &str,
        resource: &str,
        objects: impl IntoIterator<Item = Value>,
    ) {
        let path = client::path_in(namespace, resource);
        client::for_each(objects, async |object| {
            self.api.create(&path, object).await;
        });
    }

    /// Their containers are ready.
    pub fn add_pods(&self, namespace: &str, pods: impl IntoIterator<Item = PaperPod>) {
        let path = client::path_in(namespace, "pods");
        client::for_each(pods, async |pod| {
            let mut manifest = manifest(paper::gated(&pod.service, &pod.name), pod.node);
            if pod.hooked {
                manifest["metadata"]["annotations"]["readygate.io/hook"] = json!("2s..600s");
                manifest["spec"]["terminationGracePeriodSeconds"] = json!(630);
                manifest["spec"]["containers"][0]["lifecycle"] =
                    json!({"preStop": {"exec": {"command": ["true"]}}});
            }
            self.api.create(&path, manifest).await;
            let mut status = paper::running(&[pod.ip]);
            if pod.serving {
                let ready = json!({"type": "Ready", "status": "True"});
                let conditions = status["conditions"].as_array_mut().unwrap();
                conditions.extend([ready, fixture::condition(&pod.service, true)]);
            }
            self.api
                .patch(
                    &format!("{path}/{}/status", pod.name),
                    json!({"status": status}),
                )
                .await;
        });
    }

    pub fn start_readygate(&self, flags: &[String]) -> anyhow::Result<Replica> {
        stage::start(&self.install, flags)
    }

    /// The servers that readygate has put in service, by backend. With `up`, only those that take traffic.
    pub fn servers(
        &self,
        backend: &str,
        up: bool,
    ) -> anyhow::Result<HashSet<(String, SocketAddr)>> {
        const MAINTENANCE_OR_DRAIN: u8 = 0x01 | 0x08;
        let table = self
            .haproxy
            .try_command(&format!("show servers state {backend}"));
        let table = table.context("HAProxy's socket is not free")?;
        ensure!(table.starts_with("1\n"), "HAProxy answers {table:?}");
        let server = |line: &str| {
            let cells: Vec<_> = line.split(' ').collect();
            let address =
                SocketAddr::new(cells.get(4)?.parse().ok()?, cells.get(18)?.parse().ok()?);
            let in_service = cells[6].parse::<u8>().ok()? & MAINTENANCE_OR_DRAIN == 0;
            (in_service && (!up || cells[5] == "2")).then(|| (cells[1].to_owned(), address))
        };
        Ok(table.lines().filter_map(server).collect())
    }

    /// Whether a backend sends traffic to this address.
    pub fn sends_to(&self, backend: &str, ip: IpAddr) -> anyhow::Result<bool> {
        Ok(self
            .servers(backend, true)?
            .iter()
            .any(|server| server.1.ip() == ip))
    }

    /// The worker, which has changed after a reload.
    pub fn haproxy_pid(&self) -> anyhow::Result<u32> {
        let info = self.haproxy.try_command("show info")?;
        let pid = info.lines().find_map(|line| line.strip_prefix("Pid: "));
        Ok(pid.context("HAProxy gives no Pid")?.parse()?)
    }
}

pub fn manifest(workload: Workload, node: usize) -> Value {
    let workload = workload.container("command", json!(["true"]));
    workload
        .spec("nodeName", json!(fixture::node_name(node)))
        .pod()
}

/// A Service of the sandbox's Balancer.
pub fn registered(name: &str, pool: &str) -> Value {
    service(name, &[("balancer", BALANCER), ("pool", pool)])
}

/// Looks once a `pause` until `holds`. Unlike the tests' waits it gives an error, so that the run goes on.
pub fn until(
    what: &str,
    pause: Duration,
    patience: Duration,
    mut holds: impl FnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + patience;
    while !holds()? {
        ensure!(
            Instant::now() < deadline,
            "waited {patience:?} in vain for {what}"
        );
        sleep(pause);
    }
    Ok(())
}
