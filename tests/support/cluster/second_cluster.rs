//! A second, empty cluster on the node: etcd and an API server. With no kubelet, a test writes its
//! pods' status itself.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::kubeconfig;
use crate::support::lab::{NODE_IP, setting, unique_address, unique_port};
use crate::support::outside::Outside;
use crate::support::process::{Output, Process, kubectl_with_input, readygate};
use crate::support::wait::wait_until;

pub struct SecondCluster {
    pub administrator: PathBuf,
    server: Value,
    _programs: [Process; 2],
    _data: tempfile::TempDir,
}

impl SecondCluster {
    pub fn start() -> Self {
        let lab = setting("LAB_CLUSTER");
        let data = tempfile::tempdir_in(&lab).unwrap();
        let [clients, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", unique_port()));
        let etcd = Process::start(
            Command::new("etcd")
                .args(["--unsafe-no-fsync", "--listen-peer-urls", &peers])
                .args([
                    "--listen-client-urls",
                    &clients,
                    "--advertise-client-urls",
                    &clients,
                ])
                .arg("--data-dir")
                .arg(data.path().join("etcd")),
        );
        let port = unique_port();
        let api_server = Process::start(Command::new("kube-apiserver").current_dir(&lab).args([
            &format!("--etcd-servers={clients}"),
            &format!("--secure-port={port}"),
            &format!("--advertise-address={NODE_IP}"),
            "--service-cluster-ip-range=10.97.0.0/16",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://second.lab.test",
        ]));
        let server = kubeconfig::server_at(port);
        let tokens = std::fs::read_to_string(format!("{lab}/tokens.csv")).unwrap();
        let cluster = Self {
            administrator: kubeconfig::new(
                server.clone(),
                json!({"token": tokens.split(',').next()}),
            ),
            server,
            _programs: [api_server, etcd],
            _data: data,
        };
        wait_until("the second API server", || {
            cluster.kubectl(&["get", "--raw=/readyz"], "").succeeded()
        });
        cluster
    }

    pub fn kubectl(&self, arguments: &[&str], input: &str) -> Output {
        let config = format!("--kubeconfig={}", self.administrator.display());
        kubectl_with_input(&[&[config.as_str()], arguments].concat(), input)
    }

    /// As `Exclusive::install_outside`, in this cluster.
    pub fn install_outside(&self) -> Outside {
        let webhook = unique_address();
        let manifests = readygate(&["manifests", "--url", &format!("https://{webhook}")]).ok();
        self.kubectl(&["create", "-f-"], &manifests.stdout).ok();
        let token = self
            .kubectl(&["create", "token", "-n", "readygate", "readygate"], "")
            .ok();
        Outside {
            namespace: "readygate".into(),
            webhook,
            kubeconfig: kubeconfig::new(self.server.clone(), json!({"token": token.stdout.trim()})),
        }
    }
}
