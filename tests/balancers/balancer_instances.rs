//! A Balancer's instances: `minInstances`, `dns+`, `secretRef` and the `Reachable` condition.

use std::fs;
use std::process::Command;

use crate::support::lab::scratch_path;
use crate::support::targets::{listing, wait_for_reachable};
use crate::support::*;

fn url(server: &Server) -> String {
    format!("{}/{{pool}}", server.url())
}

fn gated_pod(ns: &Namespace, spec: Value) -> Pod {
    let balancer = ns.balancer(spec);
    ns.apply(&service("web", &[("balancer", &balancer)]));
    ns.run_pod(&Workload::new("web"))
}

#[test]
fn reachable_names_each_failing_instance_and_its_error() {
    let lab = Lab::shared();
    let ns = lab.namespace("reachable");
    let servers = [(); 3].map(|()| Server::start(|_| listing(&[], "")));
    ns.balancer(json!({"http": {"urls": servers.each_ref().map(url)}}));
    wait_for_reachable(&ns.name, "True", &[]);
    let table = kubectl(&["get", "balancer", &ns.name]).ok().stdout;
    let cells: Vec<_> = table.split_whitespace().collect();
    let expected = [
        "NAME",
        "KIND",
        "MODE",
        "REACHABLE",
        "AGE",
        &ns.name,
        "http",
        "Observe",
        "True",
    ];
    assert_eq!(cells[..9], expected);

    servers[0].always(Reply::text(503, ""));
    servers[1].always(Reply::Hang);
    wait_for_reachable(&ns.name, "False", &["HTTP 503"]);
    let message = wait_for_reachable(&ns.name, "False", &["no answer within 2s"]);
    let named = servers
        .each_ref()
        .map(|server| message.contains(&server.url()));
    assert_eq!(named, [true, true, false], "{message}");

    for server in &servers {
        server.always(listing(&[], ""));
    }
    wait_for_reachable(&ns.name, "True", &[]);
}

#[test]
fn min_instances_excuses_silence_but_not_a_bad_verdict() {
    let lab = Lab::shared();
    let ns = lab.namespace("quorum");
    let (a, b) = (
        Server::start(|_| listing(&[], "")),
        Server::start(|_| Reply::Hang),
    );
    let mut spec = json!({"http": {"urls": [url(&a), url(&b)]}});
    let pod = gated_pod(&ns, spec.clone());
    a.always(listing(&[&pod], "healthy"));
    let gate = ns.wait_for_gate("web", "web", "BalancerUnreachable");
    assert!(gate.message.contains(&b.url()), "{gate:?}");

    b.always(listing(&[&pod], "unhealthy"));
    ns.wait_for_gate("web", "web", "Unhealthy");
    spec["minInstances"] = json!(1);
    ns.balancer(spec);
    stays("closed", seconds(2), || {
        !ns.pod("web").gate("web").unwrap().open
    });

    b.always(Reply::Hang);
    ns.wait_for_gate("web", "web", "Healthy");
}

#[test]
fn secret_ref_is_followed_from_missing_to_wrong_to_right() {
    let lab = Lab::shared();
    let ns = lab.namespace("secret");
    let server = Server::start(|_| listing(&[], ""));
    let spec = json!({"http": {"urls": [url(&server)], "secretRef": {"name": ns.name}}});
    let pod = gated_pod(&ns, spec);
    let healthy = listing(&[&pod], "healthy");
    server.script(move |request| match request.header("authorization") {
        Some("Bearer right-token") => healthy.clone(),
        _ => Reply::text(401, ""),
    });
    let store = |namespace: &str, token: &str| {
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": ns.name},
            "stringData": {"token": token},
        });
        api::apply(namespace, &secret);
    };

    // Only readygate's own namespace counts.
    store(&ns.name, "right-token");
    let gate = ns.wait_for_gate("web", "web", "BalancerUnreachable");
    assert!(gate.message.contains("Secret"), "{gate:?}");
    wait_for_reachable(&ns.name, "False", &[&ns.name]);
    assert!(server.requests().is_empty());

    store(install::NAMESPACE, "wrong-token");
    let message = wait_for_reachable(&ns.name, "False", &["HTTP 401"]);
    store(install::NAMESPACE, "right-token");
    ns.wait_for_gate("web", "web", "Healthy");
    wait_for_reachable(&ns.name, "True", &[]);
    assert!(!(message + &install::logs()).contains("-token"));
    api::delete(install::NAMESPACE, "secrets", &ns.name);
}

