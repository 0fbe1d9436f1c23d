//! The kinds that readygate watches, as one stream of [`Change`]s.

mod backlog;
pub(crate) mod follow;
mod staleness;

use std::future::ready;
use std::sync::Arc;

use kube::Client;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::backlog::Backlog;
use self::follow::{Source, Update, follow};
pub(crate) use self::staleness::Staleness;
use super::SharedCatalog;
use super::api::Api;
use super::hooked::HookedPods;
use crate::app::api::group::ReadinessGroup;
use crate::app::index::{self, Change};
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::contents::Found;
use crate::app::model::service::{Namespace, Node, Service};
use crate::app::model::settings::catalog::{Catalog, Cloud};
use crate::app::wire::hook::{WithExtras, WithHook};
use crate::app::wire::slice::SliceWithSource;
use crate::app::wire::watched_pod::WatchedPod;
use crate::app::wire::{AutoModeBinding, NetworkEndpointGroup, TargetGroupBinding, Wire};

#[derive(Debug)]
pub enum News {
    Changed(Change),
    /// One more watch has listed in full. Each says so once.
    Listed,
}

/// Starts one task a kind. They run until the set is dropped.
pub fn start(client: &Client, catalog: &SharedCatalog, news: &mpsc::Sender<News>) -> JoinSet<()> {
    let as_news = |item| match item {
        Item::Changed(update) => update.into_change().map(News::Changed),
        Item::Listed => Some(News::Listed),
    };
    Watches::new(client, catalog, news, as_news, &Staleness::default())
        .of_objects(HookedPods::default(), |_, _| {})
}

/// As [`News`], with all that the controller needs.
#[derive(Debug)]
pub(crate) enum Item {
    Changed(index::Update),
    Listed,
}

/// As [`start`], and watches the records in `home` too. `staleness` is told of the watches that fail,
/// and `hooked` of the pods that have the hook. `on_pod` is shown each pod with its JSON, of which the
/// controller gets only a little.
pub(crate) fn start_all(
    client: &Client,
    home: &str,
    catalog: &SharedCatalog,
    items: &mpsc::Sender<Item>,
    staleness: &Staleness,
    hooked: HookedPods,
    on_pod: impl FnMut(&Pod, &str) + Send + 'static,
) -> JoinSet<()> {
    let mut watches = Watches::new(client, catalog, items, Some, staleness);
    let records = Source {
        namespace: Some(home.into()),
        ..watches.source::<Found>(|_| None)
    };
    watches.for_catalog(records, |key, new| {
        index::Update::Record(key.name, new.and_then(Arc::unwrap_or_clone))
    });
    watches.of_objects(hooked, on_pod)
}

struct Watches<'a, T> {
    api: Api,
    catalog: &'a SharedCatalog,
    outlet: Outlet<T>,
    staleness: &'a Staleness,
    tasks: JoinSet<()>,
}

/// The channel to the controller, and how an item is put for it.
struct Outlet<T> {
    sender: mpsc::Sender<T>,
    convert: fn(Item) -> Option<T>,
}

type KeyOf<T> = fn(&T) -> Option<&Key>;
type ToUpdate<T> = fn(Key, Option<T>) -> index::Update;

impl<T> Outlet<T> {
    fn send<S>(
        &self,
        update: Update<S>,
        to_update: ToUpdate<S>,
    ) -> impl Future<Output = ()> + use<T, S> {
        let item = (self.convert)(match update {
            Update::Changed(key, new) => Item::Changed(to_update(key, new)),
            Update::Listed => Item::Listed,
        });
        let sender = self.sender.clone();
        async move {
            if let Some(item) = item {
                // The receiver goes only when the controller stops, and these tasks with it.
                let _ = sender.send(item).await;
            }
        }
    }
}

