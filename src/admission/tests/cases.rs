use serde_json::{Value, json};

use super::{Route, admit, request, review};
use crate::app::admission::{BadReview, admit_unread};
use crate::app::fixtures::*;
use crate::app::model::names::{DRAIN_ADDED, MIRROR_POD, TOLERATE_UNREADY};
use crate::app::model::settings::catalog::Catalog;

fn shop() -> Catalog {
    catalog(
        &namespace(&[]),
        None,
        &[service("web", &[("balancer", "probe")])],
    )
}

fn new_pod(metadata: Value) -> Value {
    json!({"metadata": with(json!({"labels": {"app": "web"}}), metadata), "spec": {"containers": [{"name": "app"}]}})
}

#[test]
fn exempt_pods_updates_and_other_namespaces_are_left_alone() {
    let pod = new_pod(json!({}));
    assert!(admit("Pod", &pod, None, &shop()).patched);
    assert!(!admit("Pod", &pod, Some(&pod), &shop()).patched);
    for metadata in [
        json!({"labels": {"readygate.io/inject": "Disabled"}}),
        json!({"annotations": {MIRROR_POD: "hash"}}),
    ] {
        assert!(!admit("Pod", &new_pod(metadata), None, &shop()).patched);
    }
    let unlabelled = catalog(
        &json!({"metadata": {"name": "shop"}}),
        None,
        &[service("web", &[("balancer", "probe")])],
    );
    assert!(!admit("Pod", &pod, None, &unlabelled).patched);
}

#[test]
fn only_a_hook_of_the_users_own_gets_a_warning() {
    let drained = admit("Pod", &new_pod(json!({})), None, &shop()).object;
    assert_eq!(admit("Pod", &drained, None, &shop()).warnings, "");
    let own = with(drained, json!({"metadata": {"annotations": null}}));
    assert!(
        admit("Pod", &own, None, &shop())
            .warnings
            .contains("container \"app\" keeps its own preStop hook")
    );
}

#[test]
fn annotations_at_their_limit_get_no_mark() {
    let admitted = admit(
        "Pod",
        &new_pod(json!({"annotations": {"a": "x".repeat(256 * 1024 - 1)}})),
        None,
        &shop(),
    )
    .object;
    assert!(admitted["metadata"]["annotations"][DRAIN_ADDED].is_null());
    assert_eq!(admitted["spec"]["terminationGracePeriodSeconds"], 45);
}

#[test]
fn a_services_setting_on_a_pod_gets_a_warning() {
    let warnings = admit(
        "Pod",
        &new_pod(json!({"annotations": {"readygate.io/drain": "5\ns"}})),
        None,
        &shop(),
    )
    .warnings;
    assert!(
        warnings.starts_with("readygate.io/drain=\"5 s\"") && warnings.contains("on its Service"),
        "{warnings}"
    );
}

#[test]
fn an_answer_stays_small_whatever_the_pod_holds() {
    let keys = Value::from_iter((0..5000).map(|number| (format!("readygate.io/k{number}"), "")));
    let admitted = admit("Pod", &new_pod(json!({"annotations": keys})), None, &shop());
    assert_eq!(admitted.warnings.matches("unknown annotation").count(), 10);
    assert!(admitted.warnings.ends_with("more problems than these"));

    let crowded = with(
        new_pod(json!({})),
        json!({"spec": {"containers": vec![json!({}); 1001]}}),
    );
    let admitted = admit("Pod", &crowded, None, &shop());
    assert_eq!(
        admitted.object["spec"]["containers"],
        crowded["spec"]["containers"]
    );
    assert!(admitted.patched && admitted.warnings.contains("1000 containers"));
}

#[test]
fn a_review_that_cannot_be_read_is_allowed_if_its_opening_has_a_uid() {
    let opening = br#"{"kind":{"uid":"no"},"request":{"kind":["uid"],"uid":"u1","object":{"uid":"#;
    let answer = admit_unread(opening, "too large").unwrap();
    let warning = "this pod gets no gate and no drain from readygate: too large";
    assert_eq!(
        serde_json::from_slice::<Value>(&answer.body).unwrap()["response"],
        json!({"uid": "u1", "allowed": true, "warnings": [warning]})
    );
    for opening in [
        "",
        "\"u\"",
        r#"{"request":"u"}"#,
        r#"{"request":{"uid":{"a":"u"}}}"#,
        r#"{"request":{"uid":"u"#,
    ] {
        assert!(admit_unread(opening.as_bytes(), "").is_none(), "{opening}");
    }
}

#[test]
fn depth_is_limited_even_in_fields_that_are_skipped_but_brackets_in_strings_are_text() {
    let answer = |future: String| {
        let body = String::from_utf8(request("Pod", &new_pod(json!({"future": 0})), None)).unwrap();
        review(
            Route::Pods,
            body.replace("\"future\":0", &format!("\"future\":{future}"))
                .as_bytes(),
            &shop(),
        )
    };
    assert!(matches!(
        answer("[".repeat(200) + &"]".repeat(200)),
        Err(BadReview::TooDeep)
    ));
    assert!(
        answer(format!("\"\\\"{}\"", "[{".repeat(200)))
            .unwrap()
            .patched
    );
}

#[test]
fn the_old_annotation_sets_the_field_and_clears_it_only_by_turning_false() {
    let web = |annotation: Option<&str>, field: bool| {
        with(
            service("web", &[]),
            json!({"metadata": {"annotations": {TOLERATE_UNREADY: annotation}}, "spec": {"publishNotReadyAddresses": field}}),
        )
    };
    let field = |new: Value, old: Option<Value>| {
        admit("Service", &new, old.as_ref(), &shop()).object["spec"]["publishNotReadyAddresses"]
            == true
    };
    assert!(field(web(Some("True"), false), None));
    assert!(!field(
        web(Some("false"), true),
        Some(web(Some("true"), true))
    ));
    assert!(field(web(None, true), Some(web(Some("true"), true))));
    assert!(field(
        web(Some("false"), true),
        Some(web(Some("false"), false))
    ));
    assert!(field(web(Some("false"), true), None));
}

#[test]
fn a_namespaces_defaults_get_warnings_too() {
    let admitted = admit(
        "Namespace",
        &namespace(&[("drain", "soon"), ("balancer", "edge")]),
        None,
        &shop(),
    );
    assert!(
        !admitted.patched
            && admitted.warnings.contains("drain=\"soon\"")
            && admitted.warnings.contains("no such Balancer")
    );
}

#[test]
fn a_pod_stays_valid_when_a_later_webhook_cuts_its_grace_period() {
    let drained = admit("Pod", &new_pod(json!({})), None, &shop()).object;
    let after_cut = |grace| {
        let cut = with(
            drained.clone(),
            json!({"spec": {"terminationGracePeriodSeconds": grace}}),
        );
        let pod = admit("Pod", &cut, None, &shop()).object;
        assert!(!admit("Pod", &pod, None, &shop()).patched);
        let sleep = &pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"];
        (
            pod["spec"]["terminationGracePeriodSeconds"].as_i64(),
            sleep.as_i64(),
        )
    };
    assert_eq!(after_cut(10), (Some(25), Some(15)));
    assert_eq!(after_cut(0), (Some(0), None));
}
