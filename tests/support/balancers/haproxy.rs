//! A real HAProxy on the node, with a frontend for each pool and a Runtime API.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::lab::{scratch_path, unique_address};
use crate::support::pod::Pod;
use crate::support::process::Process;
use crate::support::wait::{PATIENCE, eventually, seconds, wait_for, wait_until};

/// Quick to rise, yet slow enough that a rollout without a gate outruns it.
pub const SERVER_OPTIONS: &str = "check inter 500ms rise 3 fall 3";

pub struct Haproxy {
    pub api: SocketAddr,
    pub process: Process,
    /// Read again by `restart`.
    pub config: PathBuf,
    /// For the servers that are added from now on.
    pub server_options: &'static str,
    frontends: Vec<(String, SocketAddr)>,
}

/// One row of `show stat`.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    pub address: String,
    pub status: String,
}

impl Haproxy {
    /// Empty pools that check `/health`. Nothing is retried, so every failure reaches the client.
    pub fn start(pools: &[&str]) -> Self {
        Self::start_with(pools, "")
    }

    /// As `start`, with more lines at the end of the file, which is in the last pool's backend.
    pub fn start_with(pools: &[&str], more: &str) -> Self {
        let api = unique_address();
        let frontends: Vec<_> = pools
            .iter()
            .map(|pool| (pool.to_string(), unique_address()))
            .collect();
        let mut text = format!(
            "global\n  nbthread 1\n  maxconn 500\n  stats socket ipv4@{api} level admin\n\
             defaults\n  mode http\n  retries 0\n  timeout connect 5s\n  timeout check 5s\n  \
             timeout client 30s\n  timeout server 30s\n"
        );
        for (pool, frontend) in &frontends {
            text += &format!(
                "frontend to_{pool}\n  bind {frontend}\n  default_backend {pool}\n\
                 backend {pool}\n  balance roundrobin\n  option httpchk GET /health\n"
            );
        }
        Self::run(&format!("{text}{more}\n"), api, frontends)
    }

    /// Runs a configuration whose Runtime API is at `api`.
    pub fn run(text: &str, api: SocketAddr, frontends: Vec<(String, SocketAddr)>) -> Self {
        let config = scratch_path("haproxy.cfg");
        fs::write(&config, text).unwrap();
        let mut haproxy = Self {
            api,
            process: launch(&config),
            config,
            server_options: SERVER_OPTIONS,
            frontends,
        };
        haproxy.wait_until_listening();
        haproxy
    }

    /// In master-worker mode. Returns as soon as the new worker answers, which has no added server.
    pub fn reload(&self) {
        let worker = || {
            let info = self.try_command("show info").ok()?;
            info.lines()
                .find(|line| line.starts_with("Pid"))
                .map(str::to_owned)
        };
        wait_until("the master to heed signals", || self.catches_usr2());
        let (old, deadline) = (wait_for("the worker", worker), Instant::now() + PATIENCE);
        self.process.signal("USR2");
        // The usual waits look too seldom to time what follows.
        while worker().is_none_or(|new| new == old) {
            assert!(Instant::now() < deadline, "HAProxy did not reload");
            sleep(Duration::from_millis(5));
        }
    }

    /// The master ignores the signal while it executes itself anew, which goes on after its worker answers.
    fn catches_usr2(&self) -> bool {
        const USR2: u64 = 1 << 11;
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
        u64::from_str_radix(caught.unwrap().trim(), 16).unwrap() & USR2 != 0
    }

    /// Kills it and starts it again, so that it forgets every server that was added.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&self.config);
        self.wait_until_listening();
    }

    fn wait_until_listening(&mut self) {
        wait_until("HAProxy to listen", || {
            assert!(self.process.is_running(), "HAProxy ended");
            self.try_command("show info").is_ok()
        });
    }

    /// A Balancer's spec for it, in the mode `Register` or `Observe`.
    pub fn spec(&self, mode: &str) -> Value {
        json!({"mode": mode, "haproxy": {"addresses": [self.api], "serverOptions": self.server_options}})
    }

    #[track_caller]
    pub fn frontend(&self, pool: &str) -> SocketAddr {
        self.frontends
            .iter()
            .find(|(name, _)| name == pool)
            .expect("no such pool")
            .1
    }

    #[track_caller]
    pub fn command(&self, command: &str) -> String {
        self.try_command(command).unwrap()
    }

    pub fn try_command(&self, command: &str) -> io::Result<String> {
        let mut stream = TcpStream::connect(self.api)?;
        stream.set_read_timeout(Some(seconds(10)))?;
        stream.write_all(format!("{command}\n").as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        Ok(reply)
    }

    /// Adds a server as another registrar would. It takes traffic once its checks have passed.
    #[track_caller]
    pub fn add(&self, pool: &str, name: &str, address: SocketAddr) {
        let (server, options) = (format!("{pool}/{name}"), self.server_options);
        let reply = self.command(&format!(
            "add server {server} {address} {options}; enable health {server}; \
             set server {server} state drain; set server {server} health down; \
             set server {server} state ready"
        ));
        assert!(reply.contains("New server registered"), "{reply}");
    }

    pub fn members(&self, pool: &str) -> Vec<Member> {
        let table = self.command("show stat -1 4 -1");
        let mut rows = table
            .lines()
            .map(|line| line.split(',').collect::<Vec<_>>());
        let header = rows.next().unwrap();
        let column = |name| header.iter().position(|title| *title == name).unwrap();
        let (address, status) = (column("addr"), column("status"));
        rows.filter(|row| row[0] == pool)
            .map(|row| Member {
                name: row[1].into(),
                address: row[address].into(),
                status: row[status].into(),
            })
            .collect()
    }

    /// The status of the server with this address, if the pool has one.
    pub fn status(&self, pool: &str, address: SocketAddr) -> Option<String> {
        let member = self
            .members(pool)
            .into_iter()
            .find(|member| member.address == address.to_string());
        member.map(|member| member.status)
    }

    pub fn is_up(&self, pool: &str, address: SocketAddr) -> bool {
        self.status(pool, address)
            .is_some_and(|status| status.starts_with("UP"))
    }

    #[track_caller]
    pub fn wait_until_up(&self, pool: &str, pods: &[Pod]) {
        wait_until(&format!("the pods to be up in {pool}"), || {
            pods.iter().all(|pod| self.is_up(pool, pod.address()))
        });
    }

    /// Waits until the pool holds exactly these addresses, in any state.
    #[track_caller]
    pub fn wait_for_members(&self, pool: &str, addresses: &[SocketAddr]) {
        eventually(
            &format!("{pool} to hold {addresses:?}"),
            || self.members(pool),
            |members| {
                let listed = |address: &SocketAddr| {
                    members
                        .iter()
                        .any(|member| member.address == address.to_string())
                };
                members.len() == addresses.len() && addresses.iter().all(listed)
            },
        );
    }
}

fn launch(config: &PathBuf) -> Process {
    Process::start(Command::new("haproxy").args(["-db", "-f"]).arg(config))
}
