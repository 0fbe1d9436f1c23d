//! A stored pod, held against what its Services ask for now.

use std::net::SocketAddr;

use serde::Deserialize;

use super::changes::Changes;
use super::drain::grace;
use super::drain::hook::{self, Fitness};
use super::pod::{self, Container, NewPod, Spec};
use crate::app::model::drain::hook::Range;
use crate::app::model::names::{self, HOOK};
use crate::app::model::pod::Pod;
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::wants::Wanted;
use crate::app::wire::json::{Object, or_default};

/// What a pod lacks. It is empty for one that the webhook would pass over.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Audit {
    /// The condition types that it would get if it were created now.
    pub missed_gates: Vec<String>,
    /// The worst of its containers.
    pub drain: Option<Shortfall>,
    /// The most seconds of drain that its Services ask for.
    pub asked_drain: u64,
    /// That drain is the hook.
    pub asks_for_hook: bool,
    /// A new pod from the same template would lack less.
    pub replacing_helps: bool,
}

/// How a container's hook falls short of the drain that is asked for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Shortfall {
    pub flaw: Flaw,
    pub message: String,
}

/// From the least to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flaw {
    /// The container has a hook of its own, whose length cannot be known.
    OwnHook,
    /// The same, and `readygate-hook` is asked for but cannot run that hook.
    Unwrappable,
    /// The pod's own spec leaves too little time.
    OwnLimit,
    /// It got the drain that was asked for when it was created.
    Outdated,
    NoHook,
}

impl Audit {
    /// `pod` was read from `json`.
    pub fn of(pod: &Pod, json: &str, catalog: &Catalog) -> serde_json::Result<Self> {
        let namespace = &pod.key.namespace;
        if !catalog.is_enabled(namespace) || pod.exempt || pod.is_leaving() {
            return Ok(Self::default());
        }
        let wants = catalog.wants(namespace, &pod.labels);
        let missed = wants.gates.iter().filter(|name| {
            let service = catalog.service(&pod.key.sibling((*name).clone()));
            service.is_some_and(|service| service.gate_was_missed_by(pod))
        });
        let mut missed_gates: Vec<_> = missed.map(|name| names::service_gate(name)).collect();
        let wants_group = pod.group.as_ref().is_some_and(|group| {
            group.size.is_some() && group.counts(catalog.kueue_groups(namespace))
        });
        if wants_group && pod.group_gate().is_none() {
            missed_gates.push(names::GROUP.into());
        }
        let wanted = catalog.wants_hook(namespace, &pod.labels);
        let given = wanted.as_ref().filter(|_| can_give_hook(catalog));
        let drain = match wants.drain {
            0 => None,
            asked => shortfall(json, asked, given, namespace, catalog)?,
        };
        Ok(Self {
            replacing_helps: !missed_gates.is_empty()
                || drain
                    .as_ref()
                    .is_some_and(Shortfall::is_mended_by_replacing),
            missed_gates,
            drain,
            asks_for_hook: wanted.is_some(),
            asked_drain: wanted.map_or(wants.drain, |wanted| wanted.range.max),
        })
    }
}

impl Shortfall {
    pub fn is_mended_by_replacing(&self) -> bool {
        self.flaw >= Flaw::Outdated
    }
}

/// Without that, a pod that asks for the hook gets the fixed drain.
pub(crate) fn can_give_hook(catalog: &Catalog) -> bool {
    catalog.hook_image().is_some() && catalog.hook_address().is_some()
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Sidecars<'a> {
    #[serde(deserialize_with = "or_default")]
    init_containers: Vec<Container<'a>>,
}

/// Where a container's hook asks, if it is readygate's.
fn asks(container: &Container<'_>) -> Option<SocketAddr> {
    let mut words = container.hook()?.command()?.iter();
    words.find_map(|word| word.strip_prefix("--ask=")?.parse().ok())
}

