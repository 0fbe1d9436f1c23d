//! Observe mode on AWS: target states, TargetGroupBindings and the rate limit.

use std::time::{Duration, Instant};

use crate::support::cloud::elb::{DRAINING, Elb, HEALTHY, Health, INITIAL};
use crate::support::cloud::*;
use crate::support::*;

const NUDGE: &str = "readygate.io/nudge";

#[rustfmt::skip]
const STATES: &[(Health, &str)] = &[
    (HEALTHY, "Healthy"),
    (INITIAL, "Waiting"),
    (DRAINING, "Unhealthy"),
    (["unhealthy", "Target.ResponseCodeMismatch", "Health checks failed with these codes: [404]"], "Unhealthy"),
    (["unhealthy.draining", "Target.FailedHealthChecks", "Health checks failed"], "Unhealthy"),
    (["unused", "Target.NotInUse", "Target group is not configured to receive traffic from the load balancer"], "NotHealthChecked"),
    (["unused", "Target.NotInUse", "Target is in an Availability Zone that is not enabled for the load balancer"], "Unhealthy"),
    (["unused", "Target.NotRegistered", ""], "NotRegistered"),
    (["unavailable", "Target.HealthCheckDisabled", "Health checks are disabled"], "NotHealthChecked"),
    (["unavailable", "Elb.InternalError", "Health checks failed due to an internal error"], "Waiting"),
];

#[test]
fn each_target_state_gives_its_reason() {
    let lab = Lab::without_readygate();
    let aws = Elb::start();
    let controller = Controller::start(&lab, &aws.url());
    controller.set_aws_key("AKIABASE");
    let ns = lab.namespace("states");
    let node = PaperNode::new(&ns);
    let balancer = ns.balancer(json!({"aws": {"region": "eu-west-1"}}));
    ns.apply(&service("web", &[("balancer", &balancer), ("pool", "web")]));
    for ((health, _), n) in STATES.iter().zip(1..) {
        aws.set("web", address(n), *health);
        node.pod("web", &format!("web-{n}"), address(n));
    }
    for (([.., description], reason), n) in STATES.iter().zip(1..) {
        let gate = ns.wait_for_words(&format!("web-{n}"), "web", reason, description);
        assert_eq!(gate.open, matches!(*reason, "Healthy" | "NotHealthChecked"));
    }
    let calls = aws.account().calls.clone();
    assert!(calls.iter().all(|call| call.action.starts_with("Describe")));
}

fn binding(name: &str, service: &str, arn: &str, target_type: &str) -> Value {
    json!({
        "apiVersion": "elbv2.k8s.aws/v1beta1", "kind": "TargetGroupBinding",
        "metadata": {"name": name},
        "spec": {
            "serviceRef": {"name": service, "port": 80},
            "targetGroupARN": arn, "targetType": target_type,
            "iamRoleArnToAssume": "arn:aws:iam::111122223333:role/not-the-balancers",
        },
    })
}

