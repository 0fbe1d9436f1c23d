//! Kubeconfig files, each with one context.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::lab::{NODE_IP, scratch_path, setting};
use crate::support::process::kubectl;

const API_PORT: u16 = 6443;

/// Its context is the current one.
pub fn new(cluster: Value, user: Value) -> PathBuf {
    write(cluster, user, None, Some("user"))
}

/// For a ServiceAccount of the lab's cluster.
pub fn of_account(namespace: &str, account: &str) -> PathBuf {
    new(server_at(API_PORT), token(namespace, account))
}

/// It has no current context. Its context `user` is the namespace and its default ServiceAccount.
pub fn of_namespace(namespace: &str) -> String {
    let user = token(namespace, "default");
    let path = write(server_at(API_PORT), user, Some(namespace), None);
    path.to_str().unwrap().into()
}

/// An API server on the node, with the lab's certificate.
pub fn server_at(port: u16) -> Value {
    json!({
        "server": format!("https://{NODE_IP}:{port}"),
        "certificate-authority": format!("{}/ca.crt", setting("LAB_CLUSTER")),
    })
}

fn token(namespace: &str, account: &str) -> Value {
    let token = kubectl(&["create", "token", "-n", namespace, account]).ok();
    json!({"token": token.stdout.trim()})
}

fn write(cluster: Value, user: Value, namespace: Option<&str>, current: Option<&str>) -> PathBuf {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": current,
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "user", "user": user}],
        "contexts": [{"name": "user", "context": {"cluster": "lab", "user": "user", "namespace": namespace}}],
    });
    let path = scratch_path("kubeconfig");
    fs::write(&path, config.to_string()).unwrap();
    path
}
