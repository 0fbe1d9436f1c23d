//! The standard workload (`app.sh`) as a Deployment, a StatefulSet or a pod, and its Service.

use serde_json::{Value, json};

use crate::support::http;
use crate::support::pod::Pod;
use crate::support::wait::wait_until;

pub const PORT: u16 = 8080;
pub const IMAGE: &str = "lab.test/busybox:1";

/// Its pods have the labels `workload=NAME` and, unless `label` changes it, `app=NAME`.
#[derive(Clone)]
pub struct Workload {
    pub name: String,
    replicas: usize,
    template: Value,
}

impl Workload {
    pub fn new(name: &str) -> Self {
        // The kubelet reads `$$` as `$`, and `$(NAME)` as a variable.
        let script = include_str!("app.sh").replace('$', "$$");
        let template = json!({
            "metadata": {"labels": {"app": name, "workload": name}},
            "spec": {
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "terminationGracePeriodSeconds": 5,
                "containers": [{
                    "name": "app", "image": IMAGE, "command": ["sh", "-c", script], "env": [],
                    "ports": [{"name": "http", "containerPort": PORT}],
                }],
            },
        });
        Self {
            name: name.into(),
            replicas: 1,
            template,
        }
    }

    pub fn replicas(mut self, replicas: usize) -> Self {
        self.replicas = replicas;
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["labels"][key] = json!(value);
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// Sets a field of the pod's spec.
    pub fn spec(mut self, field: &str, value: Value) -> Self {
        self.template["spec"][field] = value;
        self
    }

    /// Sets a field of the container.
    pub fn container(mut self, field: &str, value: Value) -> Self {
        self.template["spec"]["containers"][0][field] = value;
        self
    }

    /// No scheduler takes its pods, so they cost the node nothing.
    pub fn unscheduled(self) -> Self {
        self.spec("schedulerName", json!("nobody"))
    }

    /// The container is ready while `/ready` exists. Without this it is ready once it runs.
    pub fn probed(self) -> Self {
        let probe = json!({
            "httpGet": {"path": "/ready", "port": PORT},
            "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1,
        });
        self.container("readinessProbe", probe)
    }

    /// The container is not ready until `Pod::set("ready", true)`.
    pub fn unready(self) -> Self {
        self.probed().env("ABSENT", "ready")
    }

    /// `/health`, which the balancers check, fails until `Pod::set("health", true)`.
    pub fn unhealthy(self) -> Self {
        self.env("ABSENT", "health")
    }

    /// The server goes on after SIGTERM, and shows it at `/sigterm`.
    pub fn ignoring_sigterm(self) -> Self {
        self.env("IGNORE_SIGTERM", "yes")
    }

    /// Adds a word to an environment variable.
    fn env(mut self, name: &str, word: &str) -> Self {
        let variables = self.template["spec"]["containers"][0]["env"]
            .as_array_mut()
            .unwrap();
        match variables
            .iter_mut()
            .find(|variable| variable["name"] == name)
        {
            Some(known) => {
                known["value"] = json!(format!("{} {word}", known["value"].as_str().unwrap()))
            }
            None => variables.push(json!({"name": name, "value": word})),
        }
        self
    }

    pub fn pod(&self) -> Value {
        let mut pod = self.template.clone();
        pod["apiVersion"] = json!("v1");
        pod["kind"] = json!("Pod");
        pod["metadata"]["name"] = json!(self.name);
        pod
    }

    /// It never stops an old pod before a new one is Ready.
    pub fn deployment(&self) -> Value {
        let mut deployment = self.controller("Deployment");
        deployment["spec"]["strategy"] =
            json!({"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "50%"}});
        deployment
    }

    /// Its governing Service is `NAME-peers`, which need not exist.
    pub fn stateful_set(&self) -> Value {
        let mut set = self.controller("StatefulSet");
        set["spec"]["serviceName"] = json!(format!("{}-peers", self.name));
        set
    }

    fn controller(&self, kind: &str) -> Value {
        json!({
            "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": self.name},
            "spec": {
                "replicas": self.replicas, "template": self.template,
                "selector": {"matchLabels": {"workload": self.name}},
            },
        })
    }
}

/// A Service for the pods with `app=NAME`, on port 80. Each key gets `readygate.io/` in front.
pub fn service(name: &str, settings: &[(&str, &str)]) -> Value {
    let annotations: Value = settings
        .iter()
        .map(|(key, value)| (format!("readygate.io/{key}"), *value))
        .collect();
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "annotations": annotations},
        "spec": {"selector": {"app": name}, "ports": [{"name": "http", "port": 80, "targetPort": PORT}]},
    })
}

impl Pod {
    /// Makes the workload's `ready` or `health` pass or fail, without touching the API.
    #[track_caller]
    pub fn set(&self, file: &str, present: bool) {
        let path = format!("/cgi-bin/{}?{file}", if present { "set" } else { "unset" });
        wait_until(&format!("{} to answer", self.name()), || self.serves(&path));
    }

    pub fn serves(&self, path: &str) -> bool {
        http::get(self.address(), path).is_ok_and(|reply| reply.status == 200)
    }
}
