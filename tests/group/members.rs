//! Pod groups that become Ready together, and the ReadinessGroup that their members own.

use std::collections::{BTreeSet, HashMap};

use crate::support::targets::WebPool;
use crate::support::*;

const GATE: &str = "readygate.io/group";
const SIZE: &str = "readygate.io/group-size";

fn member(name: &str, size: usize) -> Workload {
    Workload::new(name)
        .label(GATE, "gang")
        .annotation(SIZE, &size.to_string())
}

/// Creates a pod that no kubelet runs, with ready containers.
fn play(ns: &Namespace, workload: Workload) -> Pod {
    let pod = Pod(ns.apply(&workload.unscheduled().pod()));
    api::patch_status(&ns.name, "pods", pod.name(), &paper::running(&[]));
    pod
}

fn has_reason(pod: &Pod, reason: &str) -> bool {
    pod.condition(GATE)
        .is_some_and(|gate| gate.reason == reason)
}

#[track_caller]
fn wait_for_reason(ns: &Namespace, name: &str, reason: &str) {
    ns.wait_for_pod(name, reason, |pod| has_reason(pod, reason));
}

#[track_caller]
fn wait_for_message(ns: &Namespace, name: &str, words: &str) {
    ns.wait_for_pod(name, words, |pod| {
        pod.condition(GATE)
            .is_some_and(|gate| !gate.open && gate.message.contains(words))
    });
}

/// Waits until exactly these pods own the group, and returns it.
#[track_caller]
fn wait_for_owners(ns: &Namespace, pods: &[&Pod]) -> Value {
    let wanted: BTreeSet<&str> = pods.iter().map(|pod| pod.uid()).collect();
    let is_owned = |group: &Value| {
        let owners = group["metadata"]["ownerReferences"]
            .as_array()
            .into_iter()
            .flatten();
        owners
            .filter_map(|owner| owner["uid"].as_str())
            .collect::<BTreeSet<_>>()
            == wanted
    };
    eventually(
        "the members to own the group",
        || ns.get("readinessgroups", "gang").unwrap_or_default(),
        is_owned,
    )
}

#[track_caller]
fn wait_for_event(ns: &Namespace, reason: &str, kind: &str, words: &str) {
    let matches =
        |event: &Value| event["type"] == kind && event["message"].as_str().unwrap().contains(words);
    eventually(
        reason,
        || ns.events(reason),
        |events| events.iter().any(matches),
    );
}

fn remove(ns: &Namespace, name: &str) {
    ns.delete("pods", name);
    wait_until("the pod to go", || ns.get("pods", name).is_none());
}

#[test]
fn members_open_together_and_close_when_one_is_lost_and_the_leaders_pool_follows() {
    let lab = Lab::shared();
    let ns = lab.namespace("gang");
    let pool = WebPool::with_service(&ns, "none");
    let watch = ns.watch("pods");
    ns.wait_for_injection(&Workload::new("web"));
    let leader = ns.run_pod(&member("web", 3));
    ns.run_pod(&member("first", 3));
    let last = ns.run_pod(&member("last", 3).unready());

    wait_for_message(
        &ns,
        "web",
        "2 of 3 members ready; missing: last (containers not ready)",
    );
    ns.wait_for_gate("web", "web", "WaitingForGroup");
    assert!(
        !watch
            .changes()
            .into_iter()
            .any(|change| Pod(change.object).is_ready())
    );
    pool.wait_for_exactly([]);

    last.set("ready", true);
    let complete = watch.first_pod("the last containers", |pod| {
        pod.name() == "last" && pod.containers_are_ready()
    });
    for name in ["web", "first", "last"] {
        let opened = watch.first_pod(name, |pod| {
            pod.name() == name && has_reason(pod, "GroupReady")
        });
        assert!(
            opened >= complete && opened - complete < seconds(1),
            "{name}: {:?}",
            opened - complete
        );
    }
    ns.wait_for_ready(GATE, 3);
    pool.wait_for_exactly([&leader]);
    let is_endpoint = || {
        ns.list("endpointslices", "")
            .iter()
            .any(|slice| slice["endpoints"][0]["conditions"]["ready"] == true)
    };
    wait_until("the leader to be an endpoint", is_endpoint);

    // It exits with 0 on SIGTERM, so Kubernetes calls it Succeeded. It is lost all the same.
    remove(&ns, "first");
    wait_for_message(&ns, "web", "1 that does not exist yet");
    pool.wait_for_exactly([]);
    wait_until("the leader to leave its Service", || !is_endpoint());

    ns.run_pod(&member("first", 3));
    ns.wait_for_ready(GATE, 3);
    pool.wait_for_exactly([&leader]);
}