#[test]
fn each_address_of_a_dns_name_is_an_instance() {
    let lab = Lab::without_readygate();
    // A hosts file of its own, so that the test decides when each answer changes.
    let hosts = scratch_path("hosts");
    fs::write(&hosts, "").unwrap();
    let _readygate = lab.install_outside().start_with(|command| {
        let mut wrapped = Command::new("unshare");
        wrapped
            .args([
                "--mount",
                "sh",
                "-c",
                r#"mount --bind "$0" /etc/hosts && exec "$@""#,
            ])
            .args([hosts.as_os_str(), command.get_program()])
            .args(command.get_args())
            .envs(
                command
                    .get_envs()
                    .filter_map(|(key, value)| Some((key, value?))),
            )
            .env("RESOLV_MULTI", "on");
        *command = wrapped;
        command
    });
    let ns = lab.namespace("dns");
    let (pool, port) = (ns.pool("web"), unique_port());
    let [a, mut b] = ["127.0.0.2", "127.0.0.3"].map(|ip| {
        let socket = format!("global\n  stats socket ipv4@{ip}:{port} level admin");
        Haproxy::start_with(&[&pool], &socket)
    });
    let mut spec = a.spec("Register");
    spec["haproxy"]["addresses"] = json!([format!("dns+lb.test:{port}")]);
    let pod = gated_pod(&ns, spec);
    let gate = ns.wait_for_gate("web", "web", "BalancerUnreachable");
    assert!(gate.message.contains("cannot resolve lb.test"), "{gate:?}");

    fs::write(&hosts, "127.0.0.2 lb.test\n").unwrap();
    ns.wait_for_gate("web", "web", "Healthy");
    assert_eq!(b.members(&pool), []);
    fs::write(&hosts, "127.0.0.2 lb.test\n127.0.0.3 lb.test\n").unwrap();
    b.wait_for_members(&pool, &[pod.address()]);

    b.process.kill();
    ns.run_pod(&Workload::new("next").label("app", "web"));
    let gate = ns.wait_for_gate("next", "web", "BalancerUnreachable");
    assert!(gate.message.contains("127.0.0.3"), "{gate:?}");
    fs::write(&hosts, "127.0.0.2 lb.test\n").unwrap();
    ns.wait_for_gate("next", "web", "Healthy");

    // It comes back with a server for a pod that went while it was away.
    b.restart();
    let gone = pod.address();
    b.add(
        &pool,
        &format!("readygate-{}-{}", gone.ip(), gone.port()),
        gone,
    );
    ns.delete("pods", "web");
    let staying = [ns.pod("next").address()];
    a.wait_for_members(&pool, &staying);
    stays("it is not called", seconds(2), || {
        b.members(&pool).len() == 1
    });
    fs::write(&hosts, "127.0.0.2 lb.test\n127.0.0.3 lb.test\n").unwrap();
    b.wait_for_members(&pool, &staying);
}

#[test]
fn calls_need_no_ca_roots_and_use_no_proxy() {
    let lab = Lab::without_readygate();
    let proxy = Server::start(|_| Reply::text(502, ""));
    let no_roots = scratch_path("no-roots");
    fs::create_dir(&no_roots).unwrap();
    let _readygate = lab.install_outside().start_with(|command| {
        command
            .env("SSL_CERT_FILE", "/dev/null")
            .env("SSL_CERT_DIR", &no_roots)
            .env("http_proxy", proxy.url())
            .env_remove("no_proxy")
            .env_remove("NO_PROXY")
    });
    let ns = lab.namespace("plain");
    let server = Server::start(|_| listing(&[], ""));
    ns.balancer(json!({"http": {"urls": [url(&server)]}}));
    wait_for_reachable(&ns.name, "True", &[]);
    assert!(proxy.requests().is_empty());

    ns.balancer(json!({"http": {"urls": [url(&server).replace("http:", "https:")]}}));
    wait_for_reachable(&ns.name, "False", &["ca.crt"]);
}
