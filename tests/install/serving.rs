//! The process from outside: its listeners, its health, and how it refuses to start.

use std::fs;
use std::net::{IpAddr, Ipv6Addr, TcpListener};
use std::process::Command;

use crate::support::faults::*;
use crate::support::lab::scratch_path;
use crate::support::process::run;
use crate::support::*;

#[test]
fn both_http_versions_are_served_within_the_size_limit() {
    let lab = Lab::without_readygate();
    let replica = lab.install_outside().start();
    let url = format!("https://{}/mutate/pods", replica.webhook);
    let review = json!({
        "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
        "request": {"uid": "1", "namespace": "a", "operation": "CREATE", "object": Workload::new("a").pod()},
    })
    .to_string();
    let padded = |size: usize| review.clone() + &" ".repeat(size - review.len());

    for version in ["1.1", "2"] {
        let post = |body: &str, header: &str| {
            let mut curl = Command::new("curl");
            curl.args([
                "-sS",
                "--insecure",
                "--max-time",
                "30",
                "-o",
                "/dev/null",
                "-H",
                header,
            ])
            .args([
                &format!("--http{version}"),
                "-w",
                "%{http_version} %{http_code}",
            ])
            .args(["--data-binary", "@-", &url]);
            run(&mut curl, body).stdout
        };
        for header in [
            "Expect:",
            "Expect: 100-continue",
            "Transfer-Encoding: chunked",
        ] {
            assert_eq!(
                post(&padded(8 << 20), header),
                format!("{version} 200"),
                "{header}"
            );
            assert_eq!(
                post(&padded((8 << 20) + 1), header),
                format!("{version} 413"),
                "{header}"
            );
        }
        assert_eq!(post("{", "Expect:"), format!("{version} 400"));
    }

    // More at once than there is memory for, on one connection. They are read whole and refused
    // at the first byte, so that a slow parse cannot run the others out of time.
    let large = scratch_path("review.json");
    fs::write(&large, vec![0xff; 6 << 20]).unwrap();
    let mut curl = Command::new("curl");
    curl.args([
        "-sS",
        "--insecure",
        "--max-time",
        "30",
        "--http2",
        "--parallel",
    ])
    .args(["--data-binary", &format!("@{}", large.display())])
    .args([&url; 4]);
    run(&mut curl, "").ok();

    let (_, metrics) = replica.ask("/metrics");
    for (outcome, count) in [("unchanged", 6), ("too_large", 6), ("malformed", 6)] {
        let line = format!(
            r#"readygate_admission_duration_seconds_count{{route="pods",outcome="{outcome}"}} {count}"#
        );
        assert!(
            metrics.lines().any(|found| found == line),
            "no {line} in {metrics}"
        );
    }
}

#[test]
fn a_stalled_loop_fails_healthz_and_an_absent_api_server_does_not() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let (to_api, kubeconfig) = outside.relayed();
    let dir = scratch_path("tls");
    dev_cert(&dir, &NODE_IP.to_string());
    let cut_off = outside
        .start_with(|serve| serve.env("KUBECONFIG", &kubeconfig))
        .leading();
    to_api.cut();
    let webhook = (NODE_IP, unique_port()).into();
    let stalling = outside.spawn(webhook, |serve| {
        serve
            .env("KUBECONFIG", &kubeconfig)
            .arg("--tls-dir")
            .arg(&dir)
    });

    let (status, text) = eventually(
        "an answer",
        || stalling.ask("/healthz?verbose"),
        |(status, _)| *status != 0,
    );
    assert!(status == 200 && text.contains("[+]controller ok"), "{text}");
    assert!(stalling.ask("/readyz").1.contains("[-]caches"));
    // Reading a pipe that nobody writes to hangs, as reading a dead network volume does.
    let pipe = scratch_path("pipe");
    run(Command::new("mkfifo").arg(&pipe), "").ok();
    fs::rename(&pipe, dir.join("tls.crt")).unwrap();

    // Its caches are empty, and "nothing to add" would be a wrong answer.
    let url = format!("https://{webhook}/mutate/pods");
    let early = curl_trusting(&dir.join("ca.crt"), &["--data", "{}", &url], b"").ok();
    assert!(early.stdout.contains("has not listed"), "{early:?}");

    let (_, text) = eventually(
        "a failure",
        || stalling.ask("/healthz"),
        |(status, _)| *status == 503,
    );
    let failed: Vec<_> = text
        .lines()
        .filter(|line| line.starts_with("[-]"))
        .collect();
    assert!(
        matches!(failed[..], [only] if only.contains("certificate failed: stalled")),
        "{text}"
    );
    assert_eq!(
        [cut_off.ask("/healthz").0, cut_off.ask("/readyz").0],
        [200, 200]
    );
    assert!(!cut_off.leads());
    fs::remove_dir_all(dir).unwrap();
}

#[test]
fn a_port_alone_means_every_address_family_of_the_host() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let port = unique_port();
    let _serve = Process::start(
        process::readygate_command()
            .args(["serve", "--webhook-addr", &outside.webhook.to_string()])
            .args(["--admin-addr", &format!(":{port}")]),
    );
    let answers = |ip: IpAddr| http::get((ip, port).into(), "/healthz").is_ok();
    wait_until("IPv4", || answers(NODE_IP.into()));
    let ipv6 = Ipv6Addr::LOCALHOST;
    assert_eq!(answers(ipv6.into()), TcpListener::bind((ipv6, 0)).is_ok());
}

#[test]
fn a_start_that_cannot_work_names_the_cause() {
    let _lab = Lab::shared();
    let taken = Server::start(|_| Reply::text(200, ""));
    let (free, taken) = ("127.0.0.1:0", taken.address.to_string());
    for (admin, more, cause) in [
        (free, "--kubeconfig=/absent/config", "/absent/config"),
        (free, "--context=absent", "context: absent"),
        (free, "--tls-dir=/absent", "cannot read /absent/tls.crt"),
        (
            &taken,
            "--shutdown-delay=0",
            "--admin-addr: cannot listen on",
        ),
    ] {
        let output = readygate(&["serve", "--webhook-addr", free, "--admin-addr", admin, more]);
        assert!(
            output.code == Some(1) && output.stderr.contains(cause),
            "{output:?}"
        );
    }
}

#[test]
fn kustomize_builds_what_manifests_prints() {
    let objects = |output: Output| {
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&output.ok().stdout).unwrap();
        objects.sort_by_key(|object| {
            (
                object["kind"].to_string(),
                object["metadata"]["name"].to_string(),
            )
        });
        // kustomize prints 0.0 as 0.
        serde_json::to_string_pretty(&objects)
            .unwrap()
            .replace(".0,\n", ",\n")
            .replace(".0\n", "\n")
    };
    let built = run(
        Command::new("kustomize")
            .arg("build")
            .arg(lab::repository().join("manifests")),
        "",
    );
    assert_eq!(objects(built), objects(readygate(&["manifests"])));
}
