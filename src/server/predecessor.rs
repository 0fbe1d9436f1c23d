//! Takes a leader that fell silent out of readygate's Service.
//!
//! Kubernetes needs about 50 s to notice a dead node, and sends reviews and hooks there meanwhile. The
//! Lease tells after 10 s. If the pod lives after all, its kubelet makes it Ready again.

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::app::cluster::api::{Api, Error, resource_of};
use crate::app::install::NAME;
use crate::app::model::key::Key;

/// Long enough for a lost SYN to be sent again.
const PATIENCE: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 3;

/// Runs for as long as `silent` names the hosts whose Lease this replica has taken.
pub async fn mark_all(api: Api, namespace: String, mut silent: watch::Receiver<String>) {
    while silent.changed().await.is_ok() {
        let host = silent.borrow_and_update().clone();
        for _ in 0..ATTEMPTS {
            let Err(error) = mark(&api, &namespace, &host).await else {
                break;
            };
            warn!(host, %error, "cannot mark the last leader's pod unready");
            sleep(PATIENCE).await;
        }
    }
    // The election has ended, which is no reason for the process to.
    std::future::pending().await
}

async fn mark(api: &Api, namespace: &str, host: &str) -> Result<(), Error> {
    let (pods, ours) = (
        resource_of::<Pod>(),
        format!("app.kubernetes.io/name={NAME}"),
    );
    let decode = |json: &str| serde_json::from_str::<Pod>(json);
    for pod in api.list_with(pods, namespace, Some(ours), decode).await? {
        let Some(address) = webhook_of(&pod, host) else {
            continue;
        };
        if let Ok(Ok(_)) = timeout(PATIENCE, TcpStream::connect(address)).await {
            continue;
        }
        // With the version, so that no later word of the kubelet's is overruled.
        let patch = json!({
            "metadata": {"resourceVersion": pod.resource_version()},
            "status": {"conditions": [{
                "type": "Ready", "status": "False", "reason": "LeaderUnreachable",
                "message": format!("It let the Lease lapse, and the next leader cannot reach {address}"),
                "lastTransitionTime": Timestamp::now(),
            }]},
        });
        let key = Key::new(namespace, pod.name_any());
        api.patch_status(pods, &key, &Patch::Strategic(patch))
            .await?;
        info!(pod = %key, "marked the last leader's pod unready");
    }
    Ok(())
}

/// Where a pod answers reviews, if it is Ready and `host` is its host name.
fn webhook_of(pod: &Pod, host: &str) -> Option<SocketAddr> {
    let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
    let name = match spec.host_network {
        Some(true) => &spec.node_name,
        _ => &pod.metadata.name,
    };
    // A Node's name may be its host's with a domain, or the other way round.
    let is_host = name.as_ref()?.split('.').next() == host.split('.').next();
    let mut conditions = status.conditions.iter().flatten();
    let is_ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
    let port = (spec.containers.iter())
        .flat_map(|container| container.ports.iter().flatten())
        .find(|port| port.name.as_deref() == Some("webhook"))?;
    let ip = status.pod_ip.as_ref()?.parse().ok()?;
    let address = SocketAddr::new(ip, port.container_port.try_into().ok()?);
    (is_host && is_ready).then_some(address)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::fixtures::with;

    #[test]
    fn only_the_ready_pod_with_the_holders_host_name_is_tried() {
        let tried = |change, host| {
            let ports = json!([{"name": "admin", "containerPort": 1}, {"name": "webhook", "containerPort": 8443}]);
            let pod = json!({
                "metadata": {"name": "readygate-a"},
                "spec": {"nodeName": "node-1.internal", "containers": [{"name": "readygate", "ports": ports}]},
                "status": {"podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]},
            });
            webhook_of(&serde_json::from_value(with(pod, change)).unwrap(), host)
        };
        let webhook = "10.0.0.1:8443".parse().ok();
        assert_eq!(tried(json!({}), "readygate-a"), webhook);
        assert_eq!(tried(json!({}), "readygate-b"), None);
        assert_eq!(tried(json!({}), "node-1"), None);
        let on_host = json!({"spec": {"hostNetwork": true}});
        assert_eq!(tried(on_host, "node-1"), webhook);
        let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
        assert_eq!(tried(unready, "readygate-a"), None);
    }
}
