//! What `explain` says. What a pod gets is read off the webhook's own answer, never worked out again.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::{Value, json};

use super::manifest::{Manifest, Manifests};
use super::order;
use super::templates::{self, Template};
use crate::app::admission::{self, Route};
use crate::app::cli::policy::Policy;
use crate::app::cli::summary::{Summary, why_disabled};
use crate::app::install::NAME;
use crate::app::model::drain::hook::{Range, Source};
use crate::app::model::key::{Key, Name};
use crate::app::model::names::{self, ARGO_HASH, HOOK, INJECT};
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::service::{Namespace, Service};
use crate::app::model::settings::catalog::{Catalog, Cloud};
use crate::app::model::settings::plan::{Missing, Plan};
use crate::app::wire::json::Object;
use crate::app::wire::{NetworkEndpointGroup, TargetGroupBinding, Wire};

/// The types are the JSON output.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub workloads: Vec<Workload>,
    pub services: Vec<ServiceReport>,
    pub assumptions: BTreeSet<String>,
    /// Those about neither a workload nor a Service.
    pub warnings: Vec<String>,
    /// The namespaces with `inject=required`.
    #[serde(skip)]
    required: BTreeSet<Name>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    pub kind: String,
    pub namespace: Name,
    pub name: Name,
    pub part: Option<String>,
    pub source: String,
    /// All of readygate's that the pod ends up with.
    pub gates: Vec<Name>,
    pub drain: Option<Drain>,
    pub why: Vec<String>,
    pub warnings: Vec<String>,
    pub patch: Value,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    /// With `hook`, the longest that it lasts.
    pub seconds: i64,
    /// `MIN..MAX`, if it is the hook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<String>,
    pub containers: Vec<String>,
    pub grace_period_seconds: i64,
}

#[derive(Debug, Serialize)]
pub struct ServiceReport {
    #[serde(flatten)]
    pub summary: Summary,
    pub source: String,
    pub warnings: Vec<String>,
}

impl Report {
    pub fn of(manifests: &Manifests, policy: &Policy) -> anyhow::Result<Self> {
        let (mut report, mut catalog) = (Self::default(), Catalog::new(NAME));
        catalog.set_hook_source(Source {
            volume: policy.hook_volume(),
            ..Source::placeholder()
        });
        catalog.set_default_drain(policy.default_drain());
        let (mut services, mut others) = (Vec::new(), Vec::new());
        for manifest in &manifests.objects {
            if (&*manifest.group, &*manifest.kind) == ("", "Service") {
                let (service, json) = manifest.decode("", Service::decode)?;
                let key = manifest.key.clone();
                catalog.set_service(&manifest.key, Some(Arc::new(Service { key, ..service })));
                // Of two with one name, the one applied last stays.
                services.retain(|(known, _): &(&Manifest, _)| known.key != manifest.key);
                services.push((manifest, json));
            } else if !report.learn(manifest, &mut catalog)? {
                others.push(manifest);
            }
        }
        let mut selecting = BTreeSet::new();
        let mut passed_over = BTreeSet::new();
        for manifest in others {
            let assume = |assumption| _ = report.assumptions.insert(assumption);
            let Some(templates) = templates::of(manifest, &catalog, assume) else {
                let kind = format!("{}.{}", manifest.kind, manifest.group);
                passed_over.insert(kind.trim_end_matches('.').to_owned());
                continue;
            };
            for template in templates {
                report.assume_namespace(&manifest.key.namespace, &mut catalog);
                let (mut workload, pod) = Workload::of(manifest, template, &catalog)?;
                let namespace = &manifest.key.namespace;
                if report.required.contains(namespace)
                    && catalog.is_enabled(namespace)
                    && !pod.exempt
                {
                    workload.why.push(format!(
                        "namespace {namespace} has {INJECT}=required, so it is not created while no replica of readygate answers"
                    ));
                }
                let services = catalog.selecting(&manifest.key.namespace, &pod.labels);
                selecting.extend(services.map(|service| service.key.clone()));
                if (workload.drain.as_ref()).is_some_and(|drain| drain.hook.is_some()) {
                    report.assumptions.insert(
                        "readygate runs with --hook-image. The hook's image and address in a patch are placeholders.".into(),
                    );
                }
                workload
                    .warnings
                    .extend(order::warnings(manifest, &pod, manifests, &catalog));
                report.workloads.push(workload);
            }
        }
        if !passed_over.is_empty() {
            let kinds = Vec::from_iter(passed_over).join(", ");
            report.assumptions.insert(format!(
                "Nothing is known of these kinds, so any pods that they make are left out: {kinds}."
            ));
        }
        for (manifest, json) in services {
            let key = &manifest.key;
            report.assume_namespace(&key.namespace, &mut catalog);
            let service = catalog.service(key).context("a Service was lost")?;
            let plan = Plan::new(&catalog, service);
            let object = serde_json::from_str(&json.text)?;
            let mut warnings = json.warnings;
            warnings.extend(review(Route::Services, manifest, &object, &catalog)?.1);
            report.assume_what_is_missing(&plan, &mut warnings);
            let summary = Summary::of(&plan);
            if summary.asks_for_something()
                && !service.selector.is_empty()
                && !selecting.contains(key)
            {
                report.assumptions.insert(format!(
                    "Service {key} selects no pod in these files, so its pods come from elsewhere."
                ));
            }
            report.services.push(ServiceReport {
                summary,
                source: manifest.place(),
                warnings,
            });
        }
        Ok(report)
    }

