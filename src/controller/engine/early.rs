//! Keeps a Service's early endpoints equal to its source's targets, and removes those that nobody asks for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::context::Context;
use crate::app::controller::protocol::{Read, Write};
use crate::app::index::{Index, Links, beliefs};
use crate::app::model::drain::successor::Successor;
use crate::app::model::early::{self, Edit, Endpoint, Wanted};
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::{Gate, Pod};
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::service::Service;
use crate::app::model::settings::annotations::Choice;

#[derive(Debug, Default)]
pub(super) struct Slices {
    /// The Services whose slices an earlier leader wrote, until the index is known to be as new as they are.
    inherited: HashSet<Key>,
    sources: HashMap<Key, Sources>,
    /// The other way round: the Services that name or follow a source.
    mirrors: Links<Key, Name>,
}

/// The two differ only while the annotation is mistaken.
#[derive(Debug, Default, PartialEq)]
struct Sources {
    named: Option<Name>,
    followed: Option<Name>,
}

impl Sources {
    fn iter(&self) -> impl Iterator<Item = Name> {
        self.named.iter().chain(&self.followed).cloned()
    }
}

impl Slices {
    pub fn inherit(index: &Index) -> Self {
        Self {
            inherited: index.sliced_services().cloned().collect(),
            ..Self::default()
        }
    }

    pub fn verified(&mut self, key: &Key) {
        self.inherited.remove(key);
    }

    pub fn mirrors_of<'a>(&'a self, source: &'a Key) -> impl Iterator<Item = Key> + 'a {
        self.mirrors
            .get(source)
            .map(|name| source.sibling(name.clone()))
    }

    pub fn reconcile(&mut self, key: &Key, cx: &mut Context<'_>) {
        let index = cx.index;
        let mirror = index.catalog.service(key);
        let source = self.follow(key, mirror, index);
        let wanted = mirror
            .zip(source)
            .map(|(mirror, source)| endpoints(mirror, source, cx));
        let wanted = wanted.unwrap_or_default();

        if self.inherited.contains(key) {
            let doubts = losses(index, key, &wanted);
            if !doubts.is_empty() {
                let sources = self.sources.get(key).into_iter().flat_map(Sources::iter);
                let services = sources.map(|name| key.sibling(name)).chain([key.clone()]);
                return cx.request(Read::Verify(beliefs(
                    index,
                    doubts,
                    services.collect::<HashSet<_>>(),
                )));
            }
            self.inherited.remove(key);
        }
        let owner = mirror.map_or("", |mirror| &mirror.uid);
        let mut edits = early::edits(owner, index.slices_of(key), wanted);
        let source = source.map(|source| &source.key.name);
        if edits.is_empty() {
            // Each slice names its source, for a leader that takes over in the middle of a mistake.
            let unmarked = (index.slices_of(key)).filter(|slice| slice.source.as_ref() != source);
            edits.extend(
                unmarked.map(|slice| Edit::Replace(slice.clone(), slice.endpoints.clone())),
            );
        }
        if edits.is_empty() {
            return cx.withdraw();
        }
        let mut mirror = mirror.cloned();
        if let Some(mirror) = mirror
            .as_mut()
            .filter(|mirror| mirror.annotations.targets_of.as_ref() != source)
        {
            Arc::make_mut(mirror).annotations.targets_of = source.cloned();
        }
        cx.request(Write::Slices(mirror, edits));
    }

    /// Finds the Service whose targets `mirror` gets, and notes it so that changes to it lead here.
    fn follow<'a>(
        &mut self,
        key: &Key,
        mirror: Option<&Arc<Service>>,
        index: &'a Index,
    ) -> Option<&'a Arc<Service>> {
        let old = self.sources.remove(key).unwrap_or_default();
        for name in old.iter() {
            self.mirrors.remove(&key.sibling(name), &key.name);
        }
        let mirror = mirror?;
        let last = old.followed.or_else(|| source_of_slices(index, mirror));
        let source = early::source_despite_mistakes(&index.catalog, mirror, last.as_ref());
        let sources = Sources {
            named: mirror.annotations.targets_of.clone(),
            followed: source.map(|source| source.key.name.clone()),
        };
        for name in sources.iter() {
            self.mirrors.add(key.sibling(name), key.name.clone());
        }
        if sources != Sources::default() {
            self.sources.insert(key.clone(), sources);
        }
        source
    }
}

/// The source that a Service's own slices name. Failing that, the first gate of a pod in them does.
fn source_of_slices(index: &Index, mirror: &Service) -> Option<Name> {
    let own = || {
        index
            .slices_of(&mirror.key)
            .filter(|slice| slice.owner.as_ref() == Some(&mirror.uid))
    };
    let named = own().find_map(|slice| slice.source.clone());
    named.or_else(|| {
        let mut pods = own()
            .flat_map(|slice| &slice.endpoints)
            .filter_map(|endpoint| index.pod(&mirror.key.sibling(endpoint.pod.clone())));
        pods.find_map(|pod| pod.gates.iter().find_map(Gate::service).map(Name::from))
    })
}

fn endpoints(mirror: &Service, source: &Service, cx: &mut Context<'_>) -> Wanted {
    let index = cx.index;
    let pods: Vec<&Pod> = index.selected(source).collect();
    let successor = Successor::among(pods.iter().copied());
    let pods = pods.into_iter().map(|pod| {
        let node = pod.node.as_deref().and_then(|name| index.node(name));
        (pod, node, index.is_stranded(pod))
    });
    let settings = index.catalog.settings(source);
    let asked = settings.drain.seconds();
    let in_drain = |pod: &Pod| {
        let is_coming = index.is_coming(successor, pod);
        (pod.drain.as_ref())
            .is_some_and(|drain| cx.waits_until(drain.serves_until(asked, is_coming)))
    };
    let mut wanted = early::wanted(mirror, source, pods, in_drain);
    // A balancer that reads these slices, such as Traefik, lists a terminating endpoint for as long as
    // it serves, and a termination gate keeps it serving for as long as it is listed. For any other
    // reader it stays: under `externalTrafficPolicy: Local` a Node without it drops packets.
    let reads_them = |balancer: &Arc<Balancer>| {
        !balancer.registers()
            && balancer
                .rules()
                .is_some_and(|it| it.may_need_early_endpoints)
    };
    if !matches!(&settings.balancer, Choice::Balancer(name) if index.catalog.balancer(name).is_some_and(reads_them))
    {
        return wanted;
    }
    let has_gate = |pod: &Name| {
        let pod = index.pod(&source.key.sibling(pod.clone()));
        (pod.and_then(|pod| pod.drain.as_ref())).is_some_and(|drain| drain.gate.is_some())
    };
    for endpoints in wanted.values_mut() {
        endpoints.retain(|pod, endpoint| endpoint.ready || !has_gate(pod));
    }
    wanted
}

/// The pods that are ready in the slices, and would be no longer.
fn losses(index: &Index, key: &Key, wanted: &Wanted) -> Vec<Key> {
    let stays = |old: &Endpoint| {
        wanted
            .values()
            .filter_map(|endpoints| endpoints.get(&old.pod))
            .any(|new| new.ready && new.uid == old.uid)
    };
    let endpoints = index.slices_of(key).flat_map(|slice| &slice.endpoints);
    endpoints
        .filter(|old| old.ready && !stays(old))
        .map(|old| key.sibling(old.pod.clone()))
        .collect()
}