/// `asked` is the fixed drain, which also stands in where a container cannot take the `wanted` hook.
fn shortfall(
    json: &str,
    asked: u64,
    wanted: Option<&Wanted<'_>>,
    namespace: &str,
    catalog: &Catalog,
) -> serde_json::Result<Option<Shortfall>> {
    let Object { metadata, spec, .. } = serde_json::from_str::<Object<Spec>>(json)?;
    if spec.grace() <= 0 {
        return Ok(Some(Shortfall {
            flaw: Flaw::OwnLimit,
            message: "a grace period of 0 leaves no time for a drain".into(),
        }));
    }
    let added = grace::marked(&metadata).unwrap_or(0);
    let given = metadata.annotation(HOOK).and_then(Range::parse);
    // A new pod's grace period would be lowered as this one's was.
    let range = wanted.map(|wanted| hook::fitted(&as_review(json), &metadata, wanted.range));
    let unwatched = (given.and(wanted)).and_then(|it| hook::unwatched_port(&as_review(json), it));
    let fitness = match given.or(range) {
        Some(_) => hook::fitness(&as_review(json), &metadata),
        None => Vec::new(),
    };
    // What the webhook would still do to this pod.
    let anew = wanted.map_or_else(Changes::default, |_| readmit(json, namespace, catalog));
    let would_change = |path: &str| anew.patch.iter().any(|it| it.path().as_str() == path);
    let address = (catalog.hook_address()).filter(|known| !known.ip().is_unspecified());
    let judge = |(position, container): (usize, &Container)| {
        let fitness = fitness.get(position).unwrap_or(&Fitness::Unfit);
        let range = range.filter(|_| *fitness != Fitness::Unfit);
        let given = given.filter(|_| *fitness == Fitness::Hooked);
        let (flaw, has) = match (given, container.sleep()) {
            (Some(given), _) => {
                let (min, max) = range.map_or((asked, asked), |range| (range.min, range.max));
                let has = if given.min < min || given.max < max {
                    format!("a drain of {given}")
                } else if let Some(old) = asks(container)
                    && let Some(new) = address.filter(|new| *new != old)
                {
                    let name = container.name();
                    let message = format!(
                        "the hook of container {name} asks {old}, and readygate is now at {new}"
                    );
                    let flaw = Flaw::Outdated;
                    return Some(Shortfall { flaw, message });
                } else {
                    format!("a hook that can miss requests to port {}", unwatched?)
                };
                (Flaw::Outdated, has)
            }
            _ if container.hook().is_none() => (Flaw::NoHook, "no preStop hook".into()),
            _ if let Some(found) = unwrappable(container, &anew) => return Some(found),
            (_, None) => (Flaw::OwnHook, "its own preStop hook".into()),
            (_, Some(seconds)) if seconds.unsigned_abs() >= asked && range.is_none() => {
                return None;
            }
            (_, Some(seconds)) if (1..=added).contains(&seconds) => {
                (Flaw::Outdated, format!("a drain of {seconds}s"))
            }
            (_, Some(seconds)) => (Flaw::OwnLimit, format!("its own sleep of {seconds}s")),
        };
        // A new pod would run its own hook after the drain.
        let flaw = range.map_or(flaw, |_| flaw.max(Flaw::Outdated));
        let drain = range.map_or(format!("{asked}s"), |range| range.to_string());
        let name = container.name();
        let message = format!("container {name} has {has} in place of the drain of {drain}");
        Some(Shortfall { flaw, message })
    };
    let judge_sidecar = |(position, sidecar): (usize, &Container)| {
        let hook = format!("/spec/initContainers/{position}/lifecycle/preStop");
        if asks(sidecar).is_some() || !would_change(&hook) {
            return unwrappable(sidecar, &anew);
        }
        let (flaw, name) = (Flaw::Outdated, sidecar.name());
        let message =
            format!("sidecar {name} runs its own preStop hook before the drain has ended");
        Some(Shortfall { flaw, message })
    };
    let sidecars = serde_json::from_str::<Object<Sidecars>>(json)?.spec;
    let sidecars = sidecars.init_containers.iter().enumerate();
    let containers = spec.containers.iter().enumerate().rev();
    let shortfalls = (sidecars.filter_map(judge_sidecar)).chain(containers.filter_map(judge));
    Ok(shortfalls.max_by_key(|shortfall| shortfall.flaw))
}

/// With the webhook's reason.
fn unwrappable(container: &Container<'_>, anew: &Changes) -> Option<Shortfall> {
    let name = container.name();
    let mut own = anew.warnings.iter().filter(|it| it.is_about_own_hook);
    let warning = own.find(|it| it.text.starts_with(&format!("container {name:?} ")))?;
    let (_, what) = warning.text.split_once("cannot run ")?;
    Some(Shortfall {
        flaw: Flaw::Unwrappable,
        message: format!(
            "container {name} has its own preStop hook and no drain, since readygate-hook cannot run {what}"
        ),
    })
}

