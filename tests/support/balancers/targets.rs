//! Short ways to a Balancer: a scripted one of the `http` kind, and an HAProxy that readygate fills.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::support::{
    Haproxy, Load, Namespace, Pod, Reply, Server, api, eventually, install, service,
};

/// An adapter's answer that lists these pods, all in one state.
pub fn listing(pods: &[&Pod], state: &str) -> Reply {
    let target = |pod: &&Pod| json!({"address": pod.ip(), "port": pod.address().port(), "state": state, "reason": "as scripted"});
    Reply::json(
        200,
        &json!({"targets": pods.iter().map(target).collect::<Value>()}),
    )
}

/// An adapter that lists nothing until it is told otherwise. Its Balancer is named `ns.name`.
pub fn empty_adapter(ns: &Namespace) -> Server {
    let adapter = Server::start(|_| listing(&[], ""));
    ns.balancer(json!({"http": {"urls": [format!("{}/pools/{{pool}}", adapter.url())]}}));
    adapter
}

/// The pool of the Service `web`, in an HAProxy in Register mode.
pub struct WebPool {
    pub haproxy: Haproxy,
    pub name: String,
}

impl WebPool {
    /// Applies the Balancer, named `ns.name`, and the Service.
    pub fn with_service(ns: &Namespace, drain: &str) -> Self {
        let pool = Self::without_service(ns);
        ns.apply(&service("web", &[("balancer", &ns.name), ("drain", drain)]));
        pool
    }

    pub fn without_service(ns: &Namespace) -> Self {
        let name = ns.pool("web");
        let haproxy = Haproxy::start(&[&name]);
        ns.balancer(haproxy.spec("Register"));
        Self { haproxy, name }
    }

    pub fn frontend(&self) -> SocketAddr {
        self.haproxy.frontend(&self.name)
    }

    pub fn load(&self) -> Load {
        Load::start(self.frontend())
    }

    pub fn status(&self, pod: &Pod) -> Option<String> {
        self.haproxy.status(&self.name, pod.address())
    }

    pub fn is_up(&self, pod: &Pod) -> bool {
        self.haproxy.is_up(&self.name, pod.address())
    }

    /// Whether the pod is listed, and not on its way out.
    pub fn holds(&self, pod: &Pod) -> bool {
        self.status(pod)
            .is_some_and(|status| status.starts_with("UP") || status.starts_with("DOWN"))
    }

    #[track_caller]
    pub fn wait_until_up(&self, pods: &[Pod]) {
        self.haproxy.wait_until_up(&self.name, pods);
    }

    #[track_caller]
    pub fn wait_for_exactly<'a>(&self, pods: impl IntoIterator<Item = &'a Pod>) {
        let addresses: Vec<_> = pods.into_iter().map(Pod::address).collect();
        self.haproxy.wait_for_members(&self.name, &addresses);
    }
}

/// Waits until a Balancer's `Reachable` condition has this status and says all these words.
/// Returns its message.
#[track_caller]
pub fn wait_for_reachable(balancer: &str, status: &str, words: &[&str]) -> String {
    let message = |condition: &Value| condition["message"].as_str().unwrap_or("").to_owned();
    message(&eventually(
        &format!("Reachable={status} with {words:?}"),
        || api::get("", "balancers", balancer).unwrap()["status"]["conditions"][0].clone(),
        |found| {
            found["type"] == "Reachable"
                && found["status"] == status
                && words.iter().all(|words| message(found).contains(words))
        },
    ))
}

/// The record of a pool of the Balancer that is named after this namespace.
pub fn record_of(ns: &Namespace, pool: &str) -> Option<Value> {
    let mut records =
        api::list(install::NAMESPACE, "configmaps", "readygate.io/record").into_iter();
    records.find(|record| record["data"]["balancer"] == ns.name && record["data"]["pool"] == pool)
}
