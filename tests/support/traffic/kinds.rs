//! Each kind of traffic that a drain meets, from real clients to real servers.
//!
//! The pod's own server keeps no connection alive and speaks no gRPC, so HAProxy and etcd join the pod's network for that.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::drain::{Vigil, connect, process_of};
use crate::support::lab::{scratch_path, unique_address};
use crate::support::relay::Relay;
use crate::support::workload::PORT;
use crate::support::{Load, Pod, Process, http, seconds, service, wait_for, wait_until};

const KEPT_ALIVE_PORT: u16 = 8090;
const GRPC_PORT: u16 = 2379;
/// How long the long request takes, and how long the late sender goes on.
pub const LONG: u64 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    None,
    KeptAlive,
    IdleGrpc,
    BusyGrpc,
    /// Beside a busy kept-alive client.
    LongRequest,
    LateSender,
}

pub struct Stop {
    pub took: Duration,
    /// Of the long or late requests. A kept-alive client would go on to another pod.
    pub lost: usize,
}

/// A Service for all three ports of the pods with `app=NAME`.
pub fn service_for_all(name: &str, drain: &str) -> Value {
    let mut service = service(name, &[("drain", drain)]);
    let ports = [
        ("http", PORT),
        ("kept", KEPT_ALIVE_PORT),
        ("grpc", GRPC_PORT),
    ];
    service["spec"]["ports"] = ports
        .map(|(name, port)| json!({"name": name, "port": port}))
        .into();
    service
}

fn join(pod: &Pod, port: u16, command: &[&str]) -> (Process, SocketAddr) {
    let process = wait_for("the pod's server", || process_of(pod, "httpd"));
    let network = format!("--net={}", process.join("ns/net").display());
    let server = Process::start(Command::new("nsenter").arg(network).args(command));
    let address = SocketAddr::new(pod.address().ip(), port);
    connect(address);
    (server, address)
}

fn kept_alive_client(pod: &Pod) -> (Load, Process) {
    let config = scratch_path("haproxy.cfg");
    let text = format!(
        "global\n  nbthread 1\n  maxconn 50\nlisten web\n  mode http\n  bind :{KEPT_ALIVE_PORT}\n  \
         timeout client 5m\n  http-request return status 200 content-type text/plain string ok\n"
    );
    fs::write(&config, text).unwrap();
    let (server, address) = join(
        pod,
        KEPT_ALIVE_PORT,
        &["haproxy", "-db", "-f", config.to_str().unwrap()],
    );
    (Load::kept_alive(address, "/"), server)
}

/// etcd's proxy is a gRPC client, and each request for its `/health` is a call on its channel.
fn grpc_channel(pod: &Pod) -> (SocketAddr, impl Sized + use<>) {
    let (data, url) = (scratch_path("etcd"), format!("http://0.0.0.0:{GRPC_PORT}"));
    let etcd = [
        "etcd",
        "--unsafe-no-fsync",
        "--data-dir",
        data.to_str().unwrap(),
        "--listen-client-urls",
        &url,
        "--advertise-client-urls",
        &url,
    ];
    let (server, address) = join(pod, GRPC_PORT, &etcd);
    let (relay, own) = (
        Relay::delayed(address, Duration::from_millis(4)),
        unique_address(),
    );
    let client = Process::start(Command::new("etcd").args([
        "grpc-proxy",
        "start",
        &format!("--endpoints={}", relay.address),
        &format!("--listen-addr={own}"),
        &format!("--data-dir={}", scratch_path("etcd-proxy").display()),
    ]));
    wait_until("a gRPC call", || {
        http::get(own, "/health").is_ok_and(|reply| reply.body.contains("true"))
    });
    (own, (client, relay, server))
}

/// A request that takes so many seconds.
pub fn slow_request(address: SocketAddr, length: u64) -> TcpStream {
    let path = format!("/cgi-bin/slow?{length}");
    http::send(address, "GET", &path, &[], b"", seconds(length + 60)).unwrap()
}

impl Traffic {
    pub const ALL: [Self; 6] = [
        Self::None,
        Self::KeptAlive,
        Self::IdleGrpc,
        Self::BusyGrpc,
        Self::LongRequest,
        Self::LateSender,
    ];

    /// Starts this traffic, calls `delete`, and waits for the pod's container to end.
    pub fn stop(self, pod: &Pod, delete: impl FnOnce()) -> Stop {
        let keeps_alive = matches!(self, Self::KeptAlive | Self::LongRequest);
        let _client = keeps_alive.then(|| kept_alive_client(pod));
        let channel = matches!(self, Self::IdleGrpc | Self::BusyGrpc).then(|| grpc_channel(pod));
        let calls = channel.as_ref().filter(|_| self == Self::BusyGrpc);
        let _calls = calls.map(|(client, _)| Load::kept_alive(*client, "/health"));
        let (vigil, mut lost) = (Vigil::over(pod), 0);
        let took = vigil.after(|| match self {
            Self::LongRequest => {
                let request = slow_request(pod.address(), LONG);
                delete();
                lost = usize::from(http::receive(request).is_err());
            }
            Self::LateSender => {
                let load = Load::start(pod.address());
                delete();
                sleep(seconds(LONG));
                lost = load.stop().lost.len();
            }
            _ => delete(),
        });
        Stop { took, lost }
    }
}
