//! A test's own namespace. It is removed when dropped, and described first if the test is failing.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::thread;

use serde_json::{Value, json};

use crate::support::http::Response;
use crate::support::lab::{Lab, revive_api_server, unique_number};
use crate::support::pod::{Condition, Pod, are_ready};
use crate::support::process::{Output, kubectl, kubectl_with_input, print_last_lines};
use crate::support::wait::{eventually, wait_for, wait_until};
use crate::support::watch::Watch;
use crate::support::workload::Workload;
use crate::support::{api, install};

pub struct Namespace<'lab> {
    pub name: String,
    cluster_scoped: Mutex<Vec<(String, String)>>,
    _lab: &'lab Lab,
}

impl<'lab> Namespace<'lab> {
    pub(in crate::support) fn create(lab: &'lab Lab, prefix: &str, enabled: bool) -> Self {
        let name = format!("{prefix}-{}", unique_number());
        let labels = if enabled {
            json!({"readygate.io/inject": "enabled"})
        } else {
            json!({})
        };
        let metadata = json!({"name": name, "labels": labels});
        api::apply(
            "",
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
        );
        wait_for("the default ServiceAccount", || {
            api::get(&name, "serviceaccounts", "default")
        });
        Self {
            name,
            cluster_scoped: Mutex::default(),
            _lab: lab,
        }
    }

    /// kubectl in this namespace. Chain `.ok()` to insist on success.
    pub fn kubectl(&self, arguments: &[&str]) -> Output {
        kubectl(&[&["-n", &self.name], arguments].concat())
    }

    /// `kubectl apply` of YAML or JSON. Admission's warnings are in `stderr`.
    pub fn kubectl_apply(&self, manifests: &str) -> Output {
        kubectl_with_input(&["-n", &self.name, "apply", "-f", "-"], manifests)
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        api::apply(&self.name, object)
    }

