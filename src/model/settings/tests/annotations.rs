use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;

use crate::app::fixtures::*;
use crate::app::model::drain::setting::DrainSetting;
use crate::app::model::labels::Labels;
use crate::app::model::settings::annotations::{Annotations, Choice, Pools, Scope};
use crate::app::model::{duration, names};

fn parse(scope: Scope, key: &str, value: &str) -> Annotations {
    Annotations::parse(scope, [(format!("readygate.io/{key}").as_str(), value)])
}

#[test]
fn durations_are_read_as_people_type_them() {
    let cases = [
        ("15", 15_000),
        (" 15s ", 15_000),
        ("1m30s", 90_000),
        ("1M 30S", 90_000),
        ("1.5", 1500),
        ("100ms", 100),
        ("2 minutes", 120_000),
        ("0", 0),
    ];
    for (text, milliseconds) in cases {
        assert_eq!(
            duration::parse(text),
            Some(Duration::from_millis(milliseconds)),
            "{text}"
        );
    }
    for text in [
        "",
        ".",
        "-5s",
        "5s ago",
        "soon",
        "25h",
        "1e99",
        "99999999999999999999",
    ] {
        assert_eq!(duration::parse(text), None, "{text}");
    }
    assert_eq!(duration::show(Duration::from_secs(90)), "1m30s");
}

#[test]
fn keywords_take_any_case_and_spaces() {
    assert_eq!(
        parse(Scope::Service, "balancer", " Probe ").balancer,
        Some(Choice::Probe)
    );
    assert_eq!(
        parse(Scope::Service, "timeout", "NEVER").timeout,
        Some(None)
    );
    assert_eq!(
        parse(Scope::Service, "drain", "None ").drain,
        Some(DrainSetting::Off)
    );
    assert_eq!(
        parse(Scope::Service, "probe-path", "healthz").probe_path,
        Some(Ok("/healthz".into()))
    );
    let pairs = vec![
        ("http".into(), "a".into()),
        ("http".into(), "B".into()),
        ("443".into(), "c".into()),
    ];
    assert_eq!(
        parse(Scope::Service, "pool", "http=a, HTTP = B,443=c,").pool,
        Some(Ok(Pools::ByPort(pairs)))
    );
}

#[test]
fn a_problem_names_the_key_the_value_and_what_is_accepted() {
    let cases = [
        (Scope::Service, "drain", "soon", "or none"),
        (Scope::Service, "drain", "9s..5s", "5s..10m"),
        (Scope::Service, "drain", "0..0", "auto"),
        (Scope::Service, "drain", "5s..", "auto"),
        (Scope::Service, "drain", "0...10", "auto"),
        (Scope::Service, "timeout", "-1", "or never"),
        (Scope::Service, "pool", "a,b", "PORT=POOL"),
        (
            Scope::Service,
            "probe-path",
            "http://other/",
            "an HTTP path",
        ),
        (Scope::Service, "balancer", "", "probe or none"),
        (Scope::Service, "drian", "5s", "drain"),
        (Scope::Namespace, "pool", "a", "a Namespace takes"),
        (Scope::Namespace, "kueue-groups", "yes", "enabled"),
    ];
    for (scope, key, value, accepted) in cases {
        let problem = parse(scope, key, value).problems.concat();
        assert!(
            problem.starts_with(&format!("readygate.io/{key}={value:?}: "))
                && problem.contains(accepted),
            "{problem}"
        );
    }
}

#[test]
fn the_drain_comes_from_the_service_then_the_namespace_then_the_gate() {
    let drain = |defaults, annotations, spec| {
        let web = with(service("web", annotations), json!({"spec": spec}));
        catalog(&namespace(defaults), None, &[web])
            .wants("shop", &Labels::from_iter([("app", "web")]))
            .drain
    };
    let (gated, tolerant) = (
        &[("balancer", "probe")][..],
        json!({"publishNotReadyAddresses": true}),
    );
    assert_eq!(drain(&[], &[], json!({})), 0);
    assert_eq!(drain(&[], gated, json!({})), 15);
    assert_eq!(drain(&[("drain", "7")], gated, json!({})), 7);
    assert_eq!(drain(&[("drain", "7")], &[("drain", "soon")], json!({})), 7);
    assert_eq!(drain(&[("drain", "7")], &[("drain", "1.2s")], json!({})), 2);
    assert_eq!(
        drain(&[("drain", "7")], &[], json!({"clusterIP": "None"})),
        0
    );
    assert_eq!(drain(&[("drain", "7")], gated, tolerant.clone()), 0);
    assert_eq!(drain(&[], &[("drain", "4")], tolerant), 4);
}

