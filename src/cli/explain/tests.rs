//! Manifests in, report out.

use serde_json::{Value, json};

use super::manifest::Manifests;
use super::report::Report;

const SERVICE: &str = "\
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    readygate.io/balancer: probe
spec:
  selector: {app: web}
  ports:
    - port: 80
";
const TEMPLATE: &str = "{metadata: {labels: {app: web}}, spec: {containers: [{name: app}]}}";

fn workload(version: &str, kind: &str, spec: &str) -> String {
    let spec = spec.replace("TEMPLATE", TEMPLATE);
    format!("---\napiVersion: {version}\nkind: {kind}\nmetadata: {{name: web}}\nspec: {spec}\n")
}

fn app() -> String {
    SERVICE.to_owned() + &workload("apps/v1", "Deployment", "{template: TEMPLATE}")
}

fn explain(bytes: impl AsRef<[u8]>) -> anyhow::Result<Report> {
    let mut manifests = Manifests::default();
    manifests.read("app.yaml", bytes.as_ref(), "shop")?;
    Report::of(&manifests, &Default::default())
}

/// For each workload: its part, its gates and its drain.
fn outcome(bytes: impl AsRef<[u8]>) -> Value {
    let workloads = explain(bytes).unwrap().workloads.into_iter();
    let row = |pod: super::report::Workload| {
        json!([pod.part, pod.gates, pod.drain.map(|drain| drain.seconds)])
    };
    workloads.map(row).collect()
}

fn protected() -> Value {
    json!([[null, ["service.readygate.io/web"], 15]])
}

#[test]
fn auto_is_explained_as_its_range_on_a_service_and_as_a_namespaces_default() {
    let own = app().replace("probe", "probe\n    readygate.io/drain: auto");
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: shop, \
        labels: {readygate.io/inject: enabled}, annotations: {readygate.io/drain: auto}}}";
    for files in [own, format!("{}---\n{namespace}", app())] {
        let text = super::text::render(&explain(files).unwrap());
        for words in [
            "15s..120s, until the pod is let go and quiet, in app; the grace period becomes 150s",
            "balancer probe, drain 15s..120s",
            "--hook-image",
        ] {
            assert!(text.contains(words), "{text}");
        }
    }
}

#[test]
fn every_kind_of_workload_is_explained() {
    for (version, kind, spec) in [
        ("apps/v1", "Deployment", "{template: TEMPLATE}"),
        ("apps/v1", "StatefulSet", "{template: TEMPLATE}"),
        ("apps/v1", "DaemonSet", "{template: TEMPLATE}"),
        ("apps/v1", "ReplicaSet", "{template: TEMPLATE}"),
        ("v1", "ReplicationController", "{template: TEMPLATE}"),
        ("batch/v1", "Job", "{template: TEMPLATE}"),
        (
            "batch/v1",
            "CronJob",
            "{jobTemplate: {spec: {template: TEMPLATE}}}",
        ),
        ("argoproj.io/v1alpha1", "Rollout", "{template: TEMPLATE}"),
    ] {
        let files = SERVICE.to_owned() + &workload(version, kind, spec);
        assert_eq!(outcome(files), protected(), "{kind}");
    }
    let pod = "---\n{apiVersion: v1, kind: Pod, metadata: {generateName: a-, labels: {app: web}}, spec: {containers: [{}]}}";
    assert_eq!(outcome(SERVICE.to_owned() + pod), protected());
}

#[test]
fn a_service_may_select_by_the_labels_that_a_controller_adds() {
    let selecting = |selector: &str| SERVICE.replace("app: web", selector);
    let gate = "service.readygate.io/web";

    let set = workload("apps/v1", "StatefulSet", "{template: TEMPLATE}");
    assert_eq!(
        outcome(selecting("statefulset.kubernetes.io/pod-name: web-1") + &set),
        json!([["pod web-1", [gate], 15], ["any other pod", [], null]])
    );
    let job = workload("batch/v1", "Job", "{template: TEMPLATE}");
    assert_eq!(outcome(selecting("job-name: web") + &job), protected());

    let grouped = "annotations: {readygate.io/group-size: '2', readygate.io/group-by: leaderworkerset.sigs.k8s.io/group-key}, labels:";
    let spec = "{leaderWorkerTemplate: {size: 2, workerTemplate: TEMPLATE}}";
    let set = workload("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec);
    let leaders = selecting("leaderworkerset.sigs.k8s.io/worker-index: '0'");
    assert_eq!(
        outcome(leaders + &set.replace("labels:", grouped)),
        json!([
            ["leader", [gate, "readygate.io/group"], 15],
            ["workers", ["readygate.io/group"], null]
        ])
    );
}

#[test]
fn a_pod_that_gets_nothing_is_told_why() {
    let namespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop}}";
    for (files, why) in [
        (app() + namespace, "lacks the label"),
        (
            app().replace("labels: {", "labels: {readygate.io/inject: disabled, "),
            "inject=disabled",
        ),
        (
            app().replace("selector: {app: web", "selector: {app: db"),
            "no Service",
        ),
        (app().replace("probe", "none"), "balancer none"),
        (
            app().replace("apiVersion: v1", "apiVersion: serving.knative.dev/v1"),
            "no Service",
        ),
        (
            app().replace("{name: web}", "{name: web, namespace: kube-system}"),
            "never matches",
        ),
    ] {
        assert_eq!(outcome(&files), json!([[null, [], null]]), "{files}");
        let said = &explain(&files).unwrap().workloads[0].why[0];
        assert!(said.contains(why), "{said}");
    }
}

