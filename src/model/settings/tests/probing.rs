use serde_json::json;

use crate::app::fixtures::*;
use crate::app::model::names::PROBE_PORTS;
use crate::app::model::settings::annotations::{Annotations, Scope};
use crate::app::model::settings::plan::{Judge, Plan};

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// The plan, and its problems, of a Service in a Namespace that has it probed at `/default`.
fn planned(annotations: Pairs) -> (Plan, String) {
    let ports = json!({"spec": {"ports": [
        {"name": "http", "port": 80}, {"name": "admin", "port": 9090},
        {"name": "dns", "port": 53, "protocol": "UDP"},
    ]}});
    let defaults = namespace(&[("balancer", "probe"), ("probe-path", "/default")]);
    let catalog = catalog(&defaults, None, &[with(service("web", annotations), ports)]);
    let plan = Plan::new(&catalog, catalog.service(&key("web")).unwrap());
    let problems = plan.problems(&catalog).concat();
    (plan, problems)
}

#[test]
fn the_probe_tries_the_named_ports_at_its_own_path_or_the_namespaces() {
    let cases: [(Pairs, &str, &[u16]); 4] = [
        (&[], "/default", &[80, 9090]),
        (&[("probe-ports", " HTTP, ")], "/default", &[80]),
        (&[("probe-ports", "9090,80,http")], "/default", &[80, 9090]),
        (
            &[("probe-ports", "9090"), ("probe-path", "own")],
            "/own",
            &[9090],
        ),
    ];
    for (annotations, path, ports) in cases {
        let (plan, problems) = planned(annotations);
        let path = Some(path.into());
        assert_eq!((plan.judge, &*problems), (Judge::Probe { path }, ""));
        let probed = plan.service.probed_ports().map(|port| port.number);
        assert_eq!(Vec::from_iter(probed), ports);
    }
}

#[test]
fn the_two_settings_may_come_in_either_order() {
    for (path, ports) in [("/a", "80"), ("/a#", "80"), ("/a", "#")] {
        let mut pairs = [("readygate.io/probe-path", path), (PROBE_PORTS, ports)];
        let one = Annotations::parse(Scope::Service, pairs);
        pairs.reverse();
        assert_eq!(Annotations::parse(Scope::Service, pairs), one);
    }
}

#[test]
fn a_port_that_cannot_be_probed_holds_the_gate() {
    for ports in ["", "http,81", "dns", "http admin"] {
        let (plan, problems) = planned(&[("probe-ports", ports)]);
        assert_eq!(plan.fault().unwrap().message, problems);
        assert!(problems.starts_with(PROBE_PORTS), "{problems}");
    }
}

#[test]
fn a_setting_that_does_nothing_gets_a_warning() {
    let cases: [Pairs; 3] = [
        &[("pool", "a")],
        &[("pool", "a"), ("balancer", "none")],
        &[("probe-ports", "80"), ("balancer", "none")],
    ];
    for annotations in cases {
        let (plan, problems) = planned(annotations);
        let expected = format!("readygate.io/{} does nothing", annotations[0].0);
        assert!(
            plan.fault().is_none() && problems.starts_with(&expected),
            "{problems}"
        );
    }
}
