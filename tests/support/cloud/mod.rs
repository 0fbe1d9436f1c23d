//! Stand-ins for the clouds, and what their tests share.

pub mod compute;
pub mod discovery_document;
pub mod elb;
pub mod moto;

use std::env;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::lab::{Exclusive, scratch_path};
use super::outside::Replica;
use super::workload::PORT;
use super::{Namespace, Workload, api, eventually};

/// A path among the pinned tools that `lab/install` fetched. Another version on `PATH` would not do.
fn tool(path: &str) -> PathBuf {
    let home = || PathBuf::from(env::var_os("HOME").unwrap()).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    cache.join("readygate-lab/tools").join(path)
}

/// readygate as a process, whose only credentials are two files that the test writes.
pub struct Controller {
    pub replica: Replica,
    aws: PathBuf,
    google: PathBuf,
}

impl Controller {
    /// Neither file exists yet. Whatever the clouds' libraries would call by default goes to `url`.
    pub fn start(lab: &Exclusive, url: &str) -> Self {
        let (aws, google) = (scratch_path("aws"), scratch_path("google.json"));
        let replica = lab.install_outside().start_with(|command| {
            for (name, _) in env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
                command.env_remove(name);
            }
            command
                .env("AWS_EC2_METADATA_DISABLED", "true")
                .env("AWS_CONFIG_FILE", "/dev/null")
                .env("AWS_SHARED_CREDENTIALS_FILE", &aws)
                .env("AWS_ENDPOINT_URL", url)
                .env("GOOGLE_APPLICATION_CREDENTIALS", &google)
                .env("GCE_METADATA_HOST", url.trim_start_matches("http://"))
        });
        Self {
            replica,
            aws,
            google,
        }
    }

    pub fn set_aws_key(&self, key: &str) {
        let profile = format!("[default]\naws_access_key_id={key}\naws_secret_access_key=secret\n");
        fs::write(&self.aws, profile).unwrap();
    }

    pub fn set_google_login(&self, url: &str, refresh_token: &str) {
        let login = json!({
            "type": "authorized_user", "client_id": "id", "client_secret": "secret",
            "refresh_token": refresh_token, "token_uri": format!("{url}/token"),
        });
        fs::write(&self.google, login.to_string()).unwrap();
    }
}

/// A Node with no kubelet, whose pods cost no CPU and have the addresses that a test gives them.
pub struct PaperNode<'a>(&'a Namespace<'a>);

impl<'a> PaperNode<'a> {
    pub fn new(ns: &'a Namespace<'a>) -> Self {
        ns.apply_cluster_scoped(&json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": ns.name}, "spec": {"unschedulable": true},
        }));
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        api::patch_status("", "nodes", &ns.name, &ready);
        Self(ns)
    }

    /// A gated pod of `service`, with ready containers.
    pub fn pod(&self, service: &str, name: &str, address: SocketAddr) {
        self.unready_pod(service, name);
        self.make_ready(name, address);
    }

    /// The pod comes with its gate, so that it need not wait for the webhook to learn of its Service.
    pub fn unready_pod(&self, service: &str, name: &str) {
        let gate = json!([{"conditionType": format!("service.readygate.io/{service}")}]);
        let workload = Workload::new(name)
            .label("app", service)
            .container("command", json!(["true"]))
            .spec("nodeName", json!(self.0.name))
            .spec("readinessGates", gate);
        self.0.apply(&workload.pod());
    }

    pub fn make_ready(&self, name: &str, address: SocketAddr) {
        let status = json!({
            "phase": "Running", "podIP": address.ip(), "podIPs": [{"ip": address.ip()}],
            "conditions": [{"type": "ContainersReady", "status": "True"}],
        });
        api::patch_status(&self.0.name, "pods", name, &status);
    }
}

/// The address of a paper pod. Nothing connects to it.
pub fn address(number: u16) -> SocketAddr {
    let [high, low] = number.to_be_bytes();
    SocketAddr::from(([10, 250, high, low], PORT))
}

/// Waits until a Balancer's `Reachable` condition has this status, and says all these words.
#[track_caller]
pub fn wait_for_status(balancer: &str, status: &str, words: &[&str]) {
    let conditions = || api::get("", "balancers", balancer).unwrap()["status"]["conditions"].take();
    eventually(
        &format!("Reachable={status} {words:?}"),
        conditions,
        |all| {
            all.as_array().into_iter().flatten().any(|condition| {
                let message = condition["message"].as_str().unwrap_or_default();
                condition["type"] == "Reachable"
                    && condition["status"] == status
                    && words.iter().all(|words| message.contains(words))
            })
        },
    );
}

/// Applies a file of `docs/examples`, with this namespace for `shop` and `change` merged into its Balancer.
pub fn apply_example(ns: &Namespace, file: &str, change: &Value) {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&ns.example(file, &[])).unwrap();
    for mut object in objects {
        if object["kind"] == "Balancer" {
            json_patch::merge(&mut object["spec"], change);
            ns.apply_cluster_scoped(&object);
        } else {
            ns.apply(&object);
        }
    }
}

/// Defines another controller's resource, with any content, for as long as `ns` lives.
pub fn define(ns: &Namespace, group: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    ns.apply_cluster_scoped(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1beta1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    }));
}
