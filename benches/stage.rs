//! The cluster that the parts share. Each part asks for what it needs, so any can run alone.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::ensure;

use crate::client::{self, Client};
use crate::fixture::{self, CHECKOUT, NAMESPACE, PODS_ON_A_NODE};
use crate::sandbox::until;
use crate::support::lab::{Exclusive, setting};
use crate::support::outside::{Outside, Replica};
use crate::support::process::run;
use crate::support::*;
use crate::webhook::Peer;

/// The default size of the full cluster, in pods.
pub const FULL: u32 = 10_000;

/// As the kernel names them. They would spend the machine on pods and Services that are only objects.
const BYSTANDERS: [&str; 4] = ["kube-controller", "kube-scheduler", "kube-proxy", "kubelet"];

pub struct Stage {
    pub lab: Exclusive,
    pub peer: Option<Peer>,
    pub admin: Client,
    /// With readygate's own rights and priority.
    pub account: Client,
    /// The pods that the balancer calls unhealthy.
    pub unhealthy: Arc<Mutex<HashSet<usize>>>,
    /// The size of the full cluster.
    pub full: usize,
    install: Outside,
    replica: Option<Replica>,
    services: usize,
    pods: usize,
    _balancer: Server,
}

impl Stage {
    pub fn new(full: usize, peer: Option<Peer>) -> Self {
        let lab = Lab::without_readygate();
        assert!(
            api::list(NAMESPACE, "services", "").is_empty(),
            "the namespace {NAMESPACE} has Services already; a cluster is good for one run"
        );
        if let Some(peer) = &peer {
            // A peer that gives no patch fails the run now, and not minutes into it.
            peer.webhook.patch();
        }
        let install = lab.install_outside();
        crate::calls::start_counting();
        let unhealthy = Arc::<Mutex<HashSet<usize>>>::default();
        let balancer = adapter(full, unhealthy.clone());
        let urls = [format!("{}/pools/{{pool}}", balancer.url())];
        api::apply("", &fixture::balancer(json!({"http": {"urls": urls}})));
        api::apply("", &fixture::namespace(false));
        api::apply(NAMESPACE, &fixture::service(CHECKOUT));
        wait_for("the default ServiceAccount", || {
            api::get(NAMESPACE, "serviceaccounts", "default")
        });
        Self {
            lab,
            peer,
            admin: Client::new(Path::new(&setting("KUBECONFIG"))),
            account: Client::new(&install.kubeconfig),
            unhealthy,
            full,
            install,
            replica: None,
            services: 0,
            pods: 0,
            _balancer: balancer,
        }
    }

    /// How many pods the Service `checkout` has. They are the first to be made.
    pub fn checkout_pods(&self) -> usize {
        self.full / 10
    }

    pub fn full_services(&self) -> usize {
        self.full / 5
    }

    /// A size that is meant for the default cluster, in proportion to this one.
    pub fn share_of(&self, size: usize) -> usize {
        (size * self.full).div_ceil(FULL as usize)
    }

    /// The one replica, started if need be, once it is ready and leads.
    pub fn readygate(&mut self) -> &Replica {
        self.try_readygate().unwrap()
    }

    pub fn try_readygate(&mut self) -> anyhow::Result<&Replica> {
        let replica = match self.replica.take() {
            Some(replica) => replica,
            None => {
                api::apply("", &fixture::namespace(true));
                start(&self.install, &[])?
            }
        };
        Ok(self.replica.insert(replica))
    }

    /// A replica with the hook's port, in place of the usual one.
    pub fn with_hook(&mut self, volume: &str) -> Replica {
        self.stop_readygate();
        let replica = (self.install)
            .start_with(|serve| drain::with_hook(serve).args(["--hook-volume", volume]));
        replica.leading()
    }

    /// Leaves the machine to a part that has a sandbox.
    pub fn step_aside(&mut self) {
        self.quieten();
        self.stop_readygate();
    }

    /// The Service of a pod, by its number.
    pub fn service_of(&self, pod: usize) -> String {
        service_of(pod, self.full)
    }

