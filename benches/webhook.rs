//! The webhooks that are measured: readygate, HAProxy as the floor, and a peer.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::client::RUNTIME;
use crate::report::READYGATE;
use crate::support::lab::{scratch_path, setting};
use crate::support::outside::Replica;
use crate::support::process::run;
use crate::support::{NODE_IP, Process, seconds, unique_port, wait_until};
use crate::{fixture, meter};

pub const FLOOR: &str = "HAProxy, constant reply";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Another webhook, which runs on the node of $CLUSTER")]
pub struct PeerOptions {
    /// Where it takes reviews of pods
    #[arg(long, env = "PEER_URL", requires = "peer_pid")]
    peer_url: Option<url::Url>,
    /// Its process
    #[arg(long, env = "PEER_PID", requires = "peer_url")]
    peer_pid: Option<u32>,
    /// An AdmissionReview that it answers with a patch [default: benches/review.json]
    #[arg(long, env = "PEER_REVIEW", requires = "peer_url")]
    peer_review: Option<PathBuf>,
    /// The CA of its certificate [default: the cluster's ca.crt]
    #[arg(long, env = "PEER_CA", requires = "peer_url")]
    peer_ca: Option<PathBuf>,
    /// What to call it
    #[arg(long, env = "PEER_NAME", default_value = "peer")]
    peer_name: String,
}

#[derive(Clone)]
pub struct Webhook {
    pub name: String,
    pub url: String,
    pub pid: u32,
    pub review: String,
}

#[derive(Clone)]
pub struct Peer {
    pub webhook: Webhook,
    pub ca: Option<String>,
}

impl PeerOptions {
    pub fn read(&self) -> anyhow::Result<Option<Peer>> {
        let (Some(url), Some(pid)) = (&self.peer_url, self.peer_pid) else {
            return Ok(None);
        };
        ensure!(url.scheme() == "https", "{url} is not an https URL");
        ensure!(
            fs::exists(format!("/proc/{pid}"))?,
            "there is no process {pid}"
        );
        ensure!(
            std::env::var_os("CLUSTER").is_some(),
            "a peer needs CLUSTER, the folder of the cluster that it runs in"
        );
        let read = |file: &PathBuf| {
            fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
        };
        let review = self.peer_review.as_ref().map(read).transpose()?;
        let review = review.unwrap_or_else(|| fixture::REVIEW.into());
        ensure!(
            serde_json::from_str::<Value>(&review)
                .is_ok_and(|review| review["request"]["object"]["kind"] == "Pod"),
            "the peer's review is not an AdmissionReview of a pod"
        );
        let webhook = Webhook {
            name: self.peer_name.clone(),
            url: url.to_string(),
            pid,
            review,
        };
        let ca = self.peer_ca.as_ref().map(read).transpose()?;
        Ok(Some(Peer { webhook, ca }))
    }
}

/// Like h2load, it checks no certificate: nothing else is reachable from the lab.
pub fn https() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().timeout(seconds(5));
    builder
        .tls_danger_accept_invalid_certs(true)
        .build()
        .unwrap()
}

impl Webhook {
    pub fn readygate(replica: &Replica) -> Self {
        Self {
            name: READYGATE.into(),
            url: format!("https://{}/mutate/pods", replica.webhook),
            pid: replica.process.id(),
            review: fixture::REVIEW.into(),
        }
    }

    /// Sends the review once. An answer without a patch is an error: it would be too cheap.
    pub async fn ask(&self, client: &reqwest::Client) -> anyhow::Result<String> {
        let request = client
            .post(&self.url)
            .header("Content-Type", "application/json");
        let reply = request.body(self.review.clone()).send().await?;
        let answer: Value = reply.error_for_status()?.json().await?;
        let patch = answer["response"]["patch"].as_str().map(Into::into);
        patch.with_context(|| format!("its answer has no patch: {answer}"))
    }

    /// In base64.
    pub fn patch(&self) -> String {
        let patch = RUNTIME.block_on(self.ask(&https()));
        patch.unwrap_or_else(|error| panic!("{} at {}: {error:#}", self.name, self.url))
    }