#[test]
fn bindings_name_the_pools_as_they_come_and_go() {
    let lab = Lab::without_readygate();
    let aws = Elb::start();
    let controller = Controller::start(&lab, &aws.url());
    controller.set_aws_key("AKIABASE");
    let (ns, other) = (lab.namespace("bindings"), lab.namespace("namesake"));
    let (node, other_node) = (PaperNode::new(&ns), PaperNode::new(&other));
    ns.apply_example("aws-observe.yaml", &[]);

    // readygate started before the AWS controller was installed.
    node.pod("web", "early", address(1));
    ns.wait_for_words("early", "web", "Misconfigured", "TargetGroupBinding");
    define(&ns, "elbv2.k8s.aws", "TargetGroupBinding");
    let created = ns.apply(&binding("web", "web", &aws.create_group("blue"), "ip"));
    let bindings = ns.watch("targetgroupbindings");
    ns.wait_for_gate("early", "web", "NotRegistered");

    aws.set("theirs", address(9), INITIAL);
    other.apply(&service("web", &[("balancer", &ns.name)]));
    let namesake = other.apply(&binding("web", "web", &aws.create_group("theirs"), "ip"));
    other_node.pod("web", "web", address(9));

    ns.apply(&service("nodes", &[("balancer", &ns.name)]));
    ns.apply(&binding(
        "nodes",
        "nodes",
        &aws.create_group("nodes"),
        "instance",
    ));
    node.pod("nodes", "nodes", address(2));
    ns.wait_for_words("nodes", "nodes", "Misconfigured", "instance targets");

    // A binding that is deleted, and never comes back.
    aws.set("doomed", address(3), INITIAL);
    ns.apply(&service("doomed", &[("balancer", &ns.name)]));
    ns.apply(&binding(
        "doomed",
        "doomed",
        &aws.create_group("doomed"),
        "ip",
    ));
    node.pod("doomed", "doomed", address(3));
    ns.wait_for_words("doomed", "doomed", "Waiting", "InitialHealthChecking");
    ns.delete("targetgroupbindings", "doomed");

    // The AWS controller sleeps until it is nudged.
    let nudges = || {
        let mut changes = bindings.changes();
        changes.retain(|change| {
            let metadata = &change.object["metadata"];
            change.kind == "MODIFIED"
                && metadata["name"] == "web"
                && metadata["annotations"][NUDGE].is_string()
        });
        changes
    };
    let seen = eventually("three nudges", nudges, |seen| seen.len() >= 3);
    // The first one may have reached the watch late.
    assert!(seen[2].at - seen[1].at > seconds(4), "{seen:#?}");
    assert_eq!(seen[2].object["spec"], created["spec"]);

    let theirs = "target-health.elbv2.k8s.aws/web";
    let condition =
        json!({"type": theirs, "status": "False", "reason": "Elb.RegistrationInProgress"});
    api::patch_status(
        &ns.name,
        "pods",
        "early",
        &json!({"conditions": [condition]}),
    );
    let their_condition = ns.pod("early").condition(theirs);
    aws.set("blue", address(1), HEALTHY);
    ns.wait_for_gate("early", "web", "Healthy");
    assert_eq!(ns.pod("early").condition(theirs), their_condition);

    // A binding that is replaced while a pod waits.
    aws.set("blue", address(4), INITIAL);
    node.pod("web", "late", address(4));
    ns.wait_for_words("late", "web", "Waiting", "InitialHealthChecking");
    ns.delete("targetgroupbindings", "web");
    aws.set("green", address(4), HEALTHY);
    ns.apply(&binding("web-2", "web", &aws.create_group("green"), "ip"));
    ns.wait_for_words("late", "web", "Healthy", "targetgroup/green/");

    assert!(ns.wait_for_gate("doomed", "doomed", "Released").open);
    assert_eq!(other.pod("web").gate("web").unwrap().reason, "Waiting");
    assert_eq!(other.get("targetgroupbindings", "web"), Some(namesake));
    assert!(
        aws.calls("AssumeRole").is_empty(),
        "roles come only from the Balancer"
    );
}

