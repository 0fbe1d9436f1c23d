//! Early endpoints: EndpointSlices that list another Service's targets before they are Ready.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::key::{Key, Name};
use super::pod::Pod;
use super::pool::target;
use super::service::{Family, Node, Port, Protocol, Service};
use super::settings::annotations::problem;
use super::settings::catalog::Catalog;

const SLICE_SIZE: usize = 100;

/// An EndpointSlice that readygate manages.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub key: Key,
    /// The `resourceVersion`.
    pub version: u64,
    pub service: Name,
    /// The UID of the Service that owns it.
    pub owner: Option<Name>,
    /// The Service whose targets it holds, if it says.
    pub source: Option<Name>,
    /// The pod that owns it, if it is a stand-in and holds no early endpoints.
    pub stands_in_for: Option<Name>,
    pub shape: Shape,
    pub endpoints: Vec<Endpoint>,
}

/// What the endpoints of one slice have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub family: Family,
    pub ports: Vec<SlicePort>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SlicePort {
    #[serde(default)]
    pub name: Name,
    pub port: u16,
    #[serde(default)]
    pub protocol: Protocol,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub ip: IpAddr,
    pub pod: Name,
    pub uid: Name,
    pub node: Option<Name>,
    pub zone: Option<Name>,
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
}

/// Endpoints by shape, then by their pod's name.
pub type Wanted = BTreeMap<Shape, BTreeMap<Name, Endpoint>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Create(Shape, Vec<Endpoint>),
    Replace(Arc<Slice>, Vec<Endpoint>),
    Delete(Arc<Slice>),
}

/// The Service whose targets `mirror` asks for, if it asks. The error is for its author.
pub fn source<'a>(
    catalog: &'a Catalog,
    mirror: &Service,
) -> Result<Option<&'a Arc<Service>>, String> {
    let Some(name) = &mirror.annotations.targets_of else {
        return Ok(None);
    };
    let refuse = |why| Err(problem("readygate.io/targets-of", name, why));
    if !mirror.selector.is_empty() || mirror.external_name {
        return refuse(
            "ignored; expected on a Service that has no selector and is not ExternalName",
        );
    }
    match catalog.service(&mirror.key.sibling(name.clone())) {
        Some(source) if !source.selector.is_empty() => Ok(Some(source)),
        Some(_) => {
            refuse("that Service has no selector; expected the Service that selects the pods")
        }
        None => refuse("no such Service; expected the name of a Service in this namespace"),
    }
}

/// As [`source`], but while the annotation is mistaken, the Service that it `last` named stands.
pub(crate) fn source_despite_mistakes<'a>(
    catalog: &'a Catalog,
    mirror: &Service,
    last: Option<&Name>,
) -> Option<&'a Arc<Service>> {
    match source(catalog, mirror) {
        Ok(Some(source)) => Some(source),
        Ok(None) if mirror.annotations.problems.is_empty() => None,
        _ if !mirror.selector.is_empty() || mirror.external_name => None,
        _ => catalog.service(&mirror.key.sibling(last?.clone())),
    }
}

/// The source's port that a mirror's port stands for; failing that, its own `targetPort` applies.
fn counterpart<'a>(port: &'a Port, mirror: &Service, source: &'a Service) -> &'a Port {
    let alike = || {
        source
            .ports
            .iter()
            .filter(|theirs| theirs.protocol == port.protocol)
    };
    let both_have_one = mirror.ports.len() == 1 && source.ports.len() == 1;
    let by_name = alike().find(|theirs| theirs.name == port.name);
    by_name
        .or_else(|| alike().find(|theirs| theirs.number == port.number || both_have_one))
        .unwrap_or(port)
}

/// The endpoints of `mirror`, from the pods that `source` selects, each with its Node and whether that is down.
/// While no other pod serves, the terminating pods that are `in_drain` stay ready.
pub fn wanted<'a>(
    mirror: &Service,
    source: &Service,
    pods: impl Iterator<Item = (&'a Pod, Option<&'a Node>, bool)>,
    mut in_drain: impl FnMut(&Pod) -> bool,
) -> Wanted {
    let (mut targets, others): (Vec<_>, Vec<_>) =
        pods.partition(|(pod, ..)| target::is_fit(source, pod));
    target::spare_the_last(&mut targets, |target| target.2);
    let draining = others
        .into_iter()
        .filter(|(pod, _, stranded)| pod.terminating && !pod.finished() && !stranded);

    let families = if mirror.families.is_empty() {
        &source.families
    } else {
        &mirror.families
    };
    let one_serves = targets
        .iter()
        .any(|&(pod, _, stranded)| target::serves(source, pod, stranded));
    let mut candidates: Vec<_> = targets.into_iter().map(|target| (true, target)).collect();
    for other in draining {
        let is_last = !one_serves && target::can_be_last(source, other.0) && in_drain(other.0);
        candidates.push((is_last, other));
    }
    // The best pod at an address comes first, and takes its one entry.
    candidates.sort_by_cached_key(|&(ready, (pod, _, stranded))| {
        Reverse((ready, target::rank(source, pod, stranded)))
    });
    let mut ports_of = PortSets::new(mirror, source);
    let (mut found, mut taken) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeSet::new());
    for (ready, (pod, node, _)) in candidates {
        let is_last = ready && !target::is_fit(source, pod);
        let ports = ports_of.position(pod);
        if ports_of.sets[ports].is_empty() && !mirror.ports.is_empty() {
            continue;
        }
        for &family in families {
            let ip = family.ip(pod);
            let Some(ip) = ip.filter(|ip| taken.insert((*ip, ports))) else {
                continue;
            };
            let endpoint = Endpoint {
                ip,
                pod: pod.key.name.clone(),
                uid: pod.uid.clone(),
                node: pod.node.clone(),
                zone: node.and_then(|node| node.zone.clone()),
                ready,
                serving: !pod.terminating
                    || (pod.containers_ready.is_some() && !pod.waits_for_group()),
                // Some readers pass over a terminating endpoint even when it is ready.
                terminating: pod.terminating && !is_last,
            };
            let endpoints = found.entry((family, ports)).or_default();
            endpoints.insert(pod.key.name.clone(), endpoint);
        }
    }
    let shaped = found.into_iter().map(|((family, ports), endpoints)| {
        let ports = ports_of.sets[ports].clone();
        (Shape { family, ports }, endpoints)
    });
    shaped.collect()
}

