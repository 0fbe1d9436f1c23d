//! readygate as a process on the node, with its ServiceAccount's rights, to be signalled at will.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::lab::{NODE_IP, scratch_path, setting, unique_port};
use super::process::{Process, kubectl, readygate_command};
use super::wait::wait_until;
use super::{http, install};

/// An install made with `manifests --url`.
pub struct Outside {
    pub namespace: String,
    /// Where the API server sends its reviews.
    pub webhook: SocketAddr,
    pub kubeconfig: PathBuf,
}

pub struct Replica {
    pub process: Process,
    pub webhook: SocketAddr,
    pub admin: SocketAddr,
}

impl Outside {
    pub fn install(namespace: &str) -> Self {
        let webhook = SocketAddr::from((NODE_IP, unique_port()));
        install::apply_manifests(&[
            "--namespace",
            namespace,
            "--url",
            &format!("https://{webhook}"),
        ]);
        let token = kubectl(&["create", "token", "-n", namespace, "readygate"])
            .ok()
            .stdout;
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://{NODE_IP}:6443"),
                "certificate-authority": format!("{}/ca.crt", setting("LAB_CLUSTER")),
            }}],
            "users": [{"name": "readygate", "user": {"token": token.trim()}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "readygate"}}],
        });
        let kubeconfig = scratch_path("kubeconfig");
        fs::write(&kubeconfig, config.to_string()).unwrap();
        Self {
            namespace: namespace.into(),
            webhook,
            kubeconfig,
        }
    }

    /// Starts the replica that gets the reviews, and waits until it is ready.
    pub fn start(&self) -> Replica {
        self.start_with(|command| command)
    }

    /// As `start`, with more arguments or environment variables.
    pub fn start_with(&self, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Replica {
        self.spawn(self.webhook, adjust).ready()
    }

    /// Starts a replica that gets no reviews but can take the Lease, and waits until it is ready.
    pub fn start_another(&self) -> Replica {
        self.spawn((NODE_IP, unique_port()).into(), |command| command)
            .ready()
    }

    /// Starts a replica, and does not wait.
    pub fn spawn(
        &self,
        webhook: SocketAddr,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Replica {
        let admin = SocketAddr::from((NODE_IP, unique_port()));
        let mut command = readygate_command();
        command
            .args(["serve", "--namespace", &self.namespace])
            .args(["--webhook-addr", &webhook.to_string()])
            .args(["--admin-addr", &admin.to_string()])
            .env("KUBECONFIG", &self.kubeconfig);
        Replica {
            process: Process::start(adjust(&mut command)),
            webhook,
            admin,
        }
    }
}

impl Replica {
    pub fn ready(mut self) -> Self {
        wait_until("readygate to be ready", || {
            assert!(self.process.is_running(), "readygate ended");
            http::get(self.admin, "/readyz").is_ok_and(|reply| reply.status == 200)
        });
        self
    }
}