    pub fn warning_count(&self) -> usize {
        let workloads = self.workloads.iter().map(|workload| &workload.warnings);
        let services = self.services.iter().map(|service| &service.warnings);
        (workloads.chain(services).chain([&self.warnings]))
            .map(Vec::len)
            .sum()
    }

    /// Puts a Namespace, a Balancer or a cloud's binding into the catalog. Says whether it is one.
    fn learn(&mut self, manifest: &Manifest, catalog: &mut Catalog) -> anyhow::Result<bool> {
        let (key, place) = (&manifest.key, manifest.place());
        let (cloud, (mut binding, _)) = match (&*manifest.group, &*manifest.kind) {
            ("", "Namespace") => {
                let (namespace, json) = manifest.decode("", Namespace::decode)?;
                let metadata = serde_json::from_str::<Object>(&json.text)?.metadata;
                if metadata.label(INJECT) == Some("required") {
                    self.required.insert(key.name.clone());
                } else {
                    self.required.remove(&key.name);
                }
                let problems = namespace.annotations.problems.iter();
                self.warnings.extend(json.warnings);
                (self.warnings)
                    .extend(problems.map(|problem| format!("{place}: Namespace {key}: {problem}")));
                catalog.set_namespace(key, Some(Arc::new(namespace)));
                return Ok(true);
            }
            ("readygate.io", "Balancer") => {
                let (balancer, json) = manifest.decode("", Balancer::decode)?;
                self.warnings.extend(json.warnings);
                catalog.set_balancer(key, Some(Arc::new(balancer)));
                return Ok(true);
            }
            ("elbv2.k8s.aws" | "eks.amazonaws.com", "TargetGroupBinding") => {
                (Cloud::Aws, manifest.decode("", TargetGroupBinding::decode)?)
            }
            ("networking.gke.io", "ServiceNetworkEndpointGroup") => (
                Cloud::Gcp,
                manifest.decode("", NetworkEndpointGroup::decode)?,
            ),
            _ => return Ok(false),
        };
        binding.key = key.clone();
        catalog.set_binding(cloud, key, Some(Arc::new(binding)));
        Ok(true)
    }