fn as_review(pod: &str) -> String {
    format!(r#"{{"request":{{"uid":"","operation":"CREATE","object":{pod}}}}}"#)
}

fn readmit(json: &str, namespace: &str, catalog: &Catalog) -> Changes {
    let pod = serde_json::from_str::<NewPod>(json).ok();
    let changes = pod.map(|pod| pod::admit(&pod, &as_review(json), namespace, catalog));
    changes.unwrap_or_default()
}

/// What the webhook would say of this pod, which it has perhaps changed already.
pub(crate) fn warnings(json: &str, namespace: &str, catalog: &Catalog) -> Vec<String> {
    let all = readmit(json, namespace, catalog).warnings.into_iter();
    all.map(|warning| warning.text).collect()
}

/// As [`warnings`], less those about a container's own hook, which an [`Audit`] judges.
pub(crate) fn other_warnings(json: &str, namespace: &str, catalog: &Catalog) -> Vec<String> {
    let all = readmit(json, namespace, catalog).warnings.into_iter();
    let others = all.filter(|warning| !warning.is_about_own_hook);
    others.map(|warning| warning.text).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::app::fixtures::{catalog, namespace, pod, read, service, with};
    use crate::app::model::drain::hook::Source;
    use crate::app::model::names::{ARGO_HASH, DRAIN_ADDED};

    fn audit(drain: &str, pod: &Value) -> Audit {
        let web = service("web", &[("balancer", "probe"), ("drain", drain)]);
        audit_of(web, Source::placeholder(), pod)
    }

    fn audit_of(service: Value, source: Source, pod: &Value) -> Audit {
        let mut catalog = catalog(&namespace(&[]), None, &[service]);
        catalog.set_hook_source(source);
        Audit::of(&read::<Pod>(pod), &pod.to_string(), &catalog).unwrap()
    }

    /// A gated pod with a container for each hook, to which the webhook once added so many seconds.
    fn hooked(hooks: &[Value], added: &str) -> Value {
        let container = |hook| json!({"name": "app", "lifecycle": {"preStop": hook}});
        let mut pod = with(
            pod(1),
            json!({"metadata": {"annotations": {DRAIN_ADDED: added}}}),
        );
        pod["spec"]["containers"] = hooks.iter().map(container).collect();
        pod
    }

    #[test]
    fn each_containers_real_hook_is_held_against_the_drain_that_is_asked_for() {
        let sleep = |seconds: u64| json!({"sleep": {"seconds": seconds}});
        let exec = json!({"exec": {"command": ["true"]}});
        let no_grace = json!({"spec": {"terminationGracePeriodSeconds": 0}});
        for (pod, flaw, helps) in [
            (hooked(&[sleep(60)], "60"), None, false),
            (hooked(&[sleep(90)], ""), None, false),
            (hooked(&[sleep(15)], "15"), Some(Flaw::Outdated), true),
            (hooked(&[sleep(15)], ""), Some(Flaw::OwnLimit), false),
            (
                hooked(&[sleep(60), exec.clone()], "60"),
                Some(Flaw::OwnHook),
                false,
            ),
            (hooked(&[exec, Value::Null], ""), Some(Flaw::NoHook), true),
            (with(pod(1), no_grace), Some(Flaw::OwnLimit), false),
        ] {
            let found = audit("60s", &pod);
            let verdict = (found.drain.map(|short| short.flaw), found.replacing_helps);
            assert_eq!(verdict, (flaw, helps), "{pod}");
            assert_eq!(audit("none", &pod).drain, None);
        }
    }

    #[test]
    fn a_range_is_met_only_by_a_hook_that_is_as_long_unless_the_pod_cannot_take_one() {
        let ours =
            json!({"exec": {"command": ["/.readygate/readygate-hook", "drain", "", "", "", ""]}});
        let given = |range| {
            let mark = json!({"metadata": {"annotations": {HOOK: range}}});
            with(hooked(std::slice::from_ref(&ours), "60"), mark)
        };
        let slept = hooked(&[json!({"sleep": {"seconds": 15}})], "15");
        let windows = with(slept.clone(), json!({"spec": {"os": {"name": "windows"}}}));
        let own = |hook| hooked(&[hook], "");
        for (drain, pod, flaw) in [
            ("5s..1m", given("5s..60s"), None),
            ("5s", given("5s..60s"), None),
            ("15s", given("5s..60s"), Some(Flaw::Outdated)),
            ("5s..2m", given("5s..60s"), Some(Flaw::Outdated)),
            ("5s..1m", slept, Some(Flaw::Outdated)),
            ("5s..1m", windows, None),
            (
                "5s..1m",
                own(json!({"exec": {"command": ["a"]}})),
                Some(Flaw::Outdated),
            ),
            (
                "5s..1m",
                own(json!({"tcpSocket": {}})),
                Some(Flaw::Unwrappable),
            ),
        ] {
            let found = audit(drain, &pod).drain.map(|short| short.flaw);
            assert_eq!(found, flaw, "{drain} {pod}");
        }
    }

    /// The pod as the webhook makes it for `drain: auto`.
    fn admitted(mut pod: Value, source: Source) -> Value {
        let mut catalog = catalog(&namespace(&[]), None, &[auto()]);
        catalog.set_hook_source(source);
        let patch = readmit(&pod.to_string(), "shop", &catalog).patch;
        json_patch::patch(&mut pod, &patch).unwrap();
        pod
    }

    fn auto() -> Value {
        service("web", &[("drain", "auto")])
    }

    fn at(address: &str) -> Source {
        Source {
            address: address.parse().ok(),
            ..Source::placeholder()
        }
    }

    #[test]
    fn a_hook_that_asks_another_address_is_outdated_if_the_present_one_is_known() {
        let pod = admitted(pod(1), at("10.96.0.1:8081"));
        let helps = |source| audit_of(auto(), source, &pod).replacing_helps;
        assert!(helps(at("10.96.0.2:8081")));
        assert!(!helps(at("10.96.0.1:8081")) && !helps(Source::placeholder()));
    }

    #[test]
    fn the_fixed_drain_will_do_while_readygate_cannot_give_the_hook() {
        let pod = admitted(pod(1), Source::default());
        assert_eq!(audit_of(auto(), Source::default(), &pod).drain, None);
        assert!(audit_of(auto(), Source::placeholder(), &pod).replacing_helps);
    }

    #[test]
    fn a_hooked_pod_that_an_argo_promotion_selects_has_missed_no_gate() {
        let hash = json!({ARGO_HASH: "green"});
        let gated = service("web", &[("balancer", "probe")]);
        let promoted = with(gated.clone(), json!({"spec": {"selector": hash}}));
        let green = json!({"metadata": {"labels": hash}, "spec": {"readinessGates": null}});
        let slept = hooked(&[json!({"sleep": {"seconds": 15}})], "15");
        for (service, pod, missed) in [
            (&promoted, slept.clone(), 0),
            (&promoted, pod(1), 1),
            (&gated, slept, 1),
        ] {
            let found = audit_of(service.clone(), at(""), &with(pod, green.clone()));
            assert_eq!(found.missed_gates.len(), missed);
        }
    }

    #[test]
    fn a_hook_falls_short_once_a_service_has_a_port_that_it_does_not_watch() {
        for (watched, name, is_short) in [
            ("8080", "http", false),
            ("80,8080+", "http", false),
            ("8080+", "grpc", false),
            ("8080", "grpc", true),
            ("80,18080", "http", true),
            ("", "http", true),
        ] {
            let ports = format!("--ports={watched}");
            let ours = ["/.readygate/readygate-hook", "drain", "", "", "", &ports];
            let pod = with(
                hooked(&[json!({"exec": {"command": ours}})], "60"),
                json!({"metadata": {"annotations": {HOOK: "5s..60s"}}}),
            );
            let web = with(
                service("web", &[("balancer", "probe"), ("drain", "5s..60s")]),
                json!({"spec": {"ports": [{"name": name, "port": 80, "targetPort": 8080}]}}),
            );
            let found = audit_of(web, Source::placeholder(), &pod);
            assert_eq!(found.replacing_helps, is_short, "{watched} {name}");
            let names_it = |short: Shortfall| short.message.contains("port 8080");
            assert_eq!(found.drain.is_some_and(names_it), is_short);
        }
    }
}
