//! Lists one kind and then watches it, for ever: relists, missed deletions and failures included.
//!
//! kube's watcher would hold a whole page of a list in memory, twice. This holds one object.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, info, warn};

use super::Staleness;
use crate::app::cluster::api::{Api, Error, Query, api_resource};
use crate::app::model::key::Key;
use crate::app::wire::Wire;
use crate::app::wire::json::{Object, Text};

const PAGE_SIZE: u32 = 100;
const WATCH_SECONDS: u32 = 60;
/// The API server ends a watch, and gives up on a page, after a minute. So a connection that is
/// silent for longer is dead.
const PATIENCE: Duration = Duration::from_secs(65);
/// A watch that is going to be refused still begins with a 200, so it counts only once it has lasted.
const WORKS_AFTER: Duration = Duration::from_secs(1);
const LOOK_FOR_CRD: Duration = Duration::from_secs(5);

/// What a sink is told.
#[derive(Debug, PartialEq)]
pub(crate) enum Update<T> {
    /// An object as it is now; `None` if it is gone.
    Changed(Key, Option<T>),
    /// The first list is complete. It is said once.
    Listed,
}

/// What to follow.
pub(crate) struct Source<W: Wire> {
    pub api: Api,
    /// `None` for every namespace.
    pub namespace: Option<String>,
    /// The key inside an object, if it has one. Sharing it saves a copy of each name.
    pub key_of: fn(&W::Slim) -> Option<&Key>,
    pub staleness: Staleness,
    pub observer: Option<Observer<W::Slim>>,
}

/// Is shown each object with its JSON, before the sink is.
type Observer<T> = Box<dyn FnMut(&T, &str) + Send>;

/// Hands every change to `sink`, and reads on only when that is done. It never returns.
pub(crate) async fn follow<W: Wire, F: Future<Output = ()>>(
    source: Source<W>,
    sink: impl FnMut(Update<W::Slim>) -> F,
) {
    let Source {
        api,
        namespace,
        key_of,
        staleness,
        observer,
    } = source;
    let (kind, resource) = (W::RESOURCE.kind, W::WATCH);
    let query = Query {
        resource: api_resource(W::RESOURCE),
        namespace: namespace.unwrap_or_default(),
        labels: W::RESOURCE.labels.map(Into::into),
        page_size: PAGE_SIZE,
        patience: PATIENCE,
    };
    let mut follower = Follower::<W, _> {
        sink,
        key_of,
        observer,
        known: HashMap::new(),
        version: None,
        listed: false,
    };
    let mut backoff = Backoff::default();
    loop {
        let result = match follower.version.clone() {
            None => follower.list(&api, &query).await,
            Some(version) => {
                let works = || staleness.recovered(resource);
                follower.watch(&api, &query, &version, works).await
            }
        };
        let Err(error) = result else { continue };
        if W::RESOURCE.optional && error.is_not_found() {
            follower.begin_list();
            follower.end_list().await;
            staleness.recovered(resource);
            sleep(LOOK_FOR_CRD).await;
            continue;
        }
        let call = if follower.version.is_some() {
            "watch"
        } else {
            "list"
        };
        match &error {
            Error::Timeout => warn!(kind, "a {call} got no answer; starting it again"),
            _ => warn!(kind, %error, "a {call} failed; trying again"),
        }
        if call == "watch" && needs_list(&error) {
            follower.version = None;
        } else if !W::RESOURCE.optional {
            // Another product's broken CRD would fail on every replica, and leave none to lead.
            staleness.failed(resource);
        }
        sleep(backoff.next()).await;
    }
}

/// Whether the API server no longer has the history to go on from, or does not have it yet, as
/// after a restore. That is routine, and no failure.
fn needs_list(error: &Error) -> bool {
    matches!(error, Error::Call(kube::Error::Api(status))
        if status.code == 410 || status.message.contains("Too large resource version"))
}

struct Follower<W: Wire, S> {
    sink: S,
    key_of: fn(&W::Slim) -> Option<&Key>,
    observer: Option<Observer<W::Slim>>,
    /// Each key that was passed on, and whether the list in progress has yet to show it.
    known: HashMap<Key, bool>,
    /// The `resourceVersion` to watch from; `None` while a list is needed.
    version: Option<String>,
    listed: bool,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    object: &'a RawValue,
}