#[test]
fn what_the_files_lack_is_assumed_and_what_they_hold_is_checked() {
    let files = app().replace("probe", "edge");
    let report = explain(&files).unwrap();
    let assumed = Vec::from_iter(&report.assumptions);
    assert!(assumed[0].starts_with("Balancer edge") && assumed[1].starts_with("Namespace shop"));
    assert_eq!((assumed.len(), report.warning_count()), (2, 0));

    let rest = "---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {readygate.io/inject: enabled}, annotations: {readygate.io/drain: 4s}}}
---
{apiVersion: readygate.io/v1alpha1, kind: Balancer, metadata: {name: edge}, spec: {haproxy: {addresses: ['lb:1']}}}";
    let report = explain(files + rest).unwrap();
    assert!(report.assumptions.is_empty());
    assert!(report.services[0].warnings[0].contains("not allowed"));
    let drain = report.workloads[0].drain.as_ref().unwrap();
    assert_eq!((drain.seconds, drain.grace_period_seconds), (4, 34));
}

#[test]
fn a_required_namespace_gives_what_an_enabled_one_does_and_one_more_reason() {
    let [enabled, required] = ["enabled", "required"].map(|value| {
        let metadata = json!({"name": "shop", "labels": {"readygate.io/inject": value}});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let mut report = explain(format!("{}---\n{namespace}", app())).unwrap();
        assert_eq!(report.warning_count(), 0);
        report.workloads.remove(0)
    });
    assert_eq!((&required.patch, required.gates.len()), (&enabled.patch, 1));
    let (last, others) = required.why.split_last().unwrap();
    assert!(
        last.contains("inject=required") && others == enabled.why,
        "{last}"
    );
}

#[test]
fn kinds_that_are_passed_over_are_named() {
    let report = explain(app().replace("kind: Service", "kind: Servcie")).unwrap();
    let last = report.assumptions.last().unwrap();
    assert!(last.ends_with("are left out: Servcie."), "{last}");
}

#[test]
fn a_workload_that_comes_before_its_service_is_warned_of() {
    let warnings = |first: &str, service: &str| {
        let mut report = explain(format!("{first}---\n{service}")).unwrap();
        report.workloads.remove(0).warnings
    };
    let deployment = workload("apps/v1", "Deployment", "{template: TEMPLATE}");
    let late = warnings(&deployment, SERVICE);
    assert!(
        late.len() == 1 && late[0].contains("before Service web (app.yaml:7)"),
        "{late:?}"
    );

    let later = workload(
        "batch/v1",
        "CronJob",
        "{jobTemplate: {spec: {template: TEMPLATE}}}",
    );
    let exempt = deployment.replace("labels: {", "labels: {readygate.io/inject: disabled, ");
    for (first, service) in [
        (&app(), SERVICE),
        (&later, SERVICE),
        (&exempt, SERVICE),
        (&deployment, &SERVICE.replace("probe", "none")),
        (&deployment, &SERVICE.replace("app: web", "app: db")),
    ] {
        assert_eq!(warnings(first, service), [""; 0], "{first}{service}");
    }
}