    /// Applies a cluster-scoped object, such as a Node, that is deleted with this namespace.
    #[track_caller]
    pub fn apply_cluster_scoped(&self, object: &Value) -> Value {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]]
            .map(|text| text.as_str().unwrap().to_owned());
        self.cluster_scoped.lock().unwrap().push((kind, name));
        api::apply("", object)
    }

    /// Applies a Balancer that is named after this namespace, and returns that name.
    /// Without an `allow`, this namespace may use any pool.
    #[track_caller]
    pub fn balancer(&self, spec: Value) -> String {
        self.named_balancer(&self.name, spec)
    }

    #[track_caller]
    pub fn named_balancer(&self, name: &str, mut spec: Value) -> String {
        if spec["allow"].is_null() {
            spec["allow"] = json!([{"namespaces": [self.name], "pools": ["*"]}]);
        }
        self.apply_cluster_scoped(&json!({
            "apiVersion": "readygate.io/v1alpha1", "kind": "Balancer",
            "metadata": {"name": name}, "spec": spec,
        }));
        name.into()
    }

    /// The name of a Service's pool when it has no `pool` annotation.
    pub fn pool(&self, service: &str) -> String {
        format!("{}_{service}", self.name)
    }

    #[track_caller]
    pub fn get(&self, resource: &str, name: &str) -> Option<Value> {
        api::get(&self.name, resource, name)
    }

    #[track_caller]
    pub fn list(&self, resource: &str, selector: &str) -> Vec<Value> {
        api::list(&self.name, resource, selector)
    }

    /// A JSON merge patch.
    #[track_caller]
    pub fn patch(&self, resource: &str, name: &str, patch: Value) -> Value {
        api::patch(&self.name, resource, name, &patch)
    }

    /// Sets or removes the annotation `readygate.io/KEY`.
    #[track_caller]
    pub fn annotate(&self, resource: &str, name: &str, key: &str, value: Option<&str>) {
        let annotations = json!({format!("readygate.io/{key}"): value});
        self.patch(
            resource,
            name,
            json!({"metadata": {"annotations": annotations}}),
        );
    }

    /// Asks for a pod's eviction. `query` is empty or starts with `?`.
    pub fn evict(&self, pod: &str, query: &str) -> Response {
        let path = format!("{}/{pod}/eviction{query}", api::path(&self.name, "pods"));
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        api::call("POST", &path, "application/json", &eviction)
    }

    /// Starts a deletion, and does not wait for it.
    #[track_caller]
    pub fn delete(&self, resource: &str, name: &str) {
        api::delete(&self.name, resource, name);
    }

    pub fn watch(&self, resource: &str) -> Watch {
        Watch::start(&self.name, resource)
    }

    #[track_caller]
    pub fn pod(&self, name: &str) -> Pod {
        Pod(self.get("pods", name).expect("no such pod"))
    }

    /// The pods that match a label selector, terminating ones included.
    #[track_caller]
    pub fn pods(&self, selector: &str) -> Vec<Pod> {
        self.list("pods", selector).into_iter().map(Pod).collect()
    }

    /// The Events with this reason, as the core API shows them.
    pub fn events(&self, reason: &str) -> Vec<Value> {
        self.list("events", "")
            .into_iter()
            .filter(|event| event["reason"] == reason)
            .collect()
    }

    /// Waits for a Warning Event on the object of this name, with this reason and these words.
    #[track_caller]
    pub fn wait_for_warning(&self, object: &str, reason: &str, words: &str) {
        let warns = |event: &Value| {
            event["type"] == "Warning"
                && event["involvedObject"]["name"] == object
                && event["message"].as_str().unwrap().contains(words)
        };
        eventually(
            &format!("the Warning {reason} on {object}, with {words:?}"),
            || self.events(reason),
            |events| events.iter().any(warns),
        );
    }

    /// Waits until every replica of the webhook gives this workload's pods so many gates.
    #[track_caller]
    pub fn wait_for_gates(&self, workload: &Workload, count: usize) {
        let gates = || Pod(api::dry_run(&self.name, &workload.pod())).gates().len();
        wait_until(&format!("{count} gates"), || {
            (0..4).all(|_| gates() == count)
        });
    }

    /// Waits until the webhook changes this workload's pods. It learns of a new Service by a watch.
    #[track_caller]
    pub fn wait_for_injection(&self, workload: &Workload) {
        let mut pod = workload.pod();
        pod["metadata"]["name"] = json!("dry-run");
        // Several times in a row, because each replica has its own watch.
        wait_until("the webhook to add a gate or a drain", || {
            (0..4).all(|_| {
                let spec = &api::dry_run(&self.name, &pod)["spec"];
                spec["readinessGates"] != pod["spec"]["readinessGates"]
                    || spec["containers"][0]["lifecycle"]
                        != pod["spec"]["containers"][0]["lifecycle"]
            })
        });
    }

    /// Creates the workload's Deployment, once its pods are sure to be injected.
    #[track_caller]
    pub fn deploy(&self, workload: &Workload) {
        self.wait_for_injection(workload);
        self.apply(&workload.deployment());
    }

    /// Creates the workload as one injected pod, and returns it once it has an address.
    #[track_caller]
    pub fn run_pod(&self, workload: &Workload) -> Pod {
        self.wait_for_injection(workload);
        self.apply(&workload.pod());
        self.wait_for_pod(&workload.name, "an address", |pod| pod.ip().is_some())
    }

    #[track_caller]
    pub fn wait_for_pod(&self, name: &str, what: &str, accept: impl Fn(&Pod) -> bool) -> Pod {
        let observe = || self.get("pods", name).map(Pod);
        eventually(&format!("{name}: {what}"), observe, |pod| {
            pod.as_ref().is_some_and(&accept)
        })
        .unwrap()
    }

    /// Waits until a pod's gate for a Service has this reason.
    #[track_caller]
    pub fn wait_for_gate(&self, pod: &str, service: &str, reason: &str) -> Condition {
        self.wait_for_words(pod, service, reason, "")
    }

    /// As `wait_for_gate`, and the message must have these words.
    #[track_caller]
    pub fn wait_for_words(&self, pod: &str, service: &str, reason: &str, words: &str) -> Condition {
        let says = |gate: Condition| gate.reason == reason && gate.message.contains(words);
        let accept = |pod: &Pod| pod.gate(service).is_some_and(says);
        let pod = self.wait_for_pod(pod, &format!("{reason} {words}"), accept);
        pod.gate(service).unwrap()
    }

    /// Waits until exactly `count` pods match, all Ready and none terminating.
    #[track_caller]
    pub fn wait_for_ready(&self, selector: &str, count: usize) -> Vec<Pod> {
        eventually(
            &format!("{count} ready pods of {selector}"),
            || self.pods(selector),
            |pods| are_ready(pods, count),
        )
    }

    /// Starts a rollout of `deployments` or `statefulsets`, as `kubectl rollout restart` does.
    #[track_caller]
    pub fn restart(&self, resource: &str, name: &str) {
        let metadata = json!({"annotations": {"test/restart": unique_number().to_string()}});
        self.patch(
            resource,
            name,
            json!({"spec": {"template": {"metadata": metadata}}}),
        );
    }

    /// Restarts a workload, and waits until its new pods are Ready and the old ones are gone.
    #[track_caller]
    pub fn roll(&self, resource: &str, name: &str) {
        let selector = format!("workload={name}");
        let old = self.pods(&selector);
        self.restart(resource, name);
        self.wait_for_replacements(&selector, &old);
    }

    /// Waits until the pods that match are as many as `old`, all Ready and all new.
    #[track_caller]
    pub fn wait_for_replacements(&self, selector: &str, old: &[Pod]) -> Vec<Pod> {
        eventually(
            &format!("the rollout of {selector}"),
            || self.pods(selector),
            |pods| {
                pods.len() == old.len()
                    && pods.iter().all(|pod| pod.is_ready() && !pod.is_among(old))
            },
        )
    }

    fn describe(&self) {
        println!("--- pods of {}\n{:#?}", self.name, self.pods(""));
        print_last_lines("events", self.kubectl(&["events"]).stdout.lines());
        let logs = install::logs();
        print_last_lines(
            "readygate",
            logs.lines().filter(|line| line.contains(&self.name)),
        );
    }

    fn remove(&self) {
        // The namespace controller starts late, and would wait for every drain.
        api::delete("", "namespaces", &self.name);
        for resource in [
            "services",
            "deployments",
            "replicasets",
            "statefulsets",
            "pods",
        ] {
            api::delete_all(&self.name, resource, 0);
        }
        for (kind, name) in self.cluster_scoped.lock().unwrap().iter() {
            api::delete("", kind, name);
        }
    }
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        let failing = thread::panicking();
        // A second panic would abort every other test.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| {
            revive_api_server();
            if failing {
                self.describe();
            }
            self.remove();
        }));
    }
}
