//! A balancer's API fails, or the balancer itself restarts.

use crate::support::faults::*;
use crate::support::relay::Relay;
use crate::support::targets::listing;
use crate::support::*;

#[test]
fn a_broken_api_holds_only_its_own_pools_new_pods() {
    let lab = Lab::shared();
    let ns = lab.namespace("broken");
    let haproxy = Haproxy::start(&[&ns.pool("web")]);
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "4s");
    let faults = [
        ("hangs", Reply::Hang, "BalancerUnreachable"),
        ("babbles", Reply::text(200, "<html>"), "BalancerUnreachable"),
        (
            "forgets",
            Reply::json(200, &json!({"targets": []})),
            "NotRegistered",
        ),
    ];
    let healthy = |pods: &[&Pod]| listing(pods, "healthy");
    // One Balancer for all, so that pools are shown to be independent and not only Balancers.
    let adapter = Server::start(|_| Reply::text(503, ""));
    let spec = json!({"http": {"urls": [format!("{}/{{pool}}", adapter.url())]}});
    let balancer = ns.named_balancer(&format!("{}-adapter", ns.name), spec);
    for name in faults.iter().map(|fault| fault.0).chain(["works"]) {
        let mut service = service(
            name,
            &[("balancer", &balancer), ("pool", name), ("drain", "none")],
        );
        service["spec"]["selector"] = json!({"app": "other"});
        ns.apply(&service);
    }
    let pod = |name| Workload::new(name).label("app", "other");
    ns.wait_for_gates(&pod("x"), 4);
    let serving = ns.run_pod(&pod("serving"));
    adapter.always(healthy(&[&serving]));
    ns.wait_for_ready("workload=serving", 1);

    let script = |works: Reply| {
        let faults = faults.clone();
        adapter.script(move |request| {
            let fault = faults.iter().find(|fault| request.path.ends_with(fault.0));
            fault.map_or(&works, |fault| &fault.1).clone()
        });
    };
    script(healthy(&[&serving]));
    let new = ns.run_pod(&pod("new"));
    script(healthy(&[&serving, &new]));
    ns.wait_for_gate("new", "works", "Healthy");
    finish_rollout(&ns, &begin_rollout(&ns));
    for (name, _, reason) in &faults {
        assert!(!ns.wait_for_gate("new", name, reason).open);
    }
    assert!(ns.pod("serving").is_ready());

    adapter.always(healthy(&[&serving, &new]));
    ns.wait_for_ready("app=other", 2);
    load.assert_none_lost();
}

#[test]
fn gates_wait_for_an_haproxy_that_is_cut_off() {
    let lab = Lab::shared();
    let ns = lab.namespace("cut");
    let pool = ns.pool("web");
    let [near, far] = [(); 2].map(|()| Haproxy::start(&[&pool]));
    let to_far = Relay::to(far.api);
    let mut spec = near.spec("Register");
    spec["haproxy"]["addresses"] = json!([near.api, to_far.address]);
    let loads = [
        serve_web(&ns, &near, spec, "4s"),
        Load::start(far.frontend(&pool)),
    ];

    to_far.cut();
    let old = begin_rollout(&ns);
    let new = wait_for("a pod that one HAProxy likes", || {
        ns.pods("").into_iter().find(|pod| {
            !pod.is_among(&old)
                && pod.ip().is_some()
                && near.status(&pool, pod.address()).as_deref() == Some("UP")
        })
    });
    let gate = ns.wait_for_gate(new.name(), "web", "BalancerUnreachable");
    assert!(
        gate.message.contains(&to_far.address.to_string()),
        "{gate:?}"
    );
    stays("the rollout waits", seconds(3), || {
        let pods = ns.pods("");
        !ns.pod(new.name()).is_ready() && !pods.iter().any(Pod::is_terminating)
    });

    to_far.restore();
    let new = finish_rollout(&ns, &old);
    far.wait_for_members(&pool, &addresses(&new));
    for load in loads {
        load.assert_none_lost();
    }
}

#[test]
fn an_haproxy_restart_is_repaired_within_2_s() {
    let lab = Lab::shared();
    let ns = lab.namespace("restart");
    let mut haproxy = Haproxy::start(&[&ns.pool("web")]);
    serve_web(&ns, &haproxy, haproxy.spec("Register"), "none").assert_none_lost();
    let pods = ns.watch("pods");

    for _ in 0..5 {
        let gap = restart_under_load(&mut haproxy, &ns.pool("web"), &ns.pods(""));
        assert!(gap < seconds(2));
    }
    assert!(
        pods.changes()
            .into_iter()
            .all(|change| Pod(change.object).is_ready())
    );
}