impl<'a, T: Send + 'static> Watches<'a, T> {
    fn new(
        client: &Client,
        catalog: &'a SharedCatalog,
        sender: &mpsc::Sender<T>,
        convert: fn(Item) -> Option<T>,
        staleness: &'a Staleness,
    ) -> Self {
        Self {
            api: Api::new(client.clone(), None),
            catalog,
            outlet: Outlet {
                sender: sender.clone(),
                convert,
            },
            staleness,
            tasks: JoinSet::new(),
        }
    }

    fn of_objects(
        mut self,
        hooked: HookedPods,
        on_pod: impl FnMut(&Pod, &str) + Send + 'static,
    ) -> JoinSet<()> {
        use index::Update::Object;
        self.for_catalog_with(
            self.source::<WithExtras<Namespace>>(|it| Some(&it.0.key)),
            |key, new| Object(Change::Namespace(key, new.map(|new| new.0.clone()))),
            |catalog, key, new| catalog.set_extras(key, new.1),
        );
        self.for_catalog_with(
            self.source::<WithExtras<Service>>(|it| Some(&it.0.key)),
            |key, new| Object(Change::Service(key, new.map(|new| new.0.clone()))),
            |catalog, key, new| catalog.set_extras(key, new.1),
        );
        self.for_catalog(self.source::<Balancer>(|it| Some(&it.key)), |key, new| {
            Object(Change::Balancer(key, new))
        });
        self.for_catalog(
            self.source::<TargetGroupBinding>(|it| Some(&it.key)),
            |key, new| Object(Change::Binding(Cloud::Aws, key, new)),
        );
        self.for_catalog(self.source::<AutoModeBinding>(|_| None), |key, new| {
            Object(Change::Binding(
                Cloud::Aws,
                AutoModeBinding::qualify(&key),
                new,
            ))
        });
        self.for_catalog(
            self.source::<NetworkEndpointGroup>(|it| Some(&it.key)),
            |key, new| Object(Change::Binding(Cloud::Gcp, key, new)),
        );
        self.for_controller::<Node>(
            |it| Some(&it.key),
            |key, new| Object(Change::Node(key, new.map(Arc::new))),
        );
        self.for_pods(hooked, on_pod);
        self.for_controller::<SliceWithSource>(|it| Some(&it.0.key), index::Update::slice);
        self.for_controller::<ReadinessGroup>(
            |_| None,
            |key, new| Object(Change::Group(key, new.map(Arc::new))),
        );
        self.tasks
    }

    fn source<W: Wire>(&self, key_of: KeyOf<W::Slim>) -> Source<W> {
        Source {
            api: self.api.clone(),
            namespace: None,
            key_of,
            staleness: self.staleness.clone(),
            observer: None,
        }
    }

    fn outlet(&self) -> Outlet<T> {
        Outlet {
            sender: self.outlet.sender.clone(),
            convert: self.outlet.convert,
        }
    }

    /// A kind that only the controller reads. Its watch waits while the controller is behind.
    fn for_controller<W: Wire>(&mut self, key_of: KeyOf<W::Slim>, to_update: ToUpdate<W::Slim>) {
        let (source, outlet) = (self.source::<W>(key_of), self.outlet());
        self.tasks
            .spawn(follow(source, move |update| outlet.send(update, to_update)));
    }

    /// As a kind for the controller, and the hook's port hears of its pods first.
    fn for_pods(
        &mut self,
        hooked: HookedPods,
        mut on_pod: impl FnMut(&Pod, &str) + Send + 'static,
    ) {
        let mut source = self.source::<WithHook<WatchedPod>>(|(it, _)| Some(&it.0.key));
        source.observer = Some(Box::new(move |(it, _), json| on_pod(&it.0, json)));
        let outlet = self.outlet();
        self.tasks.spawn(follow(source, move |mut update| {
            if let Update::Changed(key, new) = &mut update {
                hooked.set(key, new.as_mut().and_then(|new| new.1.take()));
            }
            outlet.send(update, |key, new| {
                index::Update::pod(key, new.map(|new| new.0))
            })
        }));
    }

    /// A kind that the webhook reads too. Its watch writes the catalog and never waits for the controller.
    fn for_catalog<W: Wire>(&mut self, source: Source<W>, to_update: ToUpdate<Arc<W::Slim>>) {
        self.for_catalog_with(source, to_update, |_, _, _| {});
    }

    /// `complete` gives the catalog what the update cannot carry.
    fn for_catalog_with<W: Wire>(
        &mut self,
        source: Source<W>,
        to_update: ToUpdate<Arc<W::Slim>>,
        complete: fn(&mut Catalog, &Key, &W::Slim),
    ) {
        let (catalog, outlet) = (self.catalog.clone(), self.outlet());
        self.tasks.spawn(async move {
            let backlog = Backlog::new();
            let watch = follow(source, |update| {
                backlog.push(match update {
                    Update::Changed(key, new) => {
                        let new = new.map(Arc::new);
                        let catalog = &mut catalog.write();
                        to_update(key.clone(), new.clone()).apply_to(catalog);
                        if let Some(new) = &new {
                            complete(catalog, &key, new);
                        }
                        Update::Changed(key, new)
                    }
                    Update::Listed => Update::Listed,
                });
                ready(())
            });
            let forward = async {
                loop {
                    outlet.send(backlog.pop().await, to_update).await;
                }
            };
            tokio::join!(watch, forward);
        });
    }
}

#[cfg(test)]
mod tests;
