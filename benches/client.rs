//! The API server over kept-alive TLS connections, for calls that are timed or come in thousands.

use std::collections::HashMap;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use futures::{AsyncBufReadExt, StreamExt, stream};
use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use readygate::model::pod::Pod;
use readygate::wire::Wire;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

use crate::fixture::NAMESPACE;

/// As many as readygate has writes under way.
const CONCURRENCY: usize = 16;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).enable_all().build().unwrap()
});

pub struct Client(kube::Client);

/// Runs `work` for each item, several at once.
pub fn for_each<T>(items: impl IntoIterator<Item = T>, work: impl AsyncFn(T)) {
    RUNTIME.block_on(stream::iter(items).for_each_concurrent(CONCURRENCY, |item| work(item)));
}

pub fn path(resource: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/{resource}")
}

impl Client {
    pub fn new(kubeconfig: &Path) -> Self {
        RUNTIME.block_on(async {
            let (file, options) = (
                Kubeconfig::read_from(kubeconfig),
                KubeConfigOptions::default(),
            );
            let config = kube::Config::from_custom_kubeconfig(file.unwrap(), &options).await;
            Self(readygate::cluster::client::build(config.unwrap()).unwrap())
        })
    }

    pub async fn create(&self, path: &str, object: impl ToString) -> String {
        self.send(Method::POST, path, "application/json", object.to_string())
            .await
    }

    pub async fn patch_status(&self, pod: &str, status: Value) {
        let path = path(&format!("pods/{pod}/status"));
        let patch = serde_json::json!({"status": status}).to_string();
        let kind = "application/strategic-merge-patch+json";
        self.send(Method::PATCH, &path, kind, patch).await;
    }

    async fn send(&self, method: Method, path: &str, kind: &str, body: String) -> String {
        let request = Request::builder().method(&method).uri(path);
        let request = request.header("Content-Type", kind).body(body.into_bytes());
        let reply = self.0.request_text(request.unwrap()).await;
        reply.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    /// Follows the gates of the namespace's pods, starting with their present state.
    pub fn watch_gates(&self) -> Gates {
        #[derive(Deserialize)]
        struct Event<'a> {
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let request = Request::get(path("pods?watch=true&resourceVersion=0")).body(Vec::new());
        let events = RUNTIME.block_on(self.0.request_stream(request.unwrap()));
        let seen = Arc::<Mutex<HashMap<_, _>>>::default();
        let record = seen.clone();
        let task = RUNTIME.spawn(async move {
            let mut lines = pin!(events.unwrap().lines());
            while let Some(Ok(line)) = lines.next().await {
                let at = Instant::now();
                let event: Event = serde_json::from_str(&line).unwrap();
                let pod = Pod::decode(event.object.get()).unwrap();
                if let Some(condition) = pod.gates.first().and_then(|gate| gate.condition.clone()) {
                    let state = (condition.reason.into(), at);
                    record
                        .lock()
                        .unwrap()
                        .insert(pod.key.name.to_string(), state);
                }
            }
        });
        Gates {
            seen,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

pub struct Gates {
    /// Each pod's latest reason, and when it arrived.
    seen: Arc<Mutex<HashMap<String, (String, Instant)>>>,
    _task: AbortOnDropHandle<()>,
}

impl Gates {
    /// Waits until all these pods' gates have this reason, and returns when the watch showed each.
    pub fn wait_for(&self, pods: &[String], reason: &str) -> Vec<Instant> {
        crate::support::wait_for(&format!("every gate to be {reason}"), || {
            let seen = self.seen.lock().unwrap();
            let shown = |pod| seen.get(pod).filter(|state| state.0 == reason);
            pods.iter().map(|pod| Some(shown(pod)?.1)).collect()
        })
    }
}
