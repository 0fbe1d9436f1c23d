//! No mistake in a Service, its Namespace or its Balancer empties a pool that serves.

use std::thread;
use std::time::Duration;

use crate::support::faults::*;
use crate::support::targets::{WebPool, record_of};
use crate::support::*;

/// Longer than a Service with no registration waits for something that is missing.
const PAST_PATIENCE: Duration = seconds(33);

/// Makes a mistake under load, starts a rollout, and mends the mistake after `hold`.
fn survives(lab: &Lab, mistake: Mistake, hold: Duration) {
    let ns = lab.namespace(&format!("{mistake:?}").to_lowercase());
    let pool = WebPool::without_service(&ns);
    let spec = pool.haproxy.spec("Register");
    ns.apply(&service("web", &[("drain", "4s")]));
    mistake.mend(&ns, &spec);
    ns.wait_for_gates(&Workload::new("web"), 1);
    ns.deploy(&Workload::new("web"));
    ns.wait_for_ready("workload=web", 1);
    let load = pool.load();

    mistake.make(&ns);
    let (old, new) = begin_held_rollout(&ns);
    if mistake != Mistake::DeletedBalancer {
        pool.wait_until_up(std::slice::from_ref(&new));
    }
    stays(&format!("{mistake:?} holds the rollout"), hold, || {
        let gate = ns.pod(new.name()).gate("web").unwrap();
        gate.reason == "Misconfigured" && pool.is_up(&old[0])
    });
    assert_eq!(record_of(&ns, "wbe"), None);

    mistake.mend(&ns, &spec);
    pool.wait_for_exactly(&finish_rollout(&ns, &old));
    load.assert_none_lost();
}

/// Each in a namespace of its own, all at once.
fn survives_each(mistakes: &[Mistake], hold: Duration) {
    let lab = &Lab::shared();
    thread::scope(|scope| {
        for &mistake in mistakes {
            scope.spawn(move || survives(lab, mistake, hold));
        }
    });
}

#[test]
fn a_missing_balancer_holds_the_rollout_until_it_is_mended_and_loses_nothing() {
    use Mistake::{DeletedBalancer, MistypedBalancer, MistypedDefault};
    survives_each(
        &[MistypedBalancer, MistypedDefault, DeletedBalancer],
        PAST_PATIENCE,
    );
}

#[test]
fn an_unknown_pool_a_mistyped_key_or_an_empty_value_loses_nothing() {
    use Mistake::{EmptyValue, MistypedKey, UnknownPool};
    survives_each(&[UnknownPool, MistypedKey, EmptyValue], seconds(3));
}

#[test]
fn a_pool_that_never_existed_gets_a_warning_and_no_record_though_no_pod_waits() {
    let lab = Lab::shared();
    let ns = lab.namespace("no-pool");
    let _pool = WebPool::without_service(&ns);
    let ungated = Workload::new("serving").label("readygate.io/inject", "disabled");
    PaperNode::new(&ns).run(ungated, &[paper::address(1).ip()]);

    for name in ["serving", "podless"] {
        ns.apply(&service(name, &[("balancer", &ns.name)]));
        ns.wait_for_warning(name, "Misconfigured", &ns.pool(name));
        stays("no record", seconds(1), || {
            record_of(&ns, &ns.pool(name)).is_none()
        });
    }
}

#[test]
fn a_move_keeps_the_old_pool_until_the_new_one_serves_and_an_opt_out_warns() {
    let lab = Lab::shared();
    let ns = lab.namespace("move");
    let (from, to) = (ns.pool("web"), ns.pool("next"));
    let haproxy = Haproxy::start_with(&[&from, &to], "  option httpchk GET /moved");
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "4s");
    let first = ns.pods("workload=web");

    ns.annotate("services", "web", "pool", Some(&to));
    haproxy.wait_for_members(&to, &addresses(&first));
    let late = ns.run_pod(&Workload::new("late").label("app", "web"));
    ns.wait_for_words("late", "web", "Unhealthy", &to);
    ns.patch("deployments", "web", json!({"spec": {"replicas": 1}}));
    let mut pods = ns.wait_for_ready("workload=web", 1);
    pods.push(late);
    haproxy.wait_for_members(&from, &addresses(&pods));
    haproxy.wait_until_up(&from, &pods);
    load.assert_none_lost();

    pods[0].set("moved", true);
    haproxy.wait_for_members(&from, &[]);
    assert!(haproxy.is_up(&to, pods[0].address()));

    let opted_out = service("web", &[("balancer", "none")]);
    let warnings = ns.kubectl_apply(&opted_out.to_string()).ok().stderr;
    let names_the_pool = |line: &str| line.contains("will be emptied") && line.contains(&to);
    assert!(warnings.lines().any(names_the_pool), "{warnings}");
    haproxy.wait_for_members(&to, &[]);
}