#[test]
fn the_group_outlives_all_its_first_pods_and_goes_with_its_last_member() {
    let lab = Lab::shared();
    let ns = lab.namespace("owners");
    let run = |name| ns.run_pod(&member(name, 2).spec("restartPolicy", json!("Never")));
    let (a, b) = (run("a"), run("b"));
    let original = wait_for_owners(&ns, &[&a, &b]);

    remove(&ns, "a");
    let namesake = run("a");
    wait_for_owners(&ns, &[&namesake, &b]);
    let c = run("c");
    wait_for_owners(&ns, &[&namesake, &b, &c]);
    wait_for_event(
        &ns,
        "OwnerReferencesAdded",
        "Normal",
        "added 1 owner reference(s): c",
    );
    remove(&ns, "b");
    for pod in [&namesake, &c] {
        wait_until("the pod to answer", || pod.serves("/"));
        pod.serves("/cgi-bin/exit?0");
    }
    let succeeded = || {
        ns.get("readinessgroups", "gang").unwrap()["status"]["succeeded"]
            .as_array()
            .map(Vec::len)
    };
    wait_until("both to be remembered", || succeeded() == Some(2));

    remove(&ns, "a");
    let group = wait_for_owners(&ns, &[&c]);
    assert_eq!(
        (&group["metadata"]["uid"], &group["status"]["ready"]),
        (&original["metadata"]["uid"], &json!(2))
    );
    remove(&ns, "c");
    wait_until("the group to go", || {
        ns.get("readinessgroups", "gang").is_none()
    });
}

#[test]
fn a_new_leader_remembers_who_succeeded_and_the_garbage_collector_needs_no_controller() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let ns = lab.namespace("memory");
    let controller = outside.start();
    ns.wait_for_injection(&member("done", 2));
    let (done, busy) = (play(&ns, member("done", 2)), play(&ns, member("busy", 2)));
    api::patch_status(&ns.name, "pods", "done", &json!({"phase": "Succeeded"}));
    wait_until("the success to be recorded", || {
        wait_for_owners(&ns, &[&done, &busy])["status"]["succeeded"][0]["name"] == "done"
    });

    drop(controller);
    remove(&ns, "done");
    api::delete("readygate", "leases", "readygate");
    let controller = outside.start();
    ns.wait_for_injection(&member("spare", 2));
    ns.apply(&member("spare", 2).unscheduled().pod());
    wait_for_reason(&ns, "spare", "GroupReady");

    drop(controller);
    remove(&ns, "busy");
    remove(&ns, "spare");
    wait_until("the garbage collector", || {
        ns.get("readinessgroups", "gang").is_none()
    });
}

#[test]
fn a_group_of_a_thousand_costs_writes_linear_in_its_size() {
    const MEMBERS: usize = 1000;
    let lab = Lab::exclusive();
    let ns = lab.namespace("thousand");
    let small =
        |number| member(&format!("m{number}"), MEMBERS).container("command", json!(["true"]));
    ns.wait_for_injection(&small(0));
    let (pods, groups) = (ns.watch("pods"), ns.watch("readinessgroups"));
    let members: Vec<Pod> = (0..MEMBERS)
        .map(|number| play(&ns, small(number)))
        .collect();
    wait_for_owners(&ns, &members.iter().collect::<Vec<_>>());
    for pod in &members {
        wait_for_reason(&ns, pod.name(), "GroupReady");
    }

    let mut latest = HashMap::new();
    let gates = pods
        .changes()
        .into_iter()
        .map(|change| Pod(change.object))
        .filter_map(|pod| Some((pod.name().to_owned(), pod.condition(GATE)?)));
    let gate_writes = gates
        .filter(|(name, gate)| latest.insert(name.clone(), gate.clone()).as_ref() != Some(gate))
        .count();
    let (group_writes, events) = (groups.changes().len(), ns.list("events", "").len());
    println!("{gate_writes} writes to gates, {group_writes} to the group, {events} Events");
    assert!(gate_writes <= 2 * MEMBERS && gate_writes + group_writes + events <= 4 * MEMBERS);
}

#[test]
fn groups_from_one_template_are_independent_whatever_their_names() {
    let lab = Lab::shared();
    let ns = lab.namespace("by");
    let of = |name, group| {
        Workload::new(name)
            .label("shard", group)
            .annotation(SIZE, "2")
            .annotation("readygate.io/group-by", "shard")
    };
    ns.wait_for_injection(&of("a", "Shard_A"));
    for (name, group) in [("a", "Shard_A"), ("b", "Shard_A"), ("c", "shard_a")] {
        play(&ns, of(name, group));
    }
    wait_for_reason(&ns, "a", "GroupReady");
    wait_for_message(&ns, "c", "group shard_a has 1 of 2");

    let table = || ns.kubectl(&["get", "readinessgroups"]).ok().stdout;
    let columns = |table: &str| {
        table
            .lines()
            .map(|line| {
                line.split_whitespace()
                    .skip(1)
                    .take(2)
                    .collect::<Vec<_>>()
                    .join(" ")
            })
            .collect::<BTreeSet<_>>()
    };
    let table = eventually("both groups", table, |table| {
        columns(table) == ["SIZE READY", "2 2", "2 1"].map(String::from).into()
    });
    assert!(table.lines().next().unwrap().ends_with("AGE"));
}