/// The distinct sets of ports that pods have in a mirror's slices, each worked out and kept once.
struct PortSets<'a> {
    /// Each port of the mirror, and the source's that it stands for.
    pairs: Vec<(&'a Port, &'a Port)>,
    sets: Vec<Vec<SlicePort>>,
    by_ports: BTreeMap<Vec<SlicePort>, usize>,
    /// By a pod's named ports, on which alone its set depends.
    by_names: BTreeMap<Vec<(&'a str, u16, Protocol)>, usize>,
}

impl<'a> PortSets<'a> {
    fn new(mirror: &'a Service, source: &'a Service) -> Self {
        let pair = |port| (port, counterpart(port, mirror, source));
        Self {
            pairs: mirror.ports.iter().map(pair).collect(),
            sets: Vec::new(),
            by_ports: BTreeMap::new(),
            by_names: BTreeMap::new(),
        }
    }

    /// Where the pod's set is in `sets`.
    fn position(&mut self, pod: &'a Pod) -> usize {
        let names = pod.ports.iter();
        let names = names.map(|port| (&*port.name, port.number, port.protocol));
        *self.by_names.entry(names.collect()).or_insert_with(|| {
            let slice_port = |(port, theirs): &(&Port, &Port)| {
                Some(SlicePort {
                    name: port.name.clone(),
                    port: theirs.target_on(pod)?,
                    protocol: port.protocol,
                    app_protocol: port.app_protocol.clone(),
                })
            };
            let set = self.pairs.iter().filter_map(slice_port).collect();
            *self.by_ports.entry(set).or_insert_with_key(|set| {
                self.sets.push(set.clone());
                self.sets.len() - 1
            })
        })
    }
}

/// The fewest edits that turn `slices` into `wanted`. No endpoint moves between slices, and whatever
/// adds comes before whatever deletes, so a reader never sees a gap.
pub fn edits<'a>(
    owner: &str,
    slices: impl Iterator<Item = &'a Arc<Slice>>,
    mut wanted: Wanted,
) -> Vec<Edit> {
    let mut kept: Vec<(&Arc<Slice>, Vec<Endpoint>)> = Vec::new();
    let mut deletions = Vec::new();
    for slice in slices {
        match wanted
            .get_mut(&slice.shape)
            .filter(|_| slice.owner.as_deref() == Some(owner))
        {
            Some(rest) => kept.push((
                slice,
                slice
                    .endpoints
                    .iter()
                    .filter_map(|endpoint| rest.remove(&endpoint.pod))
                    .collect(),
            )),
            None => deletions.push(Edit::Delete(slice.clone())),
        }
    }
    // Newcomers go first into the slices that are being rewritten anyway.
    kept.sort_by_key(|(slice, endpoints)| slice.endpoints == *endpoints);
    let mut replacements = Vec::new();
    for (slice, mut endpoints) in kept {
        if let Some(rest) = wanted.get_mut(&slice.shape) {
            let room = SLICE_SIZE.saturating_sub(endpoints.len());
            endpoints.extend(
                std::iter::from_fn(|| rest.pop_first())
                    .take(room)
                    .map(|entry| entry.1),
            );
        }
        if endpoints.is_empty() {
            deletions.push(Edit::Delete(slice.clone()));
        } else if endpoints != slice.endpoints {
            replacements.push(Edit::Replace(slice.clone(), endpoints));
        }
    }
    let mut edits = Vec::new();
    for (shape, rest) in wanted {
        let rest: Vec<_> = rest.into_values().collect();
        edits.extend(
            rest.chunks(SLICE_SIZE)
                .map(|chunk| Edit::Create(shape.clone(), chunk.to_vec())),
        );
    }
    edits
        .into_iter()
        .chain(replacements)
        .chain(deletions)
        .collect()
}
