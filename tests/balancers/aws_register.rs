//! Register mode on AWS.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;

use crate::support::cloud::elb::{self, DRAINING, Elb, HEALTHY, INITIAL};
use crate::support::cloud::moto::Moto;
use crate::support::cloud::*;
use crate::support::*;

#[test]
fn moto_follows_a_rollout_by_name_and_by_arn_under_a_role() {
    let lab = Lab::without_readygate();
    let moto = Moto::start();
    let controller = Controller::start(&lab, &moto.url());
    controller.set_aws_key("AKIABASE");
    let ns = lab.namespace("moto");
    let name = format!("{}-web", ns.name);
    let by_name = moto.create_group(&name);
    let by_arn = moto.create_group(&format!("{}-inner", ns.name));
    let stranger = address(1);
    moto.register(&by_arn, stranger);
    let wait_for_targets = |arn: &str, pods: &[Pod], others: &[SocketAddr]| {
        let expected: BTreeSet<_> = pods
            .iter()
            .map(Pod::address)
            .chain(others.to_vec())
            .collect();
        eventually(arn, || moto.targets(arn), |targets| *targets == expected);
    };

    ns.apply_example("aws-register.yaml", &[]);
    ns.annotate("services", "web", "drain", Some("1s"));
    let mut inner = service(
        "inner",
        &[("balancer", &ns.name), ("pool", &by_arn), ("drain", "1s")],
    );
    inner["spec"]["selector"] = json!({"app": "web"});
    ns.apply(&inner);
    ns.deploy(&Workload::new("web").replicas(2));
    ns.wait_for_ready("app=web", 2);
    ns.roll("deployments", "web");
    let pods = ns.wait_for_ready("app=web", 2);
    for gate in ["web", "inner"] {
        assert_eq!(pods[0].gate(gate).unwrap().reason, "Healthy");
    }
    wait_for_targets(&by_name, &pods, &[]);
    wait_for_targets(&by_arn, &pods, &[stranger]);

    // Terraform replaces the group: the same name, a new ARN, and no targets.
    moto.delete_group(&by_name);
    let replaced = moto.create_group(&name);
    assert_ne!(replaced, by_name);
    ns.patch("deployments", "web", json!({"spec": {"replicas": 3}}));
    wait_for_targets(&replaced, &ns.wait_for_ready("app=web", 3), &[]);

    ns.delete("services", "inner");
    wait_for_targets(&by_arn, &[], &[stranger]);
}

#[test]
fn writes_are_batched_and_a_refused_target_stops_no_other() {
    let lab = Lab::without_readygate();
    let aws = Elb::start();
    let controller = Controller::start(&lab, &aws.url());
    controller.set_aws_key("AKIABASE");
    let ns = lab.namespace("batch");
    let node = PaperNode::new(&ns);
    let (invalid, peered, reused) = (address(2), address(5), address(6));
    aws.account().outside_vpc.insert(peered);
    aws.set("web", reused, DRAINING);
    aws.object(move |call| {
        let refusal = elb::error(400, "InvalidTarget", "The following targets are not valid");
        call.targets.contains_key(&invalid).then_some(refusal)
    });

    // The Balancer comes last, so that all the pods are there for its first call.
    ns.apply(&service("web", &[("balancer", &ns.name), ("pool", "web")]));
    for n in 1..=8 {
        node.pod("web", &format!("web-{n}"), address(n));
    }
    ns.wait_for_gate("web-8", "web", "Misconfigured");
    ns.balancer(json!({"mode": "Register", "aws": {"region": "eu-west-1"}}));
    ns.wait_for_words("web-2", "web", "NotRegistered", "InvalidTarget");
    assert_eq!(aws.calls("RegisterTargets")[0].targets.len(), 8);
    for n in (1..=8).filter(|n| address(*n) != invalid) {
        assert_eq!(aws.health("web", address(n)), Some(INITIAL), "web-{n}");
        aws.set("web", address(n), HEALTHY);
    }
    ns.wait_for_gate("web-5", "web", "Healthy");

    let before = aws.calls("RegisterTargets").len();
    aws.object(|_| None);
    ns.wait_for_gate("web-2", "web", "Waiting");
    for call in &aws.calls("RegisterTargets")[before..] {
        assert_eq!(call.targets.keys().collect::<Vec<_>>(), [&invalid]);
    }

    ns.delete("services", "web");
    wait_until("every target to drain", || {
        (1..=8).all(|n| aws.health("web", address(n)) == Some(DRAINING))
    });
    assert_eq!(aws.calls("DeregisterTargets").len(), 1);

    let policy = fs::read(lab::repository().join("docs/examples/aws-policy.json")).unwrap();
    let policy: Value = serde_json::from_slice(&policy).unwrap();
    let statements = policy["Statement"].as_array().unwrap().iter();
    let allowed = statements.flat_map(|statement| statement["Action"].as_array().unwrap());
    let allowed: BTreeSet<String> = allowed
        .map(|action| action.as_str().unwrap().into())
        .collect();
    let calls = aws.account().calls.clone();
    let called = calls
        .iter()
        .map(|call| format!("elasticloadbalancing:{}", call.action));
    assert_eq!(
        called.collect::<BTreeSet<_>>(),
        allowed,
        "the documented policy is the least"
    );
}

#[test]
fn no_mistake_empties_a_target_group_and_its_last_target_stays() {
    let lab = Lab::without_readygate();
    let aws = Elb::start();
    let controller = Controller::start(&lab, &aws.url());
    controller.set_aws_key("AKIABASE");
    let ns = lab.namespace("slips");
    let node = PaperNode::new(&ns);
    let spec = json!({"mode": "Register", "aws": {"region": "eu-west-1"}});
    let group = format!("{}-web", ns.name);
    aws.create_group(&group);
    ns.balancer(spec.clone());
    let sound = service(
        "web",
        &[("balancer", &ns.name), ("pool", &group), ("drain", "10m")],
    );
    ns.apply(&sound);
    ns.wait_for_injection(&Workload::new("web"));
    let wait_for_health = |n, health| {
        let what = format!("target {n} to be {health:?}");
        eventually(
            &what,
            || aws.health(&group, address(n)),
            |seen| *seen == Some(health),
        );
    };
    let join = |name: &str, n| {
        node.pod("web", name, address(n));
        wait_for_health(n, INITIAL);
        aws.set(&group, address(n), HEALTHY);
    };
    let first_serves = || aws.health(&group, address(1)) == Some(HEALTHY);
    join("first", 1);
    ns.wait_for_gate("first", "web", "Healthy");
    node.set_condition("first", "Ready", "True");

    use Mistake::{EmptyValue, MistypedBalancer, MistypedKey, UnknownPool};
    for (mistake, n) in [EmptyValue, MistypedBalancer, MistypedKey, UnknownPool]
        .into_iter()
        .zip(2..)
    {
        mistake.make(&ns);
        let name = format!("web-{n}");
        join(&name, n);
        ns.wait_for_gate(&name, "web", "Misconfigured");
        ns.delete("pods", &name);
        wait_for_health(n, DRAINING);
        assert!(first_serves(), "{mistake:?}");
        ns.apply(&sound);
        ns.annotate("services", "web", "balancr", None);
    }
    Mistake::DeletedBalancer.make(&ns);
    stays("the group keeps its target", seconds(2), first_serves);
    ns.balancer(spec);

    node.pod("web", "next", address(9));
    wait_for_health(9, INITIAL);
    ns.delete("pods", "first");
    stays("the last healthy target stays", seconds(3), first_serves);
    aws.set(&group, address(9), HEALTHY);
    wait_for_health(1, DRAINING);
}
