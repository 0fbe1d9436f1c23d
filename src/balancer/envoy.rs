//! The `envoy` kind: clusters, from Envoy's admin interface.
//!
//! Envoy leaves out every field that is false, zero or empty.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::call::{json, json_object, late, malformed, pause_after, quote};
use super::endpoint::Endpoints;
use super::web::{self, Fetch, Web};
use super::{Answer, Call, Instance, Pool};
use crate::app::api::balancer::UrlsSpec;
use crate::app::model::key::Name;
use crate::app::model::pool::listing::{Failure, Listing, State};

const API: &str = "Envoy's admin interface";

/// The longest `filter`, before it is escaped. The pools that do not fit wait for the next fetch.
const LONGEST_FILTER: usize = 2500;
/// The longest that a fetch waits for more pools to join it.
const LONGEST_GATHERING: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct Clusters<'a> {
    #[serde(borrow)]
    cluster_statuses: Option<Vec<Cluster<'a>>>,
}

#[derive(Deserialize)]
struct Cluster<'a> {
    name: String,
    /// Decoded only for a cluster that is asked for.
    #[serde(borrow)]
    host_statuses: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Host {
    address: Address,
    health_status: Option<Flags>,
}

#[derive(Deserialize)]
struct Address {
    /// Absent for a pipe or an internal listener.
    socket_address: Option<Socket>,
}

#[derive(Deserialize)]
struct Socket {
    address: String,
    #[serde(default)]
    port_value: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Flags {
    eds_health_status: Option<String>,
    pending_dynamic_removal: bool,
    pending_active_hc: bool,
    failed_active_health_check: bool,
    failed_active_degraded_check: bool,
    failed_outlier_check: bool,
    excluded_via_immediate_hc_fail: bool,
}

/// Reads one cluster out of the reply to `/clusters?format=json`.
pub fn parse(body: &[u8], cluster: &str) -> Result<Listing, Failure> {
    listing(&clusters(body)?, cluster)
}

/// Each cluster's hosts, by its name.
type Hosts<'a> = HashMap<String, Option<&'a RawValue>>;

fn clusters(body: &[u8]) -> Result<Hosts<'_>, Failure> {
    let clusters = match json_object::<Clusters>(body)?.cluster_statuses {
        Some(clusters) => clusters,
        None if json_object::<BTreeMap<String, IgnoredAny>>(body)?.is_empty() => Vec::new(),
        None => return Err(malformed("missing field `cluster_statuses`")),
    };
    Ok(clusters
        .into_iter()
        .map(|one| (one.name, one.host_statuses))
        .collect())
}

fn listing(clusters: &Hosts<'_>, cluster: &str) -> Result<Listing, Failure> {
    let unknown = || Failure::UnknownPool("Envoy has no such cluster".into());
    let hosts = clusters.get(cluster).ok_or_else(unknown)?;
    let mut listing = Listing::default();
    for host in json::<Vec<Host>>(hosts.map_or("[]", RawValue::get).as_bytes())? {
        let address = host.address.socket_address.and_then(|socket| {
            let ip = socket.address.parse().ok()?;
            Some(SocketAddr::new(ip, socket.port_value))
        });
        if let Some(address) = address {
            let (state, words) = match &host.health_status {
                Some(flags) => judge(flags),
                None => (State::Unreported, "no health_status".into()),
            };
            listing.add(address, state, words);
        }
    }
    Ok(listing)
}

/// `eds_health_status` is only the control plane's opinion, so each of Envoy's own flags overrules it.
fn judge(flags: &Flags) -> (State, String) {
    use State::{Draining, Healthy, Initial, Unhealthy};
    #[rustfmt::skip]
    let own = [
        (flags.pending_dynamic_removal, Draining, "pending_dynamic_removal"),
        (flags.pending_active_hc, Initial, "pending_active_hc"),
        (flags.excluded_via_immediate_hc_fail, Unhealthy, "excluded_via_immediate_hc_fail"),
        (flags.failed_active_health_check, Unhealthy, "failed_active_health_check"),
        (flags.failed_active_degraded_check, Unhealthy, "failed_active_degraded_check"),
        (flags.failed_outlier_check, Unhealthy, "failed_outlier_check"),
    ];
    if let Some((_, state, name)) = own.into_iter().find(|(raised, ..)| *raised) {
        return (state, name.into());
    }
    let status = flags.eds_health_status.as_deref().unwrap_or("UNKNOWN");
    match status {
        "HEALTHY" | "UNKNOWN" => (Healthy, "no health flag is set".into()),
        "DRAINING" => (Draining, "eds_health_status DRAINING".into()),
        other => (Unhealthy, format!("eds_health_status {}", quote(other))),
    }
}

/// A regular expression that matches this name alone.
fn exactly(name: &str) -> String {
    let mut pattern = String::from("^");
    for character in name.chars() {
        pattern.extend(character.is_ascii_punctuation().then_some('\\'));
        pattern.push(character);
    }
    pattern + "$"
}