#[test]
fn the_highest_minimum_and_maximum_win_and_a_fixed_drain_is_a_minimum() {
    let hook = |defaults: &[(&str, &str)], services: &[&[(&str, &str)]]| {
        let services = services.iter().enumerate();
        let services = Vec::from_iter(services.map(|(n, own)| service(&format!("s{n}"), own)));
        let catalog = catalog(&namespace(defaults), None, &services);
        let labels = Labels::from_iter([("app", "web")]);
        let wanted = catalog.wants_hook("shop", &labels)?;
        let sleep = catalog.wants("shop", &labels).drain;
        Some(format!(
            "{}, {} ports, or {sleep}s",
            wanted.range,
            wanted.ports.len()
        ))
    };
    let (auto, edge) = (("drain", " Auto"), ("balancer", "edge"));
    let drain = |value| ("drain", value);
    for (found, expected) in [
        (hook(&[], &[&[auto, edge]]), "2s..120s, 1 ports, or 15s"),
        (hook(&[auto], &[&[edge]]), "2s..120s, 1 ports, or 15s"),
        (
            hook(&[], &[&[auto, ("balancer", "probe")]]),
            "15s..120s, 1 ports, or 15s",
        ),
        (hook(&[], &[&[auto], &[]]), "15s..120s, 1 ports, or 15s"),
        (
            hook(&[], &[&[drain("0 .. 9.5S")]]),
            "0s..10s, 1 ports, or 10s",
        ),
        (
            hook(&[], &[&[drain("30..40")], &[drain("1..10m")]]),
            "30s..600s, 2 ports, or 30s",
        ),
        (
            hook(&[], &[&[auto, edge], &[edge]]),
            "15s..120s, 2 ports, or 15s",
        ),
        (
            hook(&[], &[&[auto], &[drain("3m")]]),
            "180s..180s, 2 ports, or 180s",
        ),
    ] {
        assert_eq!(found.as_deref(), Some(expected));
    }
    assert_eq!(hook(&[auto], &[&[drain("5s")], &[drain("none")]]), None);
}

#[test]
fn argos_hash_is_ignored_for_the_drain_alone() {
    let wants = |selector| {
        let web = with(
            service("web", &[("balancer", "probe")]),
            json!({"spec": {"selector": selector}}),
        );
        let wants = catalog(&namespace(&[]), None, &[web]).wants(
            "shop",
            &Labels::from_iter([("app", "web"), (names::ARGO_HASH, "new")]),
        );
        (wants.gates.len(), wants.drain)
    };
    assert_eq!(wants(json!({names::ARGO_HASH: "new"})), (1, 15));
    assert_eq!(wants(json!({names::ARGO_HASH: "old"})), (0, 15));
    assert_eq!(wants(json!({"app": null, names::ARGO_HASH: "old"})), (0, 0));
}

#[test]
fn stored_names_and_fingerprints_never_change() {
    assert_eq!(names::derived("abc"), "abc-ba7816bf8f01cfea");
    assert_eq!(Labels::default().fingerprint(), 0x811c_9dc5);
    assert_eq!(
        Labels::from_iter([("app", "web")]).fingerprint(),
        0x2ada_4696
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_annotation_gives_at_most_one_line_of_complaint(key in "balancer|pool|settle|timeout|drain|probe-path|probe-ports|targets-of|\\PC{0,9}", value in "(?s)[0-9hms.,=: ]{0,24}|.{0,300}") {
        let problems = parse(Scope::Service, &key, &value).problems;
        prop_assert!(problems.len() <= 1 && !problems.concat().contains(char::is_control));
    }

    #[test]
    fn any_text_derives_a_valid_name(text in "(?s).{0,400}|[A-Z_.-]{0,60}") {
        prop_assert!(names::is_object_name(&names::derived(&text)));
    }

    #[test]
    fn the_index_finds_exactly_the_services_that_select(
        selectors in prop::collection::vec(prop::collection::btree_map("[a-c]", "[xy]?", 0..3), 0..8),
        labels in prop::collection::btree_map("[a-c]", "[xy]?", 0..4),
    ) {
        let make = |(number, selector)| with(with(service(&format!("s{number}"), &[]), json!({"spec": {"selector": null}})), json!({"spec": {"selector": selector}}));
        let mut catalog = catalog(&namespace(&[]), None, &selectors.iter().enumerate().map(make).collect::<Vec<_>>());
        catalog.set_service(&key("s0"), None);
        let pod: Labels = labels.iter().map(|(key, value)| (&**key, &**value)).collect();
        let mut found: Vec<_> = catalog.selecting("shop", &pod).map(|service| service.key.name.to_string()).collect();
        found.sort();
        let selecting = selectors.iter().enumerate().skip(1).filter(|(_, selector)| !selector.is_empty() && selector.iter().all(|(key, value)| labels.get(key) == Some(value)));
        prop_assert_eq!(found, selecting.map(|(number, _)| format!("s{number}")).collect::<Vec<_>>());
    }
}
