//! The hook beside what a pod has already: its sleeps, other webhooks, and where it may run.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::admit;
use super::any_pod::{grace, items};
use super::hook::{NAME, PROGRAM, command, new_pod, shop, shop_with};
use crate::app::admission::audit::Audit;
use crate::app::fixtures::*;
use crate::app::model::drain::hook::Range;
use crate::app::model::names::HOOK;
use crate::app::model::pod::Pod;
use crate::app::model::service::Service;

fn range(pod: &Value) -> &str {
    let mark = pod["metadata"]["annotations"][HOOK].as_str();
    mark.unwrap_or_default()
}

fn exec(words: &[&str]) -> Value {
    json!({"exec": {"command": words}})
}

fn sleep(seconds: u64) -> Value {
    json!({"sleep": {"seconds": seconds}})
}

#[test]
fn a_hook_that_only_sleeps_becomes_the_least_drain_and_any_other_runs_afterwards() {
    for (hook, wanted, is_gone) in [
        (sleep(15), "15s..60s", true),
        (sleep(2), "5s..60s", true),
        (sleep(80), "80s..80s", true),
        (exec(&["sleep", "15"]), "15s..60s", true),
        (exec(&["/bin/sleep", "15s"]), "15s..60s", true),
        (exec(&["/bin/bash", "-c", " sleep  15\n"]), "15s..60s", true),
        // Its grace period would have ended it.
        (exec(&["sleep", "99999"]), "90s..90s", true),
        (exec(&["sleep", "infinity"]), "5s..60s", false),
        (exec(&["sh", "-c", "sleep 15; quit"]), "5s..60s", false),
        (exec(&["sh", "-c", "quit;/bin/sleep 15"]), "5s..60s", false),
        (exec(&["sh", "-c", "sleep\n15"]), "5s..60s", false),
        (exec(&["python", "-c", "sleep 15"]), "5s..60s", false),
    ] {
        let container = json!({"lifecycle": {"preStop": hook}, "ports": null});
        let pod = new_pod(container, json!({"terminationGracePeriodSeconds": 90}));
        let pod = admit("Pod", &pod, None, &shop()).object;
        let words = command(&pod["spec"]["containers"][0]);
        assert_eq!((range(&pod), words.len() == 6), (wanted, is_gone), "{hook}");
        let min = Range::parse(wanted).unwrap().min;
        assert_eq!(words[2], format!("--min={min}"));
    }
}

/// A container that sleeps in one of three ways, and declares the target port or another.
fn sleeper((seconds, way, serves): (u64, usize, bool)) -> Value {
    let (count, script) = (seconds.to_string(), format!("sleep {seconds}"));
    let hooks = [
        sleep(seconds),
        exec(&["sleep", &count]),
        exec(&["sh", "-c", &script]),
    ];
    let port = if serves { 8080 } else { 9090 };
    json!({"lifecycle": {"preStop": hooks[way]}, "ports": [{"name": format!("p{port}"), "containerPort": port}]})
}

/// How long after the common drain each container gets SIGTERM.
fn lags(pod: &Value) -> Vec<u64> {
    let lag = |container: &Value| {
        let words = command(container);
        let last = words[6..].last().map_or("0", |word| word.as_str().unwrap());
        last.trim_start_matches("sleep ").parse().unwrap()
    };
    items(&pod["spec"]["containers"]).iter().map(lag).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn sleeps_do_not_stack_and_keep_their_order(
        sleeps in prop::collection::vec((1..30u64, 0..3usize, any::<bool>()), 1..5),
        late in 1..30u64,
    ) {
        let ports = json!({"spec": {"ports": [{"port": 80, "targetPort": 8080}]}});
        let mut catalog = shop();
        catalog.set_service(&key("web"), Some(read::<Service>(&with(service("web", &[("drain", "5s..1m")]), ports))));
        let containers = Vec::from_iter(sleeps.iter().copied().map(sleeper));
        let pod = admit("Pod", &new_pod(json!({}), json!({"containers": containers})), None, &catalog).object;
        prop_assert!(!admit("Pod", &pod, None, &catalog).patched);

        // Another webhook adds one more, which must fall in line.
        let mut pod = pod;
        pod["spec"]["containers"].as_array_mut().unwrap().push(sleeper((late, 0, false)));
        let pod = admit("Pod", &pod, None, &catalog).object;
        let before = Vec::from_iter(sleeps.iter().map(|it| it.0).chain([late]));
        let (after, min) = (lags(&pod), Range::parse(range(&pod)).unwrap().min);
        let serving = sleeps.iter().filter(|it| it.2 || sleeps.len() == 1);
        let slept = serving.map(|it| it.0).min().unwrap_or(0);
        prop_assert_eq!(min, slept.max(5));
        for (one, (was, is)) in before.iter().zip(&after).enumerate() {
            prop_assert!(min + is >= *was, "container {} stops sooner than it did", one);
            prop_assert_eq!(slept + is, slept.max(*was));
            for (other_was, other_is) in before.iter().zip(&after) {
                prop_assert!(was > other_was || is <= other_is);
            }
        }
    }

    #[test]
    fn a_lowered_grace_period_stands_and_holds_the_drain(own in 1..200i64, cap in 1..300i64) {
        let pod = new_pod(json!({}), json!({"terminationGracePeriodSeconds": own}));
        let mut pod = admit("Pod", &pod, None, &shop()).object;
        let capped = grace(&pod).min(cap);
        pod["spec"]["terminationGracePeriodSeconds"] = capped.into();
        let again = admit("Pod", &pod, None, &shop());
        prop_assert_eq!(grace(&again.object), capped);
        prop_assert!(!admit("Pod", &again.object, None, &shop()).patched);
        let max = Range::parse(range(&again.object)).unwrap().max.cast_signed();
        prop_assert!(max <= capped && max >= 15.min(capped - 2) && (max <= 15 || max + own <= capped));
        prop_assert_eq!(&command(&again.object["spec"]["containers"][0])[3], &format!("--max={max}"));
        prop_assert_eq!(again.warnings.contains(&format!("lowered to {capped}s")), max < 60);
    }
}

