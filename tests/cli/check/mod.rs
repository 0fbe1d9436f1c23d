//! `readygate check`. Each finding is brought about for real, its advice is followed, and then it is gone.

mod install;
mod pods;
mod services;

use crate::support::commands::{user_of, wait_for_check};
use crate::support::*;

const RESOURCES: &str = "pods,services,namespaces,deployments,statefulsets,daemonsets";

fn require(ns: &Namespace) {
    let label = "readygate.io/inject=required";
    kubectl(&["label", "--overwrite", "namespace", &ns.name, label]).ok();
}

/// A finding that `check` has just made.
#[must_use]
struct Finding {
    scope: Vec<String>,
    id: &'static str,
    words: String,
    advice: String,
}

/// The findings of the check `id` that have these words, unless that check was skipped.
fn matching(output: &Output, id: &str, words: &str) -> Option<Vec<Value>> {
    let report: Value = serde_json::from_str(&output.stdout).ok()?;
    let items = |list: &Value| list.as_array().unwrap().clone();
    let sections = items(&report["sections"]);
    let mut checks = sections.iter().flat_map(|it| items(&it["checks"]));
    let Some(check) = checks.find(|check| check["id"] == id) else {
        return Some(Vec::new());
    };
    let mut findings = items(&check["findings"]);
    findings.retain(|it| it["message"].as_str().unwrap().contains(words));
    (check["result"] != "skipped").then_some(findings)
}

fn check(scope: &[String]) -> Output {
    let scope = Vec::from_iter(scope.iter().map(|word| &**word));
    readygate(&[&["check", "-o", "json"], &scope[..]].concat())
}

#[track_caller]
fn finding(ns: &Namespace, id: &'static str, result: &str, words: &str) -> Finding {
    finding_in(&["-n", &ns.name], id, result, words)
}

#[track_caller]
fn finding_in(scope: &[&str], id: &'static str, result: &str, words: &str) -> Finding {
    let scope = Vec::from_iter(scope.iter().map(|word| word.to_string()));
    let found = |output: &Output| {
        let mut all = matching(output, id, words)?.into_iter();
        all.find(|finding| finding["result"] == result)
    };
    let what = format!("{id}: {result}, {words:?}");
    let output = eventually(&what, || check(&scope), |output| found(output).is_some());
    assert!(result != "failed" || output.code == Some(1), "{output:?}");
    Finding {
        advice: found(&output).unwrap()["advice"].as_str().unwrap().into(),
        words: words.into(),
        scope,
        id,
    }
}

impl Finding {
    /// The advice must have these words. `mend` does what they say.
    #[track_caller]
    fn follow<T>(self, words: &str, mend: impl FnOnce() -> T) -> T {
        assert!(self.advice.contains(words), "{}", self.advice);
        let done = mend();
        let is_gone = |output: &Output| {
            matching(output, self.id, &self.words).is_some_and(|it| it.is_empty())
        };
        let what = format!("{:?} to go", self.words);
        eventually(&what, || check(&self.scope), is_gone);
        done
    }

    /// Runs the command that the advice begins with, as it is printed.
    #[track_caller]
    fn obey(self) {
        let command = self.advice.split(';').next().unwrap().to_owned();
        self.follow("", || match &Vec::from_iter(command.split(' '))[..] {
            ["kubectl", arguments @ ..] => kubectl(arguments).ok(),
            ["readygate", arguments @ ..] => readygate(arguments).ok(),
            _ => panic!("no command: {command}"),
        });
    }
}

fn early_endpoints() -> Value {
    let mut early = service("early", &[("targets-of", "web")]);
    early["spec"]["selector"] = Value::Null;
    early
}

/// Applies a Deployment whose old pods go first, so that the new ones need not run.
fn redeploy(ns: &Namespace, workload: &Workload) {
    let mut deployment = workload.deployment();
    deployment["spec"]["strategy"] = json!({"type": "Recreate"});
    ns.apply(&deployment);
    let selector = format!("workload={}", workload.name);
    wait_until("its pod", || !ns.pods(&selector).is_empty());
}

#[test]
fn a_sound_install_passes_also_with_one_namespaces_rights() {
    let lab = Lab::shared();
    let ns = lab.namespace("sound");
    require(&ns);
    let backup = format!("  server fallback {} backup", unique_address());
    let haproxy = Haproxy::start_with(&[&ns.pool("web")], &backup);
    let balancer = ns.balancer(haproxy.spec("Register"));
    ns.apply(&service(
        "web",
        &[("balancer", &balancer), ("drain", "auto")],
    ));
    ns.deploy(&Workload::new("web"));
    ns.wait_for_ready("app=web", 1);

    let config = user_of(&ns, "get,list,create,patch", RESOURCES);
    let as_user = ["--kubeconfig", &config, "--context", "user"];
    for arguments in [&["-n", &ns.name][..], &as_user] {
        wait_for_check(arguments, "pools", "passed", "");
        let text = readygate(&[&["check"], arguments].concat()).ok().stdout;
        let last = "15 passed, 0 failed, 0 warnings, 0 skipped\n";
        assert!(text.ends_with(last), "{text}");
    }

    let viewer = json!({"rules": [{
        "apiGroups": [""], "resources": ["pods", "services", "namespaces"], "verbs": ["get", "list"],
    }]});
    ns.patch("roles", "user", viewer);
    for id in [
        "webhook",
        "leader",
        "settings",
        "reachable",
        "pools",
        "hook",
        "policy",
    ] {
        wait_for_check(&as_user, id, "skipped", "you may not").ok();
    }
}