#[test]
fn kueues_keys_work_as_a_label_and_as_an_annotation_where_the_namespace_says_so() {
    const NAME: &str = "kueue.x-k8s.io/pod-group-name";
    let lab = Lab::shared();
    let ns = lab.namespace("kueue");
    let queued = |name| Workload::new(name).annotation("kueue.x-k8s.io/pod-group-total-count", "2");
    let labelled = queued("labelled").label(NAME, "gang");
    assert!(
        Pod(api::dry_run(&ns.name, &labelled.pod()))
            .gates()
            .is_empty()
    );

    ns.patch(
        "namespaces",
        &ns.name,
        json!({"metadata": {"annotations": {"readygate.io/kueue-groups": "enabled"}}}),
    );
    ns.wait_for_injection(&labelled);
    play(&ns, labelled);
    wait_for_reason(&ns, "labelled", "GroupIncomplete");
    play(
        &ns,
        queued("annotated")
            .label(NAME, "other")
            .annotation(NAME, "gang"),
    );
    wait_for_reason(&ns, "labelled", "GroupReady");
    wait_for_reason(&ns, "annotated", "GroupReady");
}

#[test]
fn a_pod_is_released_when_it_leaves_its_group_or_the_namespace_its_label() {
    let lab = Lab::shared();
    let ns = lab.namespace("leave");
    ns.wait_for_injection(&member("a", 3));
    for name in ["a", "b"] {
        play(&ns, member(name, 3));
        wait_for_reason(&ns, name, "GroupIncomplete");
    }
    ns.patch("pods", "a", json!({"metadata": {"labels": {GATE: null}}}));
    wait_for_reason(&ns, "a", "Released");
    wait_for_message(&ns, "b", "1 of 3");
    ns.patch(
        "namespaces",
        &ns.name,
        json!({"metadata": {"labels": {"readygate.io/inject": null}}}),
    );
    wait_for_reason(&ns, "b", "Released");
    wait_until("the group to go", || {
        ns.list("readinessgroups", "").is_empty()
    });
}

#[test]
fn a_group_that_is_written_wrongly_gets_a_warning() {
    let lab = Lab::shared();
    let ns = lab.namespace("wrong");
    ns.wait_for_injection(&member("a", 1));
    for (workload, words) in [
        (member("zero", 0), "a positive whole number"),
        (
            Workload::new("nameless").annotation(SIZE, "2"),
            "which names the group",
        ),
    ] {
        let pod = workload.unscheduled().pod();
        assert!(
            ns.kubectl_apply(&pod.to_string())
                .ok()
                .stderr
                .contains(words)
        );
        assert!(ns.pod(Pod(pod).name()).gates().is_empty());
        wait_for_event(&ns, "Misconfigured", "Warning", words);
    }

    play(&ns, member("a", 2));
    play(&ns, member("b", 4));
    wait_for_event(
        &ns,
        "GroupSizeMismatch",
        "Warning",
        "the largest, 4, applies",
    );
    wait_for_message(&ns, "a", "2 of 4");

    for (name, policy) in [("parallel", "Parallel"), ("ordered", "OrderedReady")] {
        let mut set = member(name, 3)
            .label(GATE, name)
            .replicas(2)
            .unscheduled()
            .stateful_set();
        set["spec"]["podManagementPolicy"] = json!(policy);
        ns.apply(&set);
        wait_for_reason(&ns, &format!("{name}-0"), "GroupIncomplete");
    }
    wait_for_event(
        &ns,
        "GroupCannotComplete",
        "Warning",
        "StatefulSet ordered is OrderedReady",
    );
    assert!(
        ns.events("GroupCannotComplete")
            .iter()
            .all(|event| !event["message"].to_string().contains("parallel"))
    );
}

#[test]
fn the_documented_stateful_set_becomes_ready_and_serves_from_its_leader() {
    let lab = Lab::shared();
    let ns = lab.namespace("example");
    ns.wait_for_injection(&member("a", 1));
    let example = include_str!("../../docs/examples/group-statefulset.yaml");
    ns.kubectl_apply(&example.replace("busybox:1", workload::IMAGE))
        .ok();
    assert!(
        ns.wait_for_ready("app=model", 3)
            .iter()
            .all(|pod| has_reason(pod, "GroupReady"))
    );
    let address = format!(
        "{}:80",
        ns.get("services", "model").unwrap()["spec"]["clusterIP"]
            .as_str()
            .unwrap()
    );
    wait_until("the leader to answer", || {
        http::get(address.parse().unwrap(), "/").is_ok_and(|reply| reply.body.trim() == "model-0")
    });
}
