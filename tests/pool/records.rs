//! Registration records: they heal, they outlive a restart, and earlier ones are taken over.

use readygate::model::names::derived;

use crate::support::faults::*;
use crate::support::install::NAMESPACE;
use crate::support::targets::{WebPool, record_of};
use crate::support::*;

fn name_of(record: &Value) -> &str {
    record["metadata"]["name"].as_str().unwrap()
}

#[track_caller]
fn wait_for_record(ns: &Namespace, pool: &WebPool, pods: &[Pod]) -> Value {
    let lists_them = |record: &Value| {
        let targets = record["data"]["targets"].as_str().unwrap_or_default();
        let lists = |pod: &Pod| targets.contains(&pod.address().to_string());
        pods.iter().all(lists)
    };
    eventually(
        "the record",
        || record_of(ns, &pool.name).unwrap_or_default(),
        lists_them,
    )
}

#[test]
fn a_damaged_or_unlabelled_record_heals_and_an_haproxy_restart_is_repaired_meanwhile() {
    let lab = Lab::shared();
    let ns = lab.namespace("heal");
    let mut pool = WebPool::with_service(&ns, "none");
    let node = PaperNode::new(&ns);
    ns.run_pod(&Workload::new("web"));
    let mut pods = ns.wait_for_ready("app=web", 1);

    let damaged = json!({"data": {"targets": "{\"cut short"}});
    let unlabelled = json!({"metadata": {"labels": {"readygate.io/record": null}}});
    for (damage, number) in [(damaged, 1), (unlabelled, 2)] {
        let record = wait_for_record(&ns, &pool, &pods);
        api::patch(NAMESPACE, "configmaps", name_of(&record), &damage);
        pods.push(node.pod("web", &format!("web-{number}"), paper::address(number)));
        let gap = restart_under_load(&mut pool.haproxy, &pool.name, &pods[..1]);
        assert!(gap < seconds(2), "{damage}: empty for {gap:?}");
    }
    wait_for_record(&ns, &pool, &pods);
    pool.wait_for_exactly(&pods);
}

#[test]
fn a_pod_that_goes_between_two_leaders_leaves_the_pool_though_its_record_was_deleted() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let leader = outside.start();
    let ns = lab.namespace("unrecorded");
    let pool = WebPool::with_service(&ns, "none");
    ns.run_pod(&Workload::new("web"));
    let mut pods = ns.wait_for_ready("app=web", 1);
    let load = pool.load();
    // It has no gate to wait at, so the pool stays idle.
    let node = PaperNode::new(&ns);
    let ungated = Workload::new("going")
        .label("app", "web")
        .label("readygate.io/inject", "disabled");
    pods.push(node.run(ungated, &[paper::address(1).ip()]));
    pool.wait_for_exactly(&pods);

    let record = wait_for_record(&ns, &pool, &pods);
    api::delete(NAMESPACE, "configmaps", name_of(&record));
    wait_for_record(&ns, &pool, &pods);
    leader.stop();
    ns.kubectl(&["delete", "pod/going", "--force"]).ok();

    let _successor = outside.start();
    pool.wait_for_exactly(&pods[..1]);
    load.assert_none_lost();
}

#[test]
fn a_record_without_registrations_is_taken_over_whole_and_a_mistake_outlives_a_restart() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let replica = outside.start();
    let ns = lab.namespace("takeover");
    let pool = WebPool::with_service(&ns, "4s");
    ns.deploy(&Workload::new("web"));
    let pods = ns.wait_for_ready("workload=web", 1);
    let load = pool.load();
    replica.stop();

    // What the first release leaves: a target, and three servers whose pods have gone since.
    let stale = [1, 2, 3].map(paper::address);
    for address in stale {
        let name = format!("readygate-{}-{}", address.ip(), address.port());
        pool.haproxy.add(&pool.name, &name, address);
    }
    let targets = json!({format!("{}/web", ns.name): {
        pods[0].address().to_string(): {"pod": pods[0].name(), "labels": 1_234_567_890},
        stale[0].to_string(): {"pod": "gone", "labels": 1},
        stale[1].to_string(): {"pod": "leaving", "labels": 2, "stage": "leaving"},
        stale[2].to_string(): {"pod": "kept", "labels": 3, "stage": {"keptSince": jiff::Timestamp::now()}},
    }});
    let name = format!("pool-{}", derived(&format!("{}/{}", ns.name, pool.name)));
    api::delete(NAMESPACE, "configmaps", &name);
    assert_eq!(record_of(&ns, &pool.name), None);
    let record = json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {"readygate.io/record": "pool"}},
        "data": {"format": "1", "balancer": ns.name, "pool": pool.name, "targets": targets.to_string()},
    });
    api::apply(NAMESPACE, &record);
    let untouched = ns.get("services", "web");

    let replica = outside.start();
    pool.wait_for_exactly(&pods);
    let record = eventually(
        "the registration",
        || record_of(&ns, &pool.name).unwrap(),
        |record| record["data"]["registrations"].is_string(),
    );
    assert!(
        name_of(&record) == name && record["data"]["format"] == "1",
        "{record}"
    );
    assert_eq!(ns.get("services", "web"), untouched);

    // With this mistake only the record says that the Service ever had a balancer.
    Mistake::MistypedKey.make(&ns);
    replica.stop();
    let _replica = outside.start().leading();
    let (old, new) = begin_held_rollout(&ns);
    pool.wait_until_up(&[new, old[0].clone()]);
    Mistake::MistypedKey.mend(&ns, &pool.haproxy.spec("Register"));
    pool.wait_for_exactly(&finish_rollout(&ns, &old));
    load.assert_none_lost();
}
