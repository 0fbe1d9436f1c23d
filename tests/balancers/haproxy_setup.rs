//! What an HAProxy's own configuration, and `serverOptions`, mean for the servers that readygate adds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use readygate::balancer::Joining::{New, Serving};
use readygate::model::listing::State;

use super::haproxy_client::{Client, NEVER, join, leave, unused};
use crate::support::lab::scratch_path;
use crate::support::*;

fn complaint(client: &Client) -> String {
    let pinged = client.runtime.block_on(client.instance.ping());
    pinged.unwrap_err().to_string()
}

/// Each server's id, by its name.
fn ids(haproxy: &Haproxy) -> BTreeMap<String, u32> {
    let table = haproxy.command("show servers state web");
    let rows = table.lines().skip(2).filter(|line| !line.is_empty());
    let rows = rows.map(|line| line.split(' ').collect::<Vec<_>>());
    rows.map(|row| (row[3].into(), row[2].parse().unwrap()))
        .collect()
}

#[test]
fn random_and_consistent_hashing_use_every_pod_of_two_clusters() {
    let port = unique_port();
    let pods: Vec<SocketAddr> = (1..=8).map(|n| ([127, 0, 8, n], port).into()).collect();
    let binds: String = pods.iter().map(|pod| format!("  bind {pod}\n")).collect();
    let app = format!(
        "frontend app\n{binds}  http-request return status 200 content-type text/plain lf-string %[dst]"
    );
    for balance in ["random", "uri\n  hash-type consistent"] {
        let haproxy = Haproxy::start_with(&["web"], &format!("  balance {balance}\n{app}"));
        for cluster in pods.chunks(4) {
            Client::new(haproxy.api, "weight 100").converge(&join(cluster, New));
        }
        let mut shares = BTreeMap::<_, usize>::new();
        for n in 0..400 {
            let reply = http::get(haproxy.frontend("web"), &format!("/{n}")).unwrap();
            *shares.entry(reply.body).or_default() += 1;
        }
        assert!(
            shares.len() == 8 && shares.values().all(|share| (15..=100).contains(share)),
            "balance {balance}: {shares:?}"
        );
    }
}

#[test]
fn a_server_has_the_same_id_everywhere_unless_a_stranger_holds_it() {
    let (pod, other) = (unused(), unused());
    let id_in = |haproxy: &Haproxy, pods: &[SocketAddr]| {
        Client::new(haproxy.api, NEVER).converge(&join(pods, New));
        ids(haproxy)[&format!("readygate-{}-{}", pod.ip(), pod.port())]
    };
    let usual = id_in(&Haproxy::start(&["web"]), &[pod]);
    let beside_another = Haproxy::start(&["web"]);
    Client::new(beside_another.api, NEVER).converge(&join(&[other], New));
    assert_eq!(id_in(&beside_another, &[pod]), usual);

    let stranger = format!("  server stranger nowhere.test:80 init-addr none id {usual}");
    assert_ne!(
        id_in(&Haproxy::start_with(&["web"], &stranger), &[pod]),
        usual
    );
}

#[test]
fn an_option_that_cannot_work_is_named_and_stops_no_pod() {
    let haproxy = Haproxy::start(&["web"]);
    for option in ["cookie web", "init-state fully-up", "id 7"] {
        let client = Client::new(haproxy.api, &format!("check {option} inter 1h"));
        let keyword = option.split(' ').next().unwrap();
        let (words, expected) = (
            complaint(&client),
            format!("`{keyword}` from serverOptions"),
        );
        assert!(words.contains(&expected), "{words}");

        let (new, serving) = (unused(), unused());
        client.converge(&join(&[serving], Serving));
        let listing = client.converge(&join(&[new], New));
        let states: BTreeSet<_> = listing.iter().map(|(_, health)| health.state).collect();
        assert_eq!(states, [State::Initial].into(), "{option}");
        assert!(haproxy.is_up("web", serving) && !haproxy.is_up("web", new));
        client.converge(&leave(&[new, serving]));
        assert_eq!(haproxy.members("web"), []);
    }
}

#[test]
fn the_master_cli_is_named() {
    let (master, config) = (unused(), scratch_path("haproxy.cfg"));
    fs::write(
        &config,
        format!("global\n  stats socket ipv4@{}\n", unused()),
    )
    .unwrap();
    let mut command = Command::new("haproxy");
    command.args(["-W", "-db", "-S", &format!("ipv4@{master}"), "-f"]);
    let _haproxy = Process::start(command.arg(config));
    let client = Client::new(master, NEVER);
    eventually(
        "the cause",
        || complaint(&client),
        |words| words.contains("master CLI"),
    );
}