impl<W: Wire, S: FnMut(Update<W::Slim>) -> F, F: Future<Output = ()>> Follower<W, S> {
    async fn list(&mut self, api: &Api, query: &Query) -> Result<(), Error> {
        self.begin_list();
        let mut list = api.open_list(query).await?;
        while let Some(json) = list.next().await? {
            self.apply(json).await?;
        }
        let version = list.version();
        self.version = Some(version.ok_or_else(|| broken("a list has no resourceVersion"))?);
        self.end_list().await;
        info!(
            kind = W::RESOURCE.kind,
            objects = self.known.len(),
            "listed"
        );
        Ok(())
    }

    fn begin_list(&mut self) {
        self.version = None;
        for unseen in self.known.values_mut() {
            *unseen = true;
        }
    }

    async fn end_list(&mut self) {
        let gone: Vec<_> = self.known.extract_if(|_, unseen| *unseen).collect();
        for (key, _) in gone {
            (self.sink)(Update::Changed(key, None)).await;
        }
        if !std::mem::replace(&mut self.listed, true) {
            (self.sink)(Update::Listed).await;
        }
    }

    /// Reads one watch to its end, and calls `works` once it has lasted.
    async fn watch(
        &mut self,
        api: &Api,
        query: &Query,
        version: &str,
        works: impl Fn(),
    ) -> Result<(), Error> {
        let mut watch = api.open_watch(query, version, WATCH_SECONDS).await?;
        let mut reading = pin!(async {
            while let Some(json) = watch.next().await? {
                self.take_event(json).await?;
            }
            Ok(())
        });
        match timeout(WORKS_AFTER, &mut reading).await {
            Ok(result) => result.and(Err(broken("the watch ended as soon as it began"))),
            Err(_) => {
                works();
                reading.await
            }
        }
    }

    async fn take_event(&mut self, json: &str) -> Result<(), Error> {
        let event: Event = serde_json::from_str(json)?;
        let json = event.object.get();
        if &*event.kind == "ERROR" {
            return Err(kube::Error::Api(serde_json::from_str(json)?).into());
        }
        let metadata = serde_json::from_str::<Object>(json)?.metadata;
        match &*event.kind {
            "ADDED" | "MODIFIED" => self.apply(json).await?,
            "DELETED" => {
                let key = metadata.key();
                self.known.remove(&key);
                (self.sink)(Update::Changed(key, None)).await;
            }
            // A bookmark has only a version.
            _ => {}
        }
        self.version = metadata.resource_version.as_deref().map(Into::into);
        Ok(())
    }

    /// An object that cannot be read does not fail its list, which would be retried for ever.
    async fn apply(&mut self, json: &str) -> Result<(), Error> {
        let decoded = W::decode(json);
        let key = match decoded.as_ref().ok().and_then(self.key_of) {
            Some(key) => key.clone(),
            None => serde_json::from_str::<Object>(json)?.metadata.key(),
        };
        // `insert` alone would keep the old key, and with it the old object's copy of the name.
        self.known.remove(&key);
        self.known.insert(key.clone(), false);
        if let (Some(observer), Ok(object)) = (&mut self.observer, &decoded) {
            observer(object, json);
        }
        match decoded {
            Ok(object) => (self.sink)(Update::Changed(key, Some(object))).await,
            Err(error) => {
                error!(kind = W::RESOURCE.kind, object = %key, %error, "cannot read an object; keeping what was known of it");
            }
        }
        Ok(())
    }
}

fn broken(why: &str) -> Error {
    kube::Error::ReadEvents(std::io::Error::other(why)).into()
}

/// Short, because the webhook answers from a cache that goes stale meanwhile.
#[derive(Default)]
struct Backoff(Option<(Instant, Duration)>);

impl Backoff {
    fn next(&mut self) -> Duration {
        let recent = self
            .0
            .filter(|(at, _)| at.elapsed() < Duration::from_secs(30));
        let delay = recent.map_or(Duration::from_millis(100), |(_, delay)| {
            (delay * 2).min(Duration::from_secs(2))
        });
        self.0 = Some((Instant::now(), delay));
        delay
    }
}
