//! Routes that point at a gated Service, though their controller learns only of Ready pods.

use serde_json::Value;

use super::report::Check;
use crate::app::cli::live::{self, items, text};
use crate::app::cli::survey::service::LiveService;
use crate::app::cluster::api::Api;
use crate::app::model::gate::Reason;
use crate::app::model::key::Key;
use crate::app::model::settings::annotations::Choice;
use crate::app::model::settings::plan::Judge;
use crate::app::wire::Resource;

const KINDS: [Resource; 2] = [
    Resource::new("networking.k8s.io", "v1", "Ingress", "ingresses"),
    Resource::new("gateway.networking.k8s.io", "v1", "HTTPRoute", "httproutes"),
];

struct Route {
    /// Its kind and its key.
    title: String,
    services: Vec<Key>,
}

impl Route {
    fn read(kind: &str, object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let key = Key::new(text(&metadata["namespace"]), text(&metadata["name"]));
        let paths = items(&spec["rules"]).flat_map(|rule| items(&rule["http"]["paths"]));
        let backends = (paths.map(|path| &path["backend"])).chain([&spec["defaultBackend"]]);
        let references = (items(&spec["rules"]).flat_map(|rule| items(&rule["backendRefs"])))
            .filter(|to| text(&to["group"]).is_empty())
            .filter(|to| matches!(text(&to["kind"]), "" | "Service"));
        let all = (backends.map(|backend| &backend["service"])).chain(references);
        let service = |to: &Value| {
            let namespace = to["namespace"].as_str().unwrap_or(&key.namespace);
            Some(Key::new(namespace, to["name"].as_str()?))
        };
        Self {
            title: format!("{kind} {key}"),
            services: all.filter_map(service).collect(),
        }
    }
}

pub async fn check(
    api: &Api,
    services: &[LiveService<'_>],
    scope: Option<&str>,
) -> anyhow::Result<Check> {
    let mut routes = Vec::new();
    for kind in KINDS {
        let read = |object: Value| Some(Route::read(kind.kind, &object));
        let found = live::pick_if_allowed(api, kind, scope, read).await?;
        routes.extend(found.into_iter().flatten());
    }
    Ok(judge(&routes, services))
}

/// A cloud's Ingress rightly points at the gated Service. So it takes early endpoints that no route
/// uses, or a balancer that may need them and has passed no pod, to tell that it waits for `Ready`.
fn judge(routes: &[Route], services: &[LiveService<'_>]) -> Check {
    let mut check = Check::new("routes", "no route keeps new pods from their balancer");
    let to = |service: &Key| {
        let points = |route: &&Route| route.services.contains(service);
        Vec::from_iter(routes.iter().filter(points))
    };
    let observed = services.iter().filter(|live| {
        let has_balancer = matches!(live.plan.settings.balancer, Choice::Balancer(_));
        live.is_enabled && has_balancer && !live.findings.registers
    });
    for live in observed {
        let key = &live.plan.service.key;
        let early = services.iter().map(|other| &other.plan.service);
        let early = early.filter(|other| {
            other.key.namespace == key.namespace
                && other.annotations.targets_of.as_ref() == Some(&key.name)
        });
        let early = Vec::from_iter(early.map(|other| &other.key));
        if early.iter().any(|early| !to(early).is_empty()) {
            check.looked();
            continue;
        }
        let may_need_them = matches!(&live.plan.judge, Judge::Pools { balancer, .. }
            if balancer.rules().is_some_and(|rules| rules.may_need_early_endpoints));
        let mut gates = (live.running.iter()).filter_map(|pod| pod.service_gate(&key.name));
        let has_worked = gates.any(|gate| {
            let verdicts = [Reason::Healthy, Reason::NotHealthChecked].map(Reason::as_str);
            (gate.condition.as_ref()).is_some_and(|it| verdicts.contains(&&*it.reason))
        });
        let advice = match early.first() {
            Some(early) => format!("point it at Service {}", early.name),
            None if may_need_them && !has_worked => format!(
                "point it at a Service without a selector that is annotated readygate.io/targets-of={}",
                key.name
            ),
            None => continue,
        };
        for Route { title, .. } in to(key) {
            let message = format!(
                "{title} points at Service {key}, which hides a pod until its gate is open, so the next rollout will stall"
            );
            check.warn(message, &advice);
        }
    }
    check
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_route_leads_to_its_services_and_to_no_other_kind() {
        let leads_to = |spec: Value| {
            let object = json!({"metadata": {"namespace": "shop", "name": "r"}, "spec": spec});
            let services = Route::read("Route", &object).services;
            Vec::from_iter(services.iter().map(Key::to_string))
        };
        let paths = json!([{"backend": {"service": {"name": "a"}}}, {"backend": {"resource": {"name": "x"}}}]);
        let ingress = json!({"rules": [{"http": {"paths": paths}}], "defaultBackend": {"service": {"name": "b"}}});
        assert_eq!(leads_to(ingress), ["shop/a", "shop/b"]);
        let references = json!([
            {"name": "a"}, {"name": "b", "namespace": "zoo", "kind": "Service", "group": ""},
            {"name": "x", "kind": "Backend"}, {"name": "y", "kind": "Service", "group": "other.io"},
        ]);
        let route = json!({"rules": [{"backendRefs": references}]});
        assert_eq!(leads_to(route), ["shop/a", "zoo/b"]);
    }
}