    fn assume_namespace(&mut self, name: &str, catalog: &mut Catalog) {
        if catalog.namespace(name).is_some() {
            return;
        }
        let key = Key::new("", name);
        let namespace = Namespace {
            key: key.clone(),
            enabled: true,
            ..Namespace::default()
        };
        catalog.set_namespace(&key, Some(Arc::new(namespace)));
        if catalog.is_enabled(name) {
            self.assumptions.insert(format!(
                "Namespace {name}, which is not in these files, has the label {INJECT}=enabled and no defaults."
            ));
        }
    }

    /// What the files lack may well be in the cluster, so it is an assumption and no warning.
    fn assume_what_is_missing(&mut self, plan: &Plan, warnings: &mut Vec<String>) {
        let Some(fault) = plan.fault() else { return };
        let key = &plan.service.key;
        self.assumptions.insert(match fault.missing {
            Some(Missing::Balancer) => format!(
                "Balancer {}, which is not in these files, exists and allows the pools of Service {key}.",
                Summary::of(plan).balancer
            ),
            Some(Missing::DiscoveredPool) => {
                format!("The cloud's own controller reports the pools of Service {key}.")
            }
            Some(Missing::DefaultPool) | None => return,
        });
        warnings.retain(|warning| *warning != admission::as_warning(&fault.message));
    }
}

/// The webhook's patch and warnings for the creation of `object`.
fn review(
    route: Route,
    manifest: &Manifest,
    object: &Value,
    catalog: &Catalog,
) -> anyhow::Result<(Value, Vec<String>)> {
    let kind = if route == Route::Pods {
        "Pod"
    } else {
        "Service"
    };
    let body = json!({"request": {
        "uid": "explain", "operation": "CREATE", "kind": {"kind": kind},
        "namespace": manifest.key.namespace, "object": object,
    }});
    let answer =
        admission::review(route, body.to_string().as_bytes(), catalog).map_err(|error| {
            let what = match error {
                admission::BadReview::Malformed(error) => super::source::without_position(&error),
                other => other.to_string(),
            };
            manifest.error(manifest.root.line, &what)
        })?;
    let mut response = serde_json::from_slice::<Value>(&answer.body)?["response"].take();
    let patch = match response["patch"].as_str() {
        Some(patch) => serde_json::from_slice(&BASE64_STANDARD.decode(patch)?)?,
        None => json!([]),
    };
    let warnings: Option<_> = serde_json::from_value(response["warnings"].take())?;
    Ok((patch, warnings.unwrap_or_default()))
}

impl Workload {
    /// With the pod as it would be stored.
    fn of(
        manifest: &Manifest,
        template: Template,
        catalog: &Catalog,
    ) -> anyhow::Result<(Self, Pod)> {
        let (_, json) = manifest.decode(template.path, Pod::decode)?;
        let written: Value = serde_json::from_str(&json.text)?;
        if !written["spec"]["containers"][0].is_object() {
            let line = manifest
                .root
                .at(template.path)
                .unwrap_or(&manifest.root)
                .line;
            return Err(manifest.error(line, "the pod has no containers"));
        }
        let field = |name: &str| written["metadata"][name].as_object().cloned();
        let mut labels = field("labels").unwrap_or_default();
        labels.extend((template.labels.into_iter()).map(|(key, value)| (key, value.into())));
        let metadata = json!({"namespace": manifest.key.namespace, "labels": labels, "annotations": field("annotations")});
        let before = json!({"metadata": metadata, "spec": written["spec"]});

        let (patch, answered) = review(Route::Pods, manifest, &before, catalog)?;
        let mut after = before.clone();
        json_patch::patch(
            &mut after,
            &serde_json::from_value::<json_patch::Patch>(patch.clone())?,
        )?;
        let pod = Pod::decode(&after.to_string())?;
        let mut workload = Self {
            kind: manifest.kind.clone(),
            namespace: manifest.key.namespace.clone(),
            name: manifest.key.name.clone(),
            part: template.part,
            source: manifest.place(),
            gates: pod.gates.iter().map(|gate| gate.name.clone()).collect(),
            drain: Drain::between(&before, &after),
            why: Vec::new(),
            warnings: [json.warnings, answered].concat(),
            patch,
        };
        workload.give_reasons(&pod, catalog);
        if before["spec"]["terminationGracePeriodSeconds"] == 0 {
            let why = "its grace period is 0, which leaves no time for a drain";
            workload.why.push(why.into());
        }
        Ok((workload, pod))
    }