#[test]
fn files_are_read_as_people_save_them() {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&app()).unwrap();
    let (service, deployment) = (&objects[0], &objects[1]);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let untyped = json!({"metadata": service["metadata"], "spec": service["spec"]});
    let typed = json!({"apiVersion": "v1", "kind": "ServiceList", "items": [untyped]});
    let utf16 = |mark: &str, bytes: fn(u16) -> [u8; 2]| {
        (mark.to_owned() + &app())
            .encode_utf16()
            .flat_map(bytes)
            .collect::<Vec<_>>()
    };
    let anchored = app().replace(
        "selector: {app: web}",
        "x: &app {app: web}\n  selector: {<<: *app}",
    );
    let forms: [(&str, Vec<u8>); 14] = [
        (
            "CRLF and a BOM",
            format!("\u{feff}{}", app().replace('\n', "\r\n")).into(),
        ),
        ("joined files", app().replace("---", "\u{feff}---").into()),
        ("UTF-16LE", utf16("\u{feff}", u16::to_le_bytes)),
        ("UTF-16BE", utf16("\u{feff}", u16::to_be_bytes)),
        ("UTF-16 with no mark", utf16("", u16::to_le_bytes)),
        ("a List", format!("{list:#}").replace("  ", "\t").into()),
        ("an array", json!(objects).to_string().into()),
        (
            "jq",
            format!("{service:#}\n{deployment}\n{{\"a\": \"\\ud83d\\ude00\"}}").into(),
        ),
        (
            "JSON documents",
            format!("{service}\n---\n{deployment}").into(),
        ),
        ("a typed list", format!("{typed}{deployment}").into()),
        (
            "helm template",
            format!("Pulled: a\n---\n# Source: a\n---\n{}---\n", app()).into(),
        ),
        (
            "helm --dry-run",
            format!(
                "NAME: a\nHOOKS:\nMANIFEST:\n---\n{}\nNOTES:\nrun: a: b\n",
                app()
            )
            .into(),
        ),
        ("anchors", anchored.into()),
        (
            "a repeated key",
            app().replace("selector: {", "selector: {app: db, ").into(),
        ),
    ];
    for (form, bytes) in forms {
        println!("{form}");
        assert_eq!(outcome(bytes), protected(), "{form}");
    }
}

#[test]
fn an_unquoted_value_is_read_as_written_with_a_warning() {
    let files = app()
        .replace("probe\n", "probe # é\n    readygate.io/drain: 20\n")
        .replace("selector: {", "selector: {v: &v 1.10, w: *v, live: yes, ")
        .replace("labels: {", "labels: {v: '1.10', w: '1.10', live: 'yes', ");
    assert_eq!(
        outcome(&files),
        json!([[null, ["service.readygate.io/web"], 20]])
    );
    let warnings = &explain(&files).unwrap().services[0].warnings;
    assert!(
        warnings[0].starts_with("app.yaml:7: metadata.annotations.readygate.io/drain"),
        "{warnings:?}"
    );
    assert_eq!(warnings.len(), 4);
}

#[test]
fn an_error_names_the_file_the_line_and_the_cause() {
    let latin1 = [SERVICE.as_bytes(), b"# caf\xe9\n"].concat();
    let bad_json = "{\"apiVersion\": \"v1\", \"kind\": \"Service\",\n\"metadata\": {\"name\": \"a\"},\n\"spec\": {\"ports\": 80}}";
    let cases: [(Vec<u8>, &str, &str); 16] = [
        (
            app()
                .replace("kind: Deployment", "kind: Statefulset")
                .into(),
            "12",
            "no kind \"Statefulset\"",
        ),
        (
            app().replace("kind: Service", "kind: SERVICE").into(),
            "1",
            "no kind \"SERVICE\"",
        ),
        (
            app().replace("port: 80", "port: '80'").into(),
            "10",
            "without quotes",
        ),
        (
            app()
                .replace("apiVersion: v1", "apiVersion:\u{a0}v1")
                .into(),
            "2",
            "no-break space",
        ),
        (b"// a\n{}".into(), "1", "comments"),
        (
            app().replace("port: 80", "port: http").into(),
            "10",
            "Service web: spec.ports[0].port",
        ),
        (
            app().replace("port: 80", "port: 70000").into(),
            "10",
            "spec.ports[0].port",
        ),
        (
            app()
                .replace("{app: web}\n", "\n    matchLabels: {app: web}\n")
                .into(),
            "9",
            "matchLabels",
        ),
        (
            app().replace("  name: web", "  name: {{ .Name }}").into(),
            "4",
            "render it first",
        ),
        (
            app().replace("  ports", "\tports").into(),
            "9",
            "not valid YAML",
        ),
        (
            app().replace("kind: Deployment\n", "").into(),
            "12",
            "no kind",
        ),
        (
            app().replace("template:", "templates:").into(),
            "12",
            "spec.template is missing",
        ),
        (
            app().replace("containers", "container").into(),
            "15",
            "no containers",
        ),
        (latin1, "11", "UTF-8"),
        (bad_json.into(), "3", "spec.ports"),
        (
            b"{\n\"kind\": \"Pod\"\n\"spec\": {}}".into(),
            "3",
            "not valid JSON",
        ),
    ];
    for (bytes, line, cause) in cases {
        let error = explain(bytes).unwrap_err().to_string();
        let place = format!("app.yaml:{line}: ");
        assert!(
            error.starts_with(&place) && error.contains(cause),
            "{cause}: {error}"
        );
    }
}

#[test]
fn aliases_that_multiply_are_refused() {
    let mut text = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for n in 1..12 {
        text += &format!(
            "a{n}: &a{n} [{}]\n",
            vec![format!("*a{}", n - 1); 8].join(", ")
        );
    }
    assert!(
        explain(text)
            .unwrap_err()
            .to_string()
            .contains("not valid YAML")
    );
}
