//! Each failure of AWS names its cause on the pod and on the Balancer, and ends without a restart.

use crate::support::cloud::elb::{self, Elb, HEALTHY, INITIAL, ROLE_KEY};
use crate::support::cloud::*;
use crate::support::*;

#[test]
fn each_cause_is_named_and_recovery_needs_no_restart() {
    let lab = Lab::without_readygate();
    let (aws, default_endpoint) = (Elb::start(), Elb::start());
    let controller = Controller::start(&lab, &default_endpoint.url());
    let ns = lab.namespace("aws-faults");
    let node = PaperNode::new(&ns);
    let role = "arn:aws:iam::111122223333:role/targets";
    let direct = json!({"region": "eu-west-1", "endpoint": aws.url()});
    let mut assumed = direct.clone();
    (assumed["roleArn"], assumed["externalId"]) = (json!(role), json!("cluster-7"));
    let cases = [("web", direct.clone()), ("role", assumed), ("slow", direct)];
    for ((name, spec), n) in cases.into_iter().zip(1..) {
        ns.named_balancer(name, json!({"aws": spec}));
        ns.apply(&service(name, &[("balancer", name), ("pool", name)]));
        node.pod(name, name, address(n));
    }
    let says = |name, reason, words| {
        let gate = ns.wait_for_words(name, name, reason, words);
        assert!(
            !gate.open && !gate.message.contains("request-7"),
            "{gate:?}"
        );
        wait_for_reachable(name, "False", &[words]);
    };

    says(
        "web",
        "BalancerUnreachable",
        "no AWS credentials were found",
    );
    says(
        "role",
        "BalancerUnreachable",
        "no AWS credentials were found",
    );

    let refuse = |call: &elb::Call| match (&*call.key, &*call.action) {
        ("AKIAOLD", _) => Some(elb::error(
            403,
            "ExpiredToken",
            "The security token is expired",
        )),
        (_, "AssumeRole") => Some(elb::error(
            403,
            "AccessDenied",
            "not authorized: sts:AssumeRole",
        )),
        _ if call.group == "slow" => Some(Reply::Trickle),
        _ => Some(elb::error(403, "AccessDenied", "User is not authorized")),
    };
    aws.object(refuse);
    default_endpoint.object(refuse);
    controller.set_aws_key("AKIAOLD");
    says(
        "web",
        "BalancerUnreachable",
        "the AWS credentials have expired",
    );
    says(
        "role",
        "BalancerUnreachable",
        "the AWS credentials have expired",
    );

    controller.set_aws_key("AKIANEW");
    says(
        "web",
        "BalancerUnreachable",
        "AWS denied DescribeTargetGroups",
    );
    says(
        "role",
        "BalancerUnreachable",
        "AccessDenied: not authorized: sts:AssumeRole",
    );

    aws.object(|call| (call.group == "slow").then_some(Reply::Trickle));
    default_endpoint.object(|_| None);
    let unknown = "target group web does not exist";
    ns.wait_for_words("web", "web", "Misconfigured", unknown);
    wait_for_reachable("web", "True", &[unknown]);
    says(
        "slow",
        "BalancerUnreachable",
        "no answer to DescribeTargetGroups",
    );

    aws.set("web", address(1), INITIAL);
    aws.set("role", address(2), HEALTHY);
    ns.wait_for_gate("web", "web", "Waiting");
    aws.set("web", address(1), HEALTHY);
    for name in ["web", "role"] {
        ns.wait_for_gate(name, name, "Healthy");
        wait_for_reachable(name, "True", &[]);
    }

    let asked = default_endpoint.calls("AssumeRole").pop().unwrap().form;
    assert_eq!(
        [&asked["RoleArn"], &asked["ExternalId"]],
        [role, "cluster-7"]
    );
    for call in aws.calls("DescribeTargetHealth") {
        assert_eq!(call.key == ROLE_KEY, call.group == "role", "{call:?}");
    }
}