#[test]
fn a_binding_of_either_group_is_nudged_until_its_pool_has_the_pod() {
    const AUTO_MODE: &str = "targetgroupbindings.eks.amazonaws.com";
    const CLASSIC: &str = "targetgroupbindings.elbv2.k8s.aws";
    let lab = Lab::without_readygate();
    let aws = Elb::start();
    let controller = Controller::start(&lab, &aws.url());
    controller.set_aws_key("AKIABASE");
    let ns = lab.namespace("nudged");
    let node = PaperNode::new(&ns);
    let balancer = ns.balancer(json!({"aws": {"region": "eu-west-1"}}));
    // Only kubectl is used from here on for bindings: the harness knows one group for each kind.
    define(&ns, "elbv2.k8s.aws", "TargetGroupBinding");
    define_version(&ns, "eks.amazonaws.com", "v1", "TargetGroupBinding");
    let bind = |version: &str, name: &str, service: &str| {
        let mut binding = binding(name, service, &aws.create_group(service), "ip");
        binding["apiVersion"] = json!(version);
        let applied = || ns.kubectl_apply(&binding.to_string());
        eventually("the definition", applied, Output::succeeded);
    };
    let wait_for_nudge = |resource: &str, name: &str| {
        let get = || ns.kubectl(&["get", resource, name, "-ojson"]).json();
        eventually(&format!("a nudge of {resource} {name}"), get, |binding| {
            binding["metadata"]["annotations"][NUDGE].is_string()
        });
    };

    // The pool is named by hand, and not as the binding names it.
    ns.apply(&service(
        "named",
        &[("balancer", &balancer), ("pool", "named")],
    ));
    bind("elbv2.k8s.aws/v1beta1", "twin", "named");
    node.pod("named", "named", address(1));

    // An earlier pod had the address.
    aws.set("reused", address(2), DRAINING);
    ns.apply(&service("reused", &[("balancer", &balancer)]));
    bind("elbv2.k8s.aws/v1beta1", "reused", "reused");
    node.pod("reused", "reused", address(2));

    ns.apply(&service("auto", &[("balancer", &balancer)]));
    bind("eks.amazonaws.com/v1", "twin", "auto");
    node.pod("auto", "auto", address(3));

    for (resource, name) in [(CLASSIC, "twin"), (CLASSIC, "reused"), (AUTO_MODE, "twin")] {
        wait_for_nudge(resource, name);
    }
    let status = readygate(&["status", "-n", &ns.name]).stdout;
    assert!(status.contains("targetgroup/auto/"), "{status}");
    aws.set("auto", address(3), HEALTHY);
    ns.wait_for_words("auto", "auto", "Healthy", "targetgroup/auto/");

    node.pod("auto", "late", address(4));
    ns.wait_for_gate("late", "auto", "NotRegistered");
    ns.kubectl(&["delete", AUTO_MODE, "twin"]).ok();
    ns.wait_for_words("late", "auto", "Misconfigured", "no TargetGroupBinding");
}

#[test]
fn three_hundred_pods_in_fifty_groups_all_open_under_throttling() {
    const GROUPS: u16 = 50;
    let lab = Lab::without_readygate();
    let aws = Elb::start();
    aws.account().limit = Some(10);
    let controller = Controller::start(&lab, &aws.url());
    controller.set_aws_key("AKIABASE");
    let ns = lab.namespace("throttled");
    let node = PaperNode::new(&ns);
    let balancer = ns.balancer(json!({"aws": {"region": "eu-west-1"}}));
    let group = |n| format!("web-{}", n % GROUPS);
    for name in (0..GROUPS).map(group) {
        let arn = aws.create_group(&name);
        ns.apply(&service(&name, &[("balancer", &balancer), ("pool", &arn)]));
    }
    for n in 1..=300 {
        aws.set(&group(n), address(n), INITIAL);
        node.pod(&group(n), &format!("pod-{n}"), address(n));
    }

    // Something else in the account now takes three of the ten calls.
    aws.account().limit = Some(7);
    let start = Instant::now();
    let polls = || {
        let mut calls = aws.calls("DescribeTargetHealth");
        calls.retain(|call| call.at >= start);
        calls
    };
    let turns = || {
        let calls = polls();
        let of = |name| {
            calls
                .iter()
                .filter(|call| call.group == name && !call.throttled)
                .count()
        };
        (0..GROUPS).map(group).map(of).collect::<Vec<_>>()
    };
    let turns = eventually("a turn for every pool", turns, |turns| !turns.contains(&0));
    assert!(turns.iter().all(|count| *count <= 4), "unfair: {turns:?}");

    let healthy = Instant::now();
    for n in 1..=300 {
        aws.set(&group(n), address(n), HEALTHY);
    }
    for n in 1..=300 {
        ns.wait_for_gate(&format!("pod-{n}"), &group(n), "Healthy");
    }
    let calls = polls();
    let throttled = calls.iter().filter(|call| call.throttled).count();
    let took = Duration::from_secs(healthy.elapsed().as_secs());
    println!(
        "{throttled} of {} calls throttled; open after {took:?}",
        calls.len()
    );
    assert!(throttled * 8 < calls.len(), "the rate did not adapt");
}