#[test]
fn a_cap_of_50_s_leaves_the_application_its_30() {
    let catalog = shop_with("auto");
    let mut pod = admit("Pod", &new_pod(json!({}), json!({})), None, &catalog).object;
    pod["spec"]["terminationGracePeriodSeconds"] = 50.into();
    let pod = admit("Pod", &pod, None, &catalog).object;
    assert_eq!((grace(&pod), range(&pod)), (50, "15s..20s"));
    assert!(
        !replacing_helps(&pod, "auto"),
        "its successor would be capped too"
    );
}

fn replacing_helps(pod: &Value, drain: &str) -> bool {
    let pod = with(pod.clone(), json!({"metadata": {"namespace": "shop"}}));
    let audit = Audit::of(&read::<Pod>(&pod), &pod.to_string(), &shop_with(drain));
    audit.unwrap().replacing_helps
}

#[test]
fn a_stored_pod_whose_sidecar_runs_its_own_hook_first_should_be_replaced() {
    let mut pod = admit("Pod", &new_pod(json!({}), json!({})), None, &shop()).object;
    let sidecar = json!({"restartPolicy": "Always", "lifecycle": {"preStop": exec(&["quit"])}});
    pod["spec"]["initContainers"]
        .as_array_mut()
        .unwrap()
        .push(sidecar);
    assert!(replacing_helps(&pod, "5s..1m"));
    let wrapped = admit("Pod", &pod, None, &shop()).object;
    assert!(!replacing_helps(&wrapped, "5s..1m"));
}

#[test]
fn the_init_container_is_known_after_another_webhook_has_rewritten_it() {
    let mut pod = admit("Pod", &new_pod(json!({}), json!({})), None, &shop()).object;
    pod["spec"]["initContainers"][0]["command"] = json!(["/vault/env", "/readygate-hook"]);
    let containers = pod["spec"]["containers"].as_array_mut().unwrap();
    containers.push(json!({"name": "late"}));
    let again = admit("Pod", &pod, None, &shop());
    let spec = &again.object["spec"];
    assert_eq!(command(&spec["containers"][1])[0], PROGRAM);
    assert_eq!(spec["containers"][1]["volumeMounts"][0]["name"], NAME);
    assert_eq!(spec["initContainers"], pod["spec"]["initContainers"]);
    assert_eq!(again.warnings, "");
}

#[test]
fn a_pod_that_affinity_may_send_to_windows_gets_the_sleep() {
    let (os, build) = ("kubernetes.io/os", "node.kubernetes.io/windows-build");
    for (key, operator, values, is_windows) in [
        (os, "In", json!(["windows"]), true),
        (os, "In", json!(["linux", "windows"]), true),
        (os, "NotIn", json!(["linux"]), true),
        (build, "Exists", Value::Null, true),
        (os, "In", json!(["linux"]), false),
        (os, "NotIn", json!(["windows"]), false),
        (build, "DoesNotExist", Value::Null, false),
        ("room", "In", json!(["windows"]), false),
    ] {
        let term =
            json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for affinity in [
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}, term]}}),
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"preference": term}]}),
        ] {
            let pod = new_pod(json!({}), json!({"affinity": {"nodeAffinity": affinity}}));
            let sleeps = |pod: &Value| {
                let pod = admit("Pod", pod, None, &shop()).object;
                pod["spec"]["containers"][0]["lifecycle"]["preStop"] == sleep(15)
            };
            assert_eq!(sleeps(&pod), is_windows, "{term}");
            assert!(!sleeps(&with(
                pod,
                json!({"spec": {"nodeSelector": {os: "linux"}}})
            )));
        }
    }
}
