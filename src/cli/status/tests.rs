//! Objects in, report out.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::report::Overview;
use super::text::render;
use crate::app::cli::survey::Survey;
use crate::app::cli::survey::pod::LivePod;
use crate::app::fixtures::read;
use crate::app::index::Change;
use crate::app::index::Index;
use crate::app::model::names;
use crate::app::model::service::{Namespace, Service};
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::Missing;

const NOW: Timestamp = Timestamp::constant(90, 0);

fn survey(label: &str, balancer: &str, pods: &[Value]) -> Survey {
    let mut index = Index::new(Catalog::new("readygate"));
    let namespace = json!({"metadata": {"name": "shop", "labels": {names::INJECT: label}}});
    let new = read::<Namespace>(&namespace);
    index.apply(Change::Namespace(new.key.clone(), Some(new)));
    for (name, balancer) in [("web", balancer), ("plain", "none")] {
        let service = json!({
            "metadata": {"namespace": "shop", "name": name, "annotations": {"readygate.io/balancer": balancer}},
            "spec": {"selector": {"app": name}, "ports": [{"port": 80}]},
        });
        let new = read::<Service>(&service);
        index.apply(Change::Service(new.key.clone(), Some(new)));
    }
    let mut survey = Survey {
        index,
        ..Survey::default()
    };
    for pod in pods {
        survey.add(LivePod::decode(&pod.to_string(), &survey.index.catalog, NOW).unwrap());
    }
    survey
}

fn pod(name: &str, app: &str, change: impl FnOnce(&mut Value)) -> Value {
    let mut pod = json!({
        "metadata": {"namespace": "shop", "name": name, "labels": {"app": app}},
        "spec": {"containers": [{}]},
    });
    change(&mut pod);
    pod
}

fn report(survey: &Survey) -> Overview {
    Overview::of(survey, NOW)
}

#[test]
fn only_a_pod_that_the_webhook_would_change_has_missed_something() {
    let pods = [
        pod("bare", "web", |_| {}),
        pod("exempt", "web", |pod| {
            pod["metadata"]["labels"][names::INJECT] = json!("disabled")
        }),
        pod("finished", "web", |pod| {
            pod["status"] = json!({"phase": "Succeeded"})
        }),
        pod("leaving", "web", |pod| {
            pod["metadata"]["deletionTimestamp"] = json!("1970-01-01T00:00:00Z")
        }),
        pod("member", "other", |pod| {
            pod["metadata"]["labels"][names::GROUP] = json!("g");
            pod["metadata"]["annotations"] = json!({names::GROUP_SIZE: "2"});
        }),
        pod("unrelated", "plain", |_| {}),
    ];
    let found = report(&survey("enabled", "probe", &pods));
    let missed: Vec<_> = (found.pods.iter())
        .map(|pod| (&*pod.name, pod.missed_gates.join(","), pod.missed_drain))
        .collect();
    assert_eq!(
        missed,
        [
            ("bare", "service.readygate.io/web".into(), true),
            ("exempt", String::new(), false),
            ("leaving", String::new(), false),
            ("member", names::GROUP.into(), false),
        ]
    );
    let [web] = &found.services[..] else {
        panic!("{found:?}")
    };
    assert_eq!((web.pods, web.missed_gate, web.missed_drain), (2, 1, 1));

    let found = report(&survey("disabled", "probe", &pods));
    assert_eq!(found.services[0].missed_gate, 0);
    assert!(found.services[0].problems[0].contains("lacks the label"));
}

#[test]
fn a_gate_whose_service_is_gone_is_still_shown() {
    let orphan = pod("orphan", "old", |pod| {
        pod["spec"]["readinessGates"] = json!([{"conditionType": "service.readygate.io/old"}])
    });
    let found = report(&survey("enabled", "probe", &[orphan]));
    let gate = &found.pods[0].gates[0];
    assert_eq!((gate.open, gate.waiting_seconds), (false, Some(90)));
}

#[test]
fn a_balancer_that_the_user_may_not_read_is_not_called_missing() {
    let mut survey = survey("enabled", "edge", &[]);
    assert!(report(&survey).services[0].problems[0].contains("no such Balancer"));
    survey.unread = vec![Missing::Balancer];
    assert!(report(&survey).services[0].problems.is_empty());
}

#[test]
fn a_terminating_pod_is_shown_with_what_holds_it() {
    let (sleep, exec) = (
        |seconds| json!({"sleep": {"seconds": seconds}}),
        json!({"exec": {}}),
    );
    let verdict = |status, reason| json!([{"type": "readygate.io/deregistered", "status": status, "reason": reason, "message": "3 connections"}]);
    for (hook, conditions, row) in [
        (
            sleep(15),
            json!([]),
            "Drain 10s its drain of 15s has 5s left",
        ),
        (sleep(5), json!([]), "Stopping 10s"),
        (Value::Null, json!([]), "Stopping -"),
        (exec.clone(), json!([]), "Hook 10s"),
        (
            exec.clone(),
            verdict("False", "InPool"),
            "InPool 10s 3 connections",
        ),
        (
            exec.clone(),
            json!([{"type": "readygate.io/deregistered", "status": "False", "reason": "LastTarget", "message": "a stand-in keeps its node"}]),
            "LastTarget 10s a stand-in keeps its node",
        ),
        (exec, verdict("True", "Deregistered"), "Deregistered 10s"),
    ] {
        let leaving = pod("leaving", "web", |pod| {
            pod["metadata"]["deletionTimestamp"] = json!("1970-01-01T00:01:50Z");
            pod["metadata"]["deletionGracePeriodSeconds"] = json!(30);
            pod["spec"]["containers"][0]["lifecycle"] = json!({"preStop": hook});
            if conditions != json!([]) {
                pod["metadata"]["annotations"][names::HOOK] = json!("2s..20s");
            }
            pod["status"] = json!({"conditions": conditions});
        });
        let text = render(&report(&survey("enabled", "probe", &[leaving])), false);
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        assert!(
            words.contains(&format!("leaving Terminating - Leaving {row}")),
            "{text}"
        );
    }
}
