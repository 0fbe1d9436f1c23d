use serde_json::{Value, json};

use crate::app::fixtures::*;
use crate::app::model::gate::{Decision, Facts, Reason, confirms, decide};
use crate::app::model::names::GROUP;
use crate::app::model::pod::Pod;
use crate::app::model::pool::verdict::{Finding, Verdict};
use crate::app::model::settings::plan::{Missing, Plan};

/// A pod that has waited since second 0, with a verdict that has stood as long.
struct Case {
    namespace: Value,
    balancer: Option<Value>,
    service: Option<Value>,
    pod: Value,
    finding: Finding,
}

impl Case {
    fn new(annotations: &[(&str, &str)], finding: Finding) -> Self {
        let web = service("web", &[&[("balancer", "edge")], annotations].concat());
        Self {
            namespace: namespace(&[]),
            balancer: Some(balancer()),
            service: Some(web),
            pod: pod(1),
            finding,
        }
    }

    fn facts<T>(&self, second: i64, rule: impl FnOnce(&Facts<'_>) -> T) -> T {
        let catalog = catalog(
            &self.namespace,
            self.balancer.as_ref(),
            self.service.as_slice(),
        );
        let plan = catalog
            .service(&key("web"))
            .map(|service| Plan::new(&catalog, service));
        let (pod, verdict) = (
            read::<Pod>(&self.pod),
            Verdict {
                finding: self.finding,
                message: "its words".into(),
                as_of: at(second),
            },
        );
        let facts = Facts::new(&pod, "web", catalog.is_enabled("shop"), plan.as_ref());
        rule(&Facts {
            missing_since: Some(at(0)),
            verdict: Some(&verdict),
            verdict_since: at(0),
            ..facts
        })
    }

    fn decision(&self, second: i64) -> Option<Decision> {
        self.facts(second, |facts| decide(facts, at(second)))
    }

    fn reason(&self, second: i64) -> Reason {
        self.decision(second).unwrap().reason
    }

    fn service(self, patch: Value) -> Self {
        Self {
            service: self.service.map(|service| with(service, patch)),
            ..self
        }
    }
}

#[test]
fn each_finding_has_its_reason_and_carries_the_balancers_words() {
    let rows = [
        (Finding::Healthy, Reason::Healthy, true),
        (Finding::Unchecked, Reason::NotHealthChecked, true),
        (Finding::UnknownPool, Reason::Misconfigured, false),
        (Finding::Unreachable, Reason::BalancerUnreachable, false),
        (Finding::NotListed, Reason::NotRegistered, false),
        (Finding::Unhealthy, Reason::Unhealthy, false),
        (Finding::Initial, Reason::Waiting, false),
        (Finding::Pending, Reason::Waiting, false),
    ];
    for (finding, reason, opens) in rows {
        let decision = Case::new(&[], finding).decision(3600).unwrap();
        assert_eq!(
            (decision.reason, decision.reason.opens(), &*decision.message),
            (reason, opens, "its words")
        );
    }
}

#[test]
fn an_open_gate_and_a_leaving_pod_get_no_write() {
    let failed = with(pod(1), json!({"status": {"phase": "Failed"}}));
    for pod in [
        condition(pod(1), "service.readygate.io/web", true),
        terminating(pod(1)),
        failed,
    ] {
        assert_eq!(
            Case {
                pod,
                service: None,
                ..Case::new(&[], Finding::Unhealthy)
            }
            .decision(0),
            None
        );
    }
}

#[test]
fn a_gate_with_nothing_to_wait_for_is_released_before_its_containers_are_ready() {
    let unready = || Case {
        pod: condition(pod(1), "ContainersReady", false),
        ..Case::new(&[], Finding::Healthy)
    };
    assert_eq!(unready().reason(0), Reason::ContainersNotReady);
    let cases = [
        Case {
            service: None,
            ..unready()
        },
        Case {
            namespace: json!({"metadata": {"name": "shop"}}),
            ..unready()
        },
        unready().service(json!({"spec": {"selector": {"app": "other"}}})),
        unready().service(json!({"metadata": {"annotations": null}})),
        unready().service(json!({"spec": {"ports": [{"port": 80, "targetPort": "grpc"}]}})),
    ];
    for case in cases {
        assert_eq!(case.reason(0), Reason::Released);
    }
}

#[test]
fn tolerance_opens_a_probe_gate_and_no_other() {
    let tolerant = |case: Case| {
        case.service(json!({"spec": {"publishNotReadyAddresses": true}}))
            .reason(0)
    };
    assert_eq!(
        tolerant(Case::new(&[("balancer", "probe")], Finding::Unhealthy)),
        Reason::ToleratesUnready
    );
    assert_eq!(
        tolerant(Case::new(&[], Finding::Unhealthy)),
        Reason::Unhealthy
    );
}

#[test]
fn what_is_missing_releases_after_thirty_seconds() {
    let no_balancer = Case {
        balancer: None,
        ..Case::new(&[], Finding::Pending)
    };
    let by_default = Case {
        namespace: namespace(&[("balancer", "edge")]),
        service: Some(service("web", &[])),
        ..Case::new(&[], Finding::UnknownPool)
    };
    for (case, missing) in [
        (no_balancer, Missing::Balancer),
        (by_default, Missing::DefaultPool),
    ] {
        let (before, after) = (case.decision(29).unwrap(), case.decision(30).unwrap());
        assert_eq!(
            (before.reason, before.expires),
            (Reason::Misconfigured, Some(at(30)))
        );
        assert_eq!(
            (after.reason, after.missing, after.gives_up()),
            (Reason::Released, Some(missing), true)
        );
    }
    assert_eq!(
        Case::new(&[("pool", "bank_web")], Finding::Healthy).reason(3600),
        Reason::Misconfigured
    );
}

#[test]
fn a_release_needs_the_live_objects_to_agree() {
    let live = Case::new(&[], Finding::Pending);
    for cached in [
        Case {
            service: None,
            ..Case::new(&[], Finding::Pending)
        },
        Case {
            balancer: None,
            ..Case::new(&[], Finding::Pending)
        },
    ] {
        let release = cached.decision(30).unwrap();
        assert!(cached.facts(30, |facts| confirms(facts, &release)));
        assert!(!live.facts(30, |facts| confirms(facts, &release)));
    }
}

#[test]
fn timeout_counts_from_when_the_group_gate_opened() {
    let mut case = Case::new(&[("timeout", "10")], Finding::Unhealthy);
    assert_eq!(
        (case.reason(9), case.reason(10)),
        (Reason::Unhealthy, Reason::TimedOut)
    );

    case.pod["spec"]["readinessGates"]
        .as_array_mut()
        .unwrap()
        .push(json!({"conditionType": GROUP}));
    assert_eq!(case.reason(50), Reason::WaitingForGroup);
    case.pod["status"]["conditions"]
        .as_array_mut()
        .unwrap()
        .push(json!({"type": GROUP, "status": "True", "lastTransitionTime": at(50)}));
    assert_eq!(
        (case.reason(59), case.reason(60)),
        (Reason::Unhealthy, Reason::TimedOut)
    );
}

#[test]
fn settle_is_measured_up_to_the_last_answer() {
    let case = Case::new(&[("settle", "5s")], Finding::Healthy);
    assert_eq!(
        (case.reason(4), case.reason(5)),
        (Reason::Waiting, Reason::Healthy)
    );
    assert_eq!(
        case.facts(4, |facts| decide(facts, at(60))).unwrap().reason,
        Reason::Waiting
    );
}