    /// Keeps it busy for a second. Returns its CPU for a review in µs, and how many it answered.
    pub fn load(&self) -> (f64, u64) {
        let body = scratch_path("review.json");
        fs::write(&body, &self.review).unwrap();
        let mut h2load = Command::new("h2load");
        // The cipher is the one that the API server prefers.
        h2load
            .args(["--h1", "--clients=16", "--duration=1"])
            .args(["--tls13-ciphers=TLS_AES_128_GCM_SHA256", "--groups=X25519"])
            .args(["--header=Content-Type: application/json", "--data"])
            .arg(body)
            .arg(&self.url);
        let before = meter::cpu(self.pid);
        let output = run(&mut h2load, "").ok().stdout;
        let cpu = meter::cpu(self.pid) - before;

        let words: Vec<_> = output.split([' ', ',', '\n']).collect();
        let tally = |name| {
            let pair = words.windows(2).find(|pair| pair[1] == name);
            pair.and_then(|pair| pair[0].parse::<u64>().ok())
        };
        let answered = tally("succeeded").unwrap_or_default();
        assert!(
            answered > 0 && tally("failed") == Some(0),
            "{} did not answer every review:\n{output}",
            self.name
        );
        assert!(
            !cpu.is_zero(),
            "process {} does not serve {}",
            self.pid,
            self.url
        );
        (meter::micros(cpu) / answered as f64, answered)
    }
}

/// HAProxy, which reads a whole review over TLS and answers with a patch that it was given.
pub struct Floor {
    pub webhook: Webhook,
    /// Here the answer also repeats the review's UID, as the API server demands.
    pub url_for_api_server: String,
    _process: Process,
}

impl Floor {
    pub fn start(patch: &str) -> Self {
        let cluster = setting("LAB_CLUSTER");
        let read = |name| fs::read_to_string(format!("{cluster}/{name}")).unwrap();
        let pem = scratch_path("floor.pem");
        fs::write(&pem, read("server.crt") + &read("server.key")).unwrap();

        let mut text = String::from(
            "global\n  nbthread 1\n  maxconn 500\n\
             defaults\n  mode http\n  option http-buffer-request\n  timeout client 120s\n",
        );
        let mut frontend = |kind: &str, uid: &str| {
            let (address, file) = (
                SocketAddr::from((NODE_IP, unique_port())),
                scratch_path(kind),
            );
            let answer = json!({
                "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
                "response": {"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch},
            });
            fs::write(&file, answer.to_string()).unwrap();
            let (pem, file) = (pem.display(), file.display());
            text += &format!(
                "frontend {kind}\n  bind {address} ssl crt {pem} alpn http/1.1\n  \
                 http-request return status 200 content-type application/json {kind} {file}\n"
            );
            address
        };
        let constant = frontend("file", "00000000-0000-0000-0000-000000000000");
        let echoing = frontend("lf-file", "%[req.body,json_query($.request.uid)]");
        let config = scratch_path("floor.cfg");
        fs::write(&config, text).unwrap();
        let mut process = Process::start(Command::new("haproxy").args(["-db", "-f"]).arg(config));
        wait_until("HAProxy to listen", || {
            assert!(process.is_running(), "HAProxy ended: {}", process.log());
            std::net::TcpStream::connect(echoing).is_ok()
        });
        Self {
            webhook: Webhook {
                name: FLOOR.into(),
                url: format!("https://{constant}/mutate/pods"),
                pid: process.id(),
                review: fixture::REVIEW.into(),
            },
            url_for_api_server: format!("https://{echoing}/mutate/pods"),
            _process: process,
        }
    }
}

/// Has the API server call `url` for the pods with the label `bench=NAME`.
pub fn configuration(name: &str, url: &str, ca: Option<String>) -> Value {
    let cluster_ca = || fs::read_to_string(setting("LAB_CLUSTER") + "/ca.crt").unwrap();
    let bundle = BASE64_STANDARD.encode(ca.unwrap_or_else(cluster_ca));
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [{
            "name": format!("{name}.bench.readygate.io"),
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 5,
            "clientConfig": {"url": url, "caBundle": bundle},
            "objectSelector": {"matchLabels": {"bench": name}},
            "rules": [{
                "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"],
            }],
        }],
    })
}
