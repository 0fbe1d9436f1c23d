//! The hook's program on the node, with no pod around it: under load, and beside an earlier release.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::lab::{scratch_path, setting};
use crate::support::process::run;
use crate::support::*;

/// Starts a drain beside a replica that answers as the release `697090a` does: at once, and with no more than the word.
fn drain(port: u16) -> (Process, Server) {
    let replica = Server::start(|_| Reply::text(200, "released\n").header("grace-seconds", "150"));
    let (folder, uid) = (scratch_path("hook"), format!("uid-{port}"));
    fs::create_dir(&folder).unwrap();
    let mut original =
        Command::new(Path::new(&setting("LAB_BINARY")).with_file_name("readygate-hook"));
    run(
        original
            .arg("install")
            .arg(&folder)
            .args([&uid, "127.0.0.1"]),
        "",
    )
    .ok();
    let (ask, ports) = (
        format!("--ask={}", replica.address),
        format!("--ports={port}"),
    );
    let mut hook = Command::new(folder.join("readygate-hook"));
    hook.env_remove("RUST_BACKTRACE");
    let hook = Process::start(hook.args(["drain", "--min=2", "--max=120", &ask, &ports]));
    (hook, replica)
}

#[test]
fn its_report_is_one_that_the_released_replicas_take() {
    let _lab = Lab::shared();
    let listener = TcpListener::bind(unique_address()).unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.write_all(b"x").unwrap();
    let mut server = listener.accept().unwrap().0;
    server.write_all(b"x").unwrap();
    let (mut hook, replica) = drain(listener.local_addr().unwrap().port());
    assert!(hook.wait().success());

    let report = replica
        .requests()
        .into_iter()
        .find(|it| it.method == "POST")
        .unwrap();
    let (millis, rest) = report
        .path
        .split_once("?millis=")
        .unwrap()
        .1
        .split_once('&')
        .unwrap();
    assert!(millis.parse::<u32>().unwrap() >= 15_000, "{report:?}");
    assert!(
        rest.starts_with("end=0&busy=0&reused=0&kept_alive=true"),
        "{report:?}"
    );
}

#[test]
fn it_stays_within_4_mib_beside_10_000_connections_and_5_000_new_ones_a_second() {
    const OPEN: usize = 10_000;
    let _lab = Lab::shared();
    let own = std::process::id().to_string();
    run(
        Command::new("prlimit").args(["--nofile=15000:", "--pid", &own]),
        "",
    )
    .ok();
    let listener = TcpListener::bind(("127.0.0.1", unique_port())).unwrap();
    let address = listener.local_addr().unwrap();
    let answer = || {
        let mut server = listener.accept().unwrap().0;
        server.read_exact(&mut [0]).unwrap();
        server.write_all(b"x").unwrap();
        server
    };
    // Another process holds the clients' ends, because one may not have both.
    let script = r#"for ((n = 0; n < $0; n++)); do exec {fd}<>"/dev/tcp/127.0.0.1/$1"; printf x >&$fd; done; exec sleep 300"#;
    let counts = [OPEN, address.port().into()].map(|count| count.to_string());
    let _clients = Process::start(Command::new("bash").args(["-c", script]).args(counts));
    let _open = Vec::from_iter((0..OPEN).map(|_| answer()));

    let (mut hook, _replica) = drain(address.port());
    let began = Instant::now();
    for number in 0..25_000 {
        sleep((Duration::from_micros(200) * number).saturating_sub(began.elapsed()));
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(b"x").unwrap();
        drop(answer());
    }
    let status = fs::read_to_string(format!("/proc/{}/status", hook.id())).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    let peak: u32 = peak.trim_end_matches("kB").trim().parse().unwrap();
    println!(
        "{peak} KiB, with 25,000 connections made in {:?}",
        began.elapsed()
    );
    assert!(peak <= 4096, "{peak} KiB");
    assert!(hook.wait().success());
}