    /// Also takes the namespace's label off, so that the API server calls no absent webhook.
    pub fn stop_readygate(&mut self) {
        if let Some(mut replica) = self.replica.take() {
            replica.process.signal("INT");
            replica.process.wait();
            api::apply("", &fixture::namespace(false));
        }
    }

    /// Leaves only etcd and the API server running, for good.
    pub fn quieten(&self) {
        let network = fs::read_link("/proc/self/ns/net").unwrap();
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let name = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
            let in_this_cluster =
                fs::read_link(process.path().join("ns/net")).is_ok_and(|own| own == network);
            if in_this_cluster && BYSTANDERS.contains(&name.trim_end()) {
                let script = ["-c", r#"kill -s KILL "$0""#];
                run(Command::new("sh").args(script).arg(process.file_name()), "");
            }
        }
    }

    /// Makes all the Services, and pods until there are `pods`. Stops readygate.
    pub fn fill(&mut self, pods: usize) {
        self.step_aside();
        let (admin, services) = (&self.admin, self.full_services());
        client::for_each(self.services..services, async |number| {
            let service = fixture::service(&fixture::service_name(number));
            admin.create(&client::path("services"), service).await;
        });
        client::for_each(self.pods..pods, async |number| {
            if number % PODS_ON_A_NODE == 0 {
                let node = fixture::node(number / PODS_ON_A_NODE);
                admin.create("/api/v1/nodes", node).await;
            }
            let service = self.service_of(number);
            let path =
                client::path("pods?fieldManager=kube-controller-manager&fieldValidation=Ignore");
            admin.create(&path, fixture::pod(number, &service)).await;
            let status = fixture::status(number, &service);
            admin.patch_status(&fixture::pod_name(number), status).await;
        });
        (self.services, self.pods) = (services, self.pods.max(pods));
    }
}

/// Starts a replica with these flags besides, and waits until it is ready and leads.
pub fn start(install: &Outside, flags: &[String]) -> anyhow::Result<Replica> {
    let mut replica = install.spawn(install.webhook, |serve| serve.args(flags));
    until(
        "readygate to lead",
        Duration::from_millis(20),
        seconds(60),
        || {
            ensure!(
                replica.process.is_running(),
                "readygate ended: {}",
                replica.process.log()
            );
            Ok(replica.ask("/readyz").0 == 200 && replica.leads())
        },
    )?;
    Ok(replica)
}

/// How many pods a closed gate holds, by the leader's metrics.
pub fn waiting_pods(replica: &Replica) -> usize {
    let metrics = replica.ask("/metrics").1;
    let series = metrics
        .lines()
        .filter(|line| line.starts_with("readygate_pods_waiting{"));
    series
        .filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok())
        .sum()
}

fn service_of(pod: usize, full: usize) -> String {
    if pod < full / 10 {
        CHECKOUT.into()
    } else {
        fixture::service_name(pod % (full / 5))
    }
}

/// A balancer of the `http` kind, so that the moment of each verdict is known exactly.
fn adapter(full: usize, unhealthy: Arc<Mutex<HashSet<usize>>>) -> Server {
    let mut pools = HashMap::<_, Vec<_>>::new();
    for pod in 0..full {
        let path = format!("/pools/{NAMESPACE}_{}", service_of(pod, full));
        pools.entry(path).or_default().push(pod);
    }
    Server::start(move |request| {
        let unhealthy = unhealthy.lock().unwrap();
        let target = |pod: &usize| {
            let not = if unhealthy.contains(pod) { "un" } else { "" };
            let address = fixture::address(*pod);
            format!(r#"{{"address":"{address}","port":8080,"state":"{not}healthy"}}"#)
        };
        let targets: Vec<_> = pools
            .get(&request.path)
            .into_iter()
            .flatten()
            .map(target)
            .collect();
        Reply::text(200, format!(r#"{{"targets":[{}]}}"#, targets.join(",")))
    })
}
