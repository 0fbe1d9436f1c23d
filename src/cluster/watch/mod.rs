//! The kinds that readygate watches, as one stream of [`Change`]s.

mod backlog;
pub(crate) mod follow;
mod staleness;

use std::future::ready;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::backlog::Backlog;
use self::follow::{Source, Update, follow};
pub(crate) use self::staleness::Staleness;
use super::api::Api;
use crate::app::api::group::ReadinessGroup;
use crate::app::index::Change;
use crate::app::model::early::Slice;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::contents::Found;
use crate::app::model::service::{Namespace, Node, Service};
use crate::app::model::settings::catalog::Cloud;
use crate::app::wire::{AutoModeBinding, NetworkEndpointGroup, TargetGroupBinding, Wire};

#[derive(Debug)]
pub enum News {
    Changed(Change),
    /// One more watch has listed in full. Each says so once.
    Listed,
}

/// Is shown each change at once, however far behind the controller is.
pub type Listener = Arc<dyn Fn(&Change) + Send + Sync>;

type KeyOf<T> = fn(&T) -> Option<&Key>;
type ToChange<T> = fn(Key, Option<T>) -> Change;

/// Starts one task a kind.
pub struct Watches {
    pub api: Api,
    pub listener: Listener,
    /// To the controller.
    pub news: mpsc::Sender<News>,
    pub staleness: Staleness,
    /// They run until this is dropped.
    pub tasks: JoinSet<()>,
}

impl Watches {
    /// Every kind but the records. `on_pod` is shown each pod with its JSON, of which the controller
    /// gets only a little.
    pub fn of_objects(&mut self, on_pod: impl FnMut(&Pod, &str) + Send + 'static) {
        self.for_catalog(
            self.source::<Namespace>(|it| Some(&it.key)),
            Change::Namespace,
        );
        self.for_catalog(self.source::<Service>(|it| Some(&it.key)), Change::Service);
        self.for_catalog(
            self.source::<Balancer>(|it| Some(&it.key)),
            Change::Balancer,
        );
        self.for_catalog(
            self.source::<TargetGroupBinding>(|it| Some(&it.key)),
            |key, new| Change::Binding(Cloud::Aws, key, new),
        );
        self.for_catalog(self.source::<AutoModeBinding>(|_| None), |key, new| {
            Change::Binding(Cloud::Aws, AutoModeBinding::qualify(&key), new)
        });
        self.for_catalog(
            self.source::<NetworkEndpointGroup>(|it| Some(&it.key)),
            |key, new| Change::Binding(Cloud::Gcp, key, new),
        );
        self.for_controller(self.source::<Node>(|it| Some(&it.key)), |key, new| {
            Change::Node(key, new.map(Arc::new))
        });
        let pods = Source {
            observer: Some(Box::new(on_pod)),
            ..self.source::<Pod>(|it| Some(&it.key))
        };
        self.for_controller(pods, |key, new| {
            Change::Pod(key, new.map(Pod::bounded).map(Arc::new))
        });
        self.for_controller(self.source::<Slice>(|it| Some(&it.key)), |key, new| {
            Change::Slice(key, new.map(Arc::new))
        });
        self.for_controller(self.source::<ReadinessGroup>(|_| None), |key, new| {
            Change::Group(key, new.map(Arc::new))
        });
    }

    /// `home` is readygate's own namespace.
    pub fn of_records(&mut self, home: &str) {
        let records = Source {
            namespace: Some(home.into()),
            ..self.source::<Found>(|_| None)
        };
        self.for_catalog(records, |key, new| {
            Change::Record(key.name, new.and_then(Arc::unwrap_or_clone))
        });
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

    /// A kind of which there may be very many. Its watch waits while the controller is behind.
    fn for_controller<W: Wire>(&mut self, source: Source<W>, to_change: ToChange<W::Slim>) {
        let (listener, sender) = (self.listener.clone(), self.news.clone());
        self.tasks.spawn(follow(source, move |update| {
            let news = as_news(update, to_change);
            if let News::Changed(change) = &news {
                listener(change);
            }
            send(sender.clone(), news)
        }));
    }

    /// A kind that the webhook reads too. Its watch never waits for the controller.
    fn for_catalog<W: Wire>(&mut self, source: Source<W>, to_change: ToChange<Arc<W::Slim>>) {
        let (listener, sender) = (self.listener.clone(), self.news.clone());
        self.tasks.spawn(async move {
            let backlog = Backlog::new();
            let watch = follow(source, |update| {
                backlog.push(match update {
                    Update::Changed(key, new) => {
                        let new = new.map(Arc::new);
                        listener(&to_change(key.clone(), new.clone()));
                        Update::Changed(key, new)
                    }
                    Update::Listed => Update::Listed,
                });
                ready(())
            });
            let forward = async {
                loop {
                    send(sender.clone(), as_news(backlog.pop().await, to_change)).await;
                }
            };
            tokio::join!(watch, forward);
        });
    }
}

fn as_news<T>(update: Update<T>, to_change: ToChange<T>) -> News {
    match update {
        Update::Changed(key, new) => News::Changed(to_change(key, new)),
        Update::Listed => News::Listed,
    }
}

async fn send(sender: mpsc::Sender<News>, news: News) {
    // The receiver goes only when the controller stops, and the watches with it.
    let _ = sender.send(news).await;
}

#[cfg(test)]
mod tests;
