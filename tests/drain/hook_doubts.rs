//! The hook when readygate is cut off, behind, changing its leader or down.

use std::time::Instant;

use crate::support::drain::*;
use crate::support::targets::{WebPool, empty_adapter, listing};
use crate::support::workload::PORT;
use crate::support::*;

#[test]
fn behind_a_firewall_it_waits_as_the_sleep_would_and_loses_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("walled");
    let pool = WebPool::with_service(&ns, "auto");
    let run = |name| ns.run_hooked(&Workload::new(name).label("app", "web"));
    let (walled, _other) = (run("walled"), run("other"));
    let rule = format!("PREROUTING -s {} -p tcp --dport 8081", walled.ip().unwrap());
    let (_firewall, load) = (Firewall::block(&rule), pool.load());
    let took = ns.time_to_stop(&walled);
    assert!(AS_THE_SLEEP.contains(&took), "{took:?}");
    load.assert_none_lost();
}

#[test]
fn neither_a_stale_cache_nor_a_killed_leader_ends_it_early_and_with_no_replica_it_sleeps() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let mut leader = outside.start_another().leading();
    let (to_api, kubeconfig) = outside.relayed();
    let mut asked = outside.start_with(|serve| with_hook(serve).env("KUBECONFIG", kubeconfig));
    let ns = lab.namespace("doubts");
    let adapter = empty_adapter(&ns);
    ns.apply(&service(
        "web",
        &[("balancer", &ns.name), ("drain", "auto")],
    ));
    let run = |name| ns.run_pod(&Workload::new(name).label("app", "web"));
    let (held, alone) = (run("held"), run("alone"));
    adapter.always(listing(&[&held, &alone], "healthy"));
    ns.wait_for_ready("app=web", 2);

    to_api.stall_watch("pods");
    let vigil = Vigil::over(&held);
    ns.delete("pods", "held");
    stays("with a stale cache", seconds(17), || vigil.goes_on());
    to_api.resume();
    leader.process.kill();
    let (killed, vigil) = (Instant::now(), Vigil::over(&held));
    wait_until("another leader, and longer than the sleep", || {
        assert!(vigil.goes_on());
        asked.leads() && killed.elapsed() > seconds(17)
    });
    let took = Vigil::over(&held).after(|| adapter.always(listing(&[&alone], "healthy")));
    assert!(took < EARLY, "{took:?}");

    asked.process.kill();
    let took = ns.time_to_stop(&alone);
    assert!(AS_THE_SLEEP.contains(&took), "{took:?}");
}

#[test]
fn when_the_container_whose_hook_drains_ends_the_other_hook_takes_over() {
    let lab = Lab::shared();
    let ns = lab.namespace("takeover");
    let adapter = empty_adapter(&ns);
    ns.apply(&service(
        "web",
        &[("balancer", &ns.name), ("drain", "auto")],
    ));
    let ports = [PORT, PORT + 1];
    let container = |port: u16| {
        let mut container = Workload::new("web").pod()["spec"]["containers"][0].take();
        let script = container["command"][2].as_str().unwrap();
        container["command"][2] = script.replace("-p 8080", &format!("-p {port}")).into();
        container["env"] = json!([{"name": "SERVES", "value": port.to_string()}]);
        (container["name"], container["ports"]) = (format!("on-{port}").into(), json!([]));
        container
    };
    let pod = ns.run_pod(&Workload::new("web").spec("containers", ports.map(container).into()));
    adapter.always(listing(&[&pod], "healthy"));
    ns.wait_for_ready("app=web", 1);
    let at = |port| std::net::SocketAddr::new(pod.address().ip(), port);
    let vigils = ports.map(|port| Vigil::on(connect(at(port))));

    ns.delete("pods", "web");
    stays("longer than the sleep", seconds(17), || {
        vigils.iter().all(Vigil::goes_on)
    });
    // Only the hook that drains has a second thread, which asks readygate.
    let mut hooks = processes_of(&pod, "/.readygate/");
    let first = hooks.find(|hook| std::fs::read_dir(hook.join("task")).unwrap().count() > 1);
    let variables = std::fs::read_to_string(first.unwrap().join("environ")).unwrap();
    let first = usize::from(!variables.contains(&format!("SERVES={PORT}")));
    let _ = http::get(at(ports[first]), "/cgi-bin/exit?0");
    wait_until("its container to end", || !vigils[first].goes_on());
    stays("the other is held", seconds(5), || {
        vigils[1 - first].goes_on()
    });
    adapter.always(listing(&[], ""));
    wait_until("the pod to go", || ns.pods("").is_empty());
}
