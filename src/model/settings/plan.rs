//! Who judges a Service's pods, and in which pools: its settings, checked against its Balancer.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use super::Settings;
use super::annotations::{Choice, MAX_PROBLEMS, MAX_ROUTES, Pools, check_size, problem};
use super::catalog::{Catalog, Cloud, Registration};
use super::discovery::Discovered;
use crate::app::model::early;
use crate::app::model::key::Name;
use crate::app::model::names::{PROBE_PORTS, one_line};
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::pool_name;
use crate::app::model::pool::record::PoolId;
use crate::app::model::service::{Namespace, Port, Service};

const BALANCER: &str = "readygate.io/balancer";
const POOL: &str = "readygate.io/pool";

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub service: Arc<Service>,
    pub settings: Settings,
    pub judge: Judge,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Judge {
    Nobody,
    Probe {
        path: Option<Name>,
    },
    Pools {
        balancer: Arc<Balancer>,
        routes: Vec<Route>,
    },
    Misconfigured(Fault),
}

/// A Service port and a pool that serves it.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub port: Port,
    pub pool: Name,
    pub zones: BTreeSet<String>,
    /// The TargetGroupBinding through which the AWS controller fills the pool.
    pub binding: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub message: String,
    pub missing: Option<Missing>,
}

/// Something that a gate would wait for in vain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Balancer,
    DiscoveredPool,
    DefaultPool,
}

impl Fault {
    fn new(message: String) -> Self {
        Self {
            message,
            missing: None,
        }
    }

    fn missing(missing: Missing, message: String) -> Self {
        Self {
            message,
            missing: Some(missing),
        }
    }

    /// A registered Service's gates are never released for what is missing, since its pool might get
    /// none of the new pods. So the message gives the ways out.
    fn while_registered(self, id: &PoolId, catalog: &Catalog, namespace: &str) -> Self {
        let meanwhile = match catalog.balancer(&id.balancer) {
            None => format!(
                "keeps its targets. Create Balancer {} again, name another one",
                id.balancer
            ),
            Some(balancer) if balancer.allows(namespace, &id.pool) => {
                "follows the pods. Correct this".into()
            }
            Some(_) => "gains no pod. Correct this".into(),
        };
        Self::new(format!(
            "{}. Meanwhile new pods wait, and {id} {meanwhile}, opt out with {BALANCER}=none, or run `readygate release`",
            self.message
        ))
    }
}

impl Plan {
    pub fn new(catalog: &Catalog, service: &Arc<Service>) -> Self {
        Self::with(catalog, service, catalog.registration(&service.key))
    }

    /// For the leader, which knows of a registration before its record is stored.
    pub(crate) fn with(
        catalog: &Catalog,
        service: &Arc<Service>,
        registration: Option<&Registration>,
    ) -> Self {
        let (settings, doubt) = catalog.resolve(service, registration);
        let judge = match &settings.balancer {
            _ if let Some(doubt) = doubt => Err(Fault::new(format!(
                "{BALANCER} is gone, perhaps by this mistake: {doubt}"
            ))),
            Choice::None => Ok(Judge::Nobody),
            Choice::Probe => match settings.probe.clone() {
                Ok(path) => Ok(Judge::Probe { path }),
                Err(problem) => Err(Fault::new(problem)),
            },
            Choice::Balancer(name) => pools(catalog, service, &settings, name)
                .and_then(|judge| unless_pool_is_hidden(judge, service, registration)),
        };
        let judge = judge.unwrap_or_else(|fault| {
            Judge::Misconfigured(match registration.and_then(<[_]>::first) {
                Some(id) => fault.while_registered(id, catalog, &service.key.namespace),
                None => fault,
            })
        });
        Self {
            service: service.clone(),
            settings,
            judge,
        }
    }

    pub fn fault(&self) -> Option<&Fault> {
        match &self.judge {
            Judge::Misconfigured(fault) => Some(fault),
            _ => None,
        }
    }

