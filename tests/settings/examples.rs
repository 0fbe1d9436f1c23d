//! The files in `docs/examples/` do what the manual says. Traefik's and Envoy's are in `ingress`.

use crate::support::*;

#[test]
fn drain_alone_adds_a_hook_and_no_gate() {
    let lab = Lab::shared();
    let ns = lab.namespace("example");
    ns.apply_example("drain.yaml", &[]);
    ns.run_pod(&Workload::new("web"));
    let pod = ns.wait_for_pod("web", "readiness", Pod::is_ready);
    assert!(pod.gates().is_empty());
    let hook = &pod.0["spec"]["containers"][0]["lifecycle"]["preStop"];
    assert_eq!(hook, &json!({"sleep": {"seconds": 15}}));
}

#[test]
fn probe_waits_for_its_path() {
    let lab = Lab::shared();
    let ns = lab.namespace("example");
    ns.apply_example("probe.yaml", &[]);
    let pod = ns.run_pod(&Workload::new("web").probed().unhealthy());
    let gate = ns.wait_for_gate("web", "web", "Unhealthy");
    assert!(gate.message.contains("GET /health answers 404"), "{gate:?}");
    pod.set("health", true);
    ns.wait_for_gate("web", "web", "Healthy");
}

#[test]
fn haproxy_in_register_mode_serves_the_pod_and_five_reloads_lose_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("example");
    let (api, web, pool) = (unique_address(), unique_address(), ns.pool("web"));
    let at_api = ("192.0.2.10:9999", &*api.to_string());
    ns.apply_example("haproxy.yaml", &[at_api]);
    let exposed = ns.patch("services", "web", json!({"spec": {"type": "NodePort"}}));
    let node_port = format!("{NODE_IP}:{}", exposed["spec"]["ports"][0]["nodePort"]);
    let replacements = [
        at_api,
        ("192.0.2.20:30080", &node_port),
        ("bind :80", &format!("bind {web}")),
        ("global", "global\n  maxconn 100"),
        ("mode http", "mode http\n  retries 0"),
    ];
    let haproxy = Haproxy::run(&ns.example("haproxy.cfg", &replacements), api, Vec::new());

    let pods = [ns.run_pod(&Workload::new("web"))];
    ns.wait_for_gate("web", "web", "Healthy");
    assert_eq!(http::get(web, "/").unwrap().body.trim(), "web");

    wait_until("kube-proxy", || {
        http::get(node_port.parse().unwrap(), "/").is_ok()
    });
    let load = Load::start(web);
    for _ in 0..5 {
        haproxy.reload();
        haproxy.wait_until_up(&pool, &pods);
    }
    load.assert_none_lost();
}

/// Plays the registrar, and follows the gate through each of its steps.
fn follow_another_registrar(ns: &Namespace, haproxy: &Haproxy, pool: &str) {
    let pod = ns.run_pod(&Workload::new("web").unhealthy());
    ns.wait_for_gate("web", "web", "NotRegistered");
    assert_eq!(haproxy.members(pool), []);
    haproxy.add(pool, "slot1", pod.address());
    let gate = ns.wait_for_gate("web", "web", "Unhealthy");
    assert!(gate.message.contains("DOWN"), "{gate:?}");
    pod.set("health", true);
    ns.wait_for_gate("web", "web", "Healthy");
    assert_eq!(haproxy.status(pool, pod.address()).unwrap(), "UP");
}

#[test]
fn haproxy_in_observe_mode_follows_another_registrar() {
    let lab = Lab::shared();
    let ns = lab.namespace("example");
    let api = unique_address().to_string();
    let read_only = format!("global\n  stats socket ipv4@{api} level user");
    let haproxy = Haproxy::start_with(&["web"], &read_only);
    ns.apply_example("haproxy-observe.yaml", &[("192.0.2.10:9999", &api)]);
    follow_another_registrar(&ns, &haproxy, "web");
}

#[test]
fn the_adapter_speaks_for_a_balancer() {
    let lab = Lab::shared();
    let ns = lab.namespace("example");
    let (pool, stats) = (ns.pool("web"), unique_address().to_string());
    let page = format!("listen stats\n  bind {stats}\n  stats uri /stats\n  stats show-legends");
    let mut haproxy = Haproxy::start_with(&[&pool], &page);

    let script = format!("pools={}", example::path("adapter.sh").display());
    ns.kubectl(&["create", "configmap", "adapter", "--from-file", &script])
        .ok();
    // The lab has no DNS, so the Service comes first, for its address.
    let service = ns.apply(&json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "adapter"},
        "spec": {"ports": [{"port": 8080}]},
    }));
    let ip = service["spec"]["clusterIP"].as_str().unwrap();
    let replacements = [
        ("busybox:1.37", workload::IMAGE),
        ("192.0.2.10:8404", &stats),
        ("adapter.shop.svc", ip),
    ];
    ns.apply_example("adapter.yaml", &replacements);
    follow_another_registrar(&ns, &haproxy, &pool);

    let adapter = format!("{ip}:8080").parse().unwrap();
    let status = |pool: &str| {
        http::get(adapter, &format!("/cgi-bin/pools/{pool}"))
            .unwrap()
            .status
    };
    assert_eq!(status("unknown"), 404);
    haproxy.process.kill();
    assert_eq!(status(&pool), 502);
}