    fn give_reasons(&mut self, pod: &Pod, catalog: &Catalog) {
        let namespace = &*pod.key.namespace;
        if !catalog.is_enabled(namespace) {
            return self.why.push(why_disabled(catalog, namespace));
        }
        if pod.exempt {
            return self.why.push(match pod.labels.get(INJECT) {
                Some(value) => format!("it has the label {INJECT}={value}"),
                None => "it is a mirror pod".into(),
            });
        }
        let mut services: Vec<_> = catalog.services_in(namespace).collect();
        services.sort_by_key(|service| &service.key);
        services.retain(|service| {
            service.selects(pod) || service.selector.selects_ignoring(&pod.labels, ARGO_HASH)
        });
        if services.is_empty() {
            self.why.push(format!(
                "no Service of namespace {namespace} in these files selects it"
            ));
        }
        for service in services {
            let plan = Plan::new(catalog, service);
            let (name, summary) = (&service.key.name, Summary::of(&plan));
            let (balancer, drain) = (&summary.balancer, summary.drain());
            if !service.selects(pod) {
                self.why.push(format!(
                    "Service {name} selects it but for {ARGO_HASH}, so only its drain counts: {drain}"
                ));
                continue;
            }
            let is_default = plan.settings.inherited && summary.is_gated;
            let default = if is_default {
                " (the Namespace's default)"
            } else {
                ""
            };
            let tolerates = if service.tolerates_unready() {
                "; it tolerates unready pods"
            } else {
                ""
            };
            self.why.push(format!(
                "Service {name} selects it: balancer {balancer}{default}, drain {drain}{tolerates}"
            ));
            if summary.is_gated && !plan.has_port_for(pod) {
                self.warnings.push(format!(
                    "Service {name} has no port that its balancer can check on this pod, so its gate opens at once, as Released"
                ));
            }
        }
        if let Some(group) = &pod.group
            && let Some((name, size)) = group.group.as_ref().zip(group.size)
        {
            self.why.push(if group.counts(catalog.kueue_groups(namespace)) {
                format!("it is one of {size} in the group {name}")
            } else {
                format!(
                    "Kueue's group does not count, as the Namespace lacks the annotation {}kueue-groups=enabled",
                    names::PREFIX
                )
            });
        }
    }
}

impl Drain {
    fn between(before: &Value, after: &Value) -> Option<Self> {
        let mark = after["metadata"]["annotations"][HOOK].as_str();
        let (before, after) = (&before["spec"], &after["spec"]);
        let containers = |spec| Value::as_array(spec).into_iter().flatten();
        let hooked: Vec<_> = containers(&before["containers"])
            .zip(containers(&after["containers"]))
            .filter_map(|(before, after)| {
                (before["lifecycle"] != after["lifecycle"]).then_some(after)
            })
            .collect();
        let name = |container: &&Value| container["name"].as_str().unwrap_or("?").to_owned();
        let sleep = hooked.first()?["lifecycle"]["preStop"]["sleep"]["seconds"].as_i64();
        let range = mark.and_then(Range::parse).filter(|_| sleep.is_none());
        Some(Self {
            seconds: sleep.or_else(|| range?.max.try_into().ok())?,
            hook: range.map(|range| range.to_string()),
            containers: hooked.iter().map(name).collect(),
            // A template that was copied from a pod may have had its period raised already.
            grace_period_seconds: after["terminationGracePeriodSeconds"]
                .as_i64()
                .unwrap_or(admission::DEFAULT_GRACE),
        })
    }
}