/// The clusters for one fetch, and their filter. Where not all fit, namespaces take turns.
fn choose(readers: &[Reader]) -> (BTreeSet<String>, String) {
    let mut counts = HashMap::<&Name, usize>::new();
    let mut turns: Vec<_> = readers.iter().collect();
    turns.sort_by_cached_key(|reader| {
        *counts
            .entry(&reader.namespace)
            .and_modify(|count| *count += 1)
            .or_default()
    });
    let (mut chosen, mut patterns, mut length) = (BTreeSet::new(), Vec::new(), 0);
    for reader in turns {
        let pattern = exactly(&reader.cluster);
        length += pattern.len() + 1;
        if length > LONGEST_FILTER && !patterns.is_empty() {
            break;
        }
        chosen.insert(reader.cluster.clone());
        patterns.push(pattern);
    }
    (chosen, patterns.join("|"))
}

pub(super) fn endpoints(spec: &UrlsSpec) -> Endpoints {
    web::endpoints(spec, Fetch::Shared, web::parse_url, |web, base, _| {
        Arc::new(Envoy(Arc::new(Admin {
            web,
            base,
            readers: Mutex::default(),
            last: Default::default(),
        })))
    })
}

struct Envoy(Arc<Admin>);

/// One Envoy's admin interface. It has one fetch under way at the most, for all who asked before it began.
struct Admin {
    web: Web,
    base: Url,
    /// Those who wait for the next fetch. While there are any, a task is on its way to make it.
    readers: Mutex<Vec<Reader>>,
    /// When the last fetch ended, and its size. The lock is held all through a fetch.
    last: tokio::sync::Mutex<Option<(Instant, usize)>>,
}

struct Reader {
    namespace: Name,
    cluster: String,
    /// How long the fetch may wait for others to join.
    patience: Duration,
    answer: oneshot::Sender<Result<Listing, Failure>>,
}

impl Admin {
    /// The fetch is a task of its own, so that no reader that gives up takes the others' answer along.
    fn enqueue(self: &Arc<Self>, add: impl FnOnce(&mut Vec<Reader>)) {
        let mut readers = self.readers.lock();
        let has_task = !readers.is_empty();
        add(&mut readers);
        if let Some(first) = readers.first().filter(|_| !has_task) {
            tokio::spawn(self.clone().fetch(first.patience));
        }
    }

    async fn fetch(self: Arc<Self>, patience: Duration) {
        let mut last = self.last.lock().await;
        if let Some((ended, size)) = *last {
            sleep_until(ended + patience.max(pause_after(size))).await;
        }
        let mut readers = std::mem::take(&mut *self.readers.lock());
        readers.retain(|reader| !reader.answer.is_closed());
        if readers.is_empty() {
            return;
        }
        let (chosen, filter) = choose(&readers);
        let mut url = web::below(&self.base, "clusters");
        url.query_pairs_mut()
            .append_pair("format", "json")
            .append_pair("filter", &filter);
        let body = self.web.get(url).await.and_then(|reply| reply.of(API));
        *last = Some((Instant::now(), body.as_ref().map_or(0, |body| body.len())));

        let clusters = body.as_deref().map_err(Failure::clone).and_then(clusters);
        // An Envoy from before `filter` ignores it, and sends every cluster.
        let is_filtered = clusters
            .as_ref()
            .is_ok_and(|all| all.keys().all(|name| chosen.contains(name)));
        let is_answered = |reader: &mut Reader| !is_filtered || chosen.contains(&reader.cluster);
        for reader in readers.extract_if(.., is_answered) {
            let clusters = clusters.as_ref().map_err(Failure::clone);
            let _ = reader
                .answer
                .send(clusters.and_then(|all| listing(all, &reader.cluster)));
        }
        self.enqueue(|later| drop(later.splice(..0, readers)));
    }
}

#[async_trait]
impl Instance for Envoy {
    async fn ping(&self) -> Result<(), Failure> {
        let reply = self.0.web.get(web::below(&self.0.base, "ready")).await?;
        match reply.of(API)?.trim_ascii() {
            b"LIVE" => Ok(()),
            _ => Err(malformed("/ready does not say LIVE")),
        }
    }

    async fn read(&self, pool: &Pool) -> Result<Listing, Failure> {
        self.poll(&Call::read(pool)).await.result
    }

    async fn poll(&self, call: &Call<'_>) -> Answer {
        let (answer, answered) = oneshot::channel();
        let reader = Reader {
            namespace: call.namespace.clone(),
            cluster: call.pool.name.clone(),
            patience: call
                .awaited_every
                .unwrap_or_default()
                .min(LONGEST_GATHERING),
            answer,
        };
        self.0.enqueue(|readers| readers.push(reader));
        answered.await.unwrap_or_else(|_| Err(late())).into()
    }
}