    /// The pools that it names. One that serves several ports comes once for each.
    pub(crate) fn pools(&self) -> impl Iterator<Item = PoolId> {
        self.routes().map(|(id, _)| id)
    }

    pub(crate) fn names(&self, id: &PoolId) -> bool {
        matches!(&self.judge, Judge::Pools { balancer, routes }
            if balancer.key.name == id.balancer && routes.iter().any(|route| route.pool == id.pool))
    }

    pub(crate) fn route_count(&self) -> usize {
        match &self.judge {
            Judge::Pools { routes, .. } => routes.len(),
            _ => 0,
        }
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = (PoolId, &Route)> {
        let named = match &self.judge {
            Judge::Pools { balancer, routes } => Some((&balancer.key.name, routes)),
            _ => None,
        };
        named.into_iter().flat_map(|(balancer, routes)| {
            routes.iter().map(|route| {
                (
                    PoolId {
                        balancer: balancer.clone(),
                        pool: route.pool.clone(),
                    },
                    route,
                )
            })
        })
    }

    /// Each address at which a pool may list the pod. readygate registers the first IP family's,
    /// but whoever fills an observed pool may choose the other.
    pub(crate) fn addresses(&self, pod: &Pod, target_port: Option<u16>) -> Vec<SocketAddr> {
        let observes =
            matches!(&self.judge, Judge::Pools { balancer, .. } if !balancer.registers());
        let second = self.service.families.get(1).filter(|_| observes);
        let ips = [self.service.ip_of(pod), second.and_then(|it| it.ip(pod))];
        let address = |ip: Option<_>| Some(SocketAddr::new(ip?, target_port?));
        ips.into_iter().filter_map(address).collect()
    }

    /// The ports that one of its pools serves.
    pub(crate) fn ports_in(&self, pool: &str) -> impl Iterator<Item = &Port> {
        let routes = self.routes().filter(move |(id, _)| *id.pool == *pool);
        routes.map(|(_, route)| &route.port)
    }

    /// The Service's pool follows from a Namespace's default: nobody asked for it by name.
    pub fn pool_is_a_default(&self) -> bool {
        self.settings.inherited && self.service.annotations.pool.is_none()
    }

    /// Whether the judge has any port to look at on this pod.
    pub fn has_port_for(&self, pod: &Pod) -> bool {
        let mut ports = self.service.ports.iter();
        match &self.judge {
            Judge::Pools { routes, .. } => routes
                .iter()
                .any(|route| route.port.target_on(pod).is_some()),
            Judge::Probe { .. } => {
                (self.service.probed_ports()).any(|port| port.target_on(pod).is_some())
            }
            Judge::Nobody | Judge::Misconfigured(_) => {
                ports.any(|port| port.target_on(pod).is_some())
            }
        }
    }

    /// What the Service's author should be told.
    pub fn problems(&self, catalog: &Catalog) -> Vec<String> {
        let service = &self.service;
        let mut problems = service.annotations.problems.clone();
        if let Some(fault) = self.fault() {
            problems.retain(|problem| !fault.message.contains(problem));
            problems.insert(0, fault.message.clone());
        }
        if self.judge != Judge::Nobody && service.selector.is_empty() {
            problems.push(format!("{BALANCER} does nothing on a Service without a selector; put it on the Service that selects the pods"));
        }
        let (written, choice) = (&service.annotations, &self.settings.balancer);
        if written.pool.is_some() && !matches!(choice, Choice::Balancer(_)) {
            problems.push(format!(
                "{POOL} does nothing unless {BALANCER} names a Balancer"
            ));
        }
        if matches!(written.probe_ports, Some(Ok(_))) && *choice != Choice::Probe {
            problems.push(format!(
                "{PROBE_PORTS} does nothing unless {BALANCER} is probe"
            ));
        }
        problems.extend(early::source(catalog, service).err());
        problems.truncate(MAX_PROBLEMS);
        problems
    }
}

/// What a Namespace's author should be told.
pub fn namespace_problems(catalog: &Catalog, namespace: &Namespace) -> Vec<String> {
    let mut problems = namespace.annotations.problems.clone();
    if let Some(Choice::Balancer(name)) = &namespace.annotations.balancer
        && catalog.balancer(name).is_none()
    {
        problems.insert(0, no_such_balancer(name));
    }
    problems.truncate(MAX_PROBLEMS);
    problems
}

fn no_such_balancer(name: &str) -> String {
    problem(
        BALANCER,
        name,
        "no such Balancer; expected a Balancer's name, probe or none",
    )
}

fn pools(
    catalog: &Catalog,
    service: &Service,
    settings: &Settings,
    name: &str,
) -> Result<Judge, Fault> {
    let balancer = catalog
        .balancer(name)
        .ok_or_else(|| Fault::missing(Missing::Balancer, no_such_balancer(name)))?;
    let kind = balancer
        .spec
        .kind()
        .ok_or_else(|| Fault::new(format!("Balancer {name} must set exactly one kind")))?;
    let namespace = &service.key.namespace;
    let discovery = balancer.rules().and_then(|rules| rules.discovery);
    let mut routes = match (&service.annotations.pool, discovery) {
        (Some(Err(problem)), _) => return Err(Fault::new(problem.clone())),
        (Some(Ok(Pools::Bare(pool))), _) => bare(service, pool.clone())?,
        (Some(Ok(Pools::ByPort(pairs))), _) => by_port(service, pairs)?,
        (None, Some(cloud)) if !balancer.registers() => discovered(catalog, cloud, service)?,
        (None, _) => {
            let pool = format!("{namespace}_{}", service.key.name);
            if let Err(accepted) = pool_name::check(kind, &pool) {
                let message = format!(
                    "{POOL} is not set, and Balancer {name} has no default pool; expected {accepted}"
                );
                return Err(Fault {
                    message,
                    missing: settings.inherited.then_some(Missing::DefaultPool),
                });
            }
            bare(service, pool.into())?
        }
    };
    check_size(routes.iter().map(|route| &*route.pool))
        .map_err(|why| Fault::new(format!("Service {} has {why}", service.key.name)))?;
    let subnet_groups = routes.iter().flat_map(|route| &route.zones);
    let subnet_groups = subnet_groups.filter_map(|zone| Some(zone.split_once('/')?.1));
    for pool in routes.iter().map(|route| &*route.pool).chain(subnet_groups) {
        pool_name::check(kind, pool)
            .map_err(|accepted| Fault::new(problem(POOL, pool, &format!("expected {accepted}"))))?;
        if !balancer.allows(namespace, pool) {
            let allowed = balancer.allowed_pools(namespace);
            let allowed = if allowed.is_empty() {
                "no pool".into()
            } else {
                allowed.join(", ")
            };
            let what =
                format!("not allowed; Balancer {name} lets namespace {namespace} use {allowed}");
            return Err(Fault::new(problem(POOL, pool, &what)));
        }
    }
    if discovery == Some(Cloud::Aws) && !balancer.registers() && service.annotations.pool.is_some()
    {
        link_bindings(&mut routes, balancer, catalog, service);
    }
    routes.shrink_to_fit();
    Ok(Judge::Pools {
        balancer: balancer.clone(),
        routes,
    })
}

/// With the key of `pool` misspelt, a Service would seem to move to its default pool, which may exist
/// and get no traffic.
fn unless_pool_is_hidden(
    judge: Judge,
    service: &Service,
    registration: Option<&Registration>,
) -> Result<Judge, Fault> {
    let written = &service.annotations;
    if let (Judge::Pools { routes, .. }, None, Some(doubt), Some(registered)) = (
        &judge,
        &written.pool,
        written.problems.first(),
        registration,
    ) && !(routes.iter()).any(|route| registered.iter().any(|id| id.pool == route.pool))
    {
        return Err(Fault::new(format!(
            "{POOL} is gone, perhaps by this mistake: {doubt}"
        )));
    }
    Ok(judge)
}

/// Finds the Service's binding for each pool that was named by hand, be that by name or by ARN.
fn link_bindings(routes: &mut [Route], balancer: &Balancer, catalog: &Catalog, service: &Service) {
    for binding in catalog.bindings(Cloud::Aws, &service.key).take(MAX_ROUTES) {
        let Some(bound) = &binding.pool else { continue };
        for route in &mut *routes {
            if balancer.shares(&route.pool, balancer, &bound.pool) {
                route.binding = Some(binding.key.name.clone());
            }
        }
    }
}

fn route(port: &Port, pool: &Name) -> Route {
    Route {
        port: port.clone(),
        pool: pool.clone(),
        zones: BTreeSet::new(),
        binding: None,
    }
}

fn port_list(service: &Service) -> String {
    let show = |port: &Port| {
        if port.name.is_empty() {
            port.number.to_string()
        } else {
            port.name.to_string()
        }
    };
    let ports: Vec<_> = service.ports.iter().map(show).collect();
    one_line(&ports.join(", "), 200)
}

fn bare(service: &Service, pool: Name) -> Result<Vec<Route>, Fault> {
    if service.ports.len() > 1 {
        let what = format!(
            "ambiguous, as the Service has the ports {}; expected PORT=POOL,PORT=POOL",
            port_list(service)
        );
        return Err(Fault::new(problem(POOL, &pool, &what)));
    }
    Ok(service
        .ports
        .iter()
        .map(|port| route(port, &pool))
        .collect())
}

fn by_port(service: &Service, pairs: &[(String, Name)]) -> Result<Vec<Route>, Fault> {
    let mut routes = Vec::new();
    for (port, pool) in pairs {
        let before = routes.len();
        routes.extend(service.ports_called(port).map(|port| route(port, pool)));
        if routes.len() == before {
            let what = format!(
                "the Service has no such port; expected one of {}",
                port_list(service)
            );
            return Err(Fault::new(problem(POOL, &format!("{port}={pool}"), &what)));
        }
    }
    // A port may be given both by its name and by its number.
    let mut seen = BTreeSet::new();
    routes
        .retain(|route| seen.insert((route.port.number, route.port.protocol, route.pool.clone())));
    Ok(routes)
}

fn discovered(catalog: &Catalog, cloud: Cloud, service: &Service) -> Result<Vec<Route>, Fault> {
    let mut found: Vec<(&Discovered, Option<Name>)> = Vec::new();
    for binding in catalog.bindings(cloud, &service.key).take(MAX_ROUTES + 1) {
        let Some(pool) = &binding.pool else { continue };
        if binding.instance_targets {
            let name = &binding.key.name;
            return Err(Fault::new(format!(
                "TargetGroupBinding {name} has instance targets, which say nothing of a pod; expected targetType ip"
            )));
        }
        found.push((
            pool,
            (cloud == Cloud::Aws).then(|| binding.key.name.clone()),
        ));
    }
    if cloud == Cloud::Gcp {
        let reported: Vec<&Discovered> = found.iter().map(|entry| entry.0).collect();
        let others = service
            .negs
            .iter()
            .filter(|neg| reported.iter().all(|known| known.port != neg.port));
        found.extend(others.map(|neg| (neg, None)));
    }
    // A binding for a port that the Service has lost is about to be deleted, and gets no targets.
    let mut routes = Vec::new();
    for (Discovered { port, pool, zones }, binding) in found {
        let ports = service.ports_called(port);
        routes.extend(ports.map(|port| Route {
            zones: zones.clone(),
            binding: binding.clone(),
            ..route(port, pool)
        }));
    }
    if routes.is_empty() {
        let what = match cloud {
            Cloud::Aws => "no TargetGroupBinding refers to a port of",
            Cloud::Gcp => "GKE reports no network endpoint group for",
        };
        let message = format!("{POOL} is not set, and {what} Service {}", service.key.name);
        return Err(Fault::missing(Missing::DiscoveredPool, message));
    }
    Ok(routes)
}
