//! The live reads that tell a container's restart from its pod's end. Namespaces take turns.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::sleep;

use crate::app::cluster::api::{Api, Error};
use crate::app::model::drain::hooked_pod::{HookedPod, Stage};
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::Pod;
use crate::app::model::service::Node;

const CONCURRENCY: usize = 8;
/// Before each read. It bounds a namespace's reads, and is mostly enough for the watch to make one needless.
const PAUSE: Duration = Duration::from_millis(25);

pub enum Found {
    Running,
    Terminating(Stage),
    /// It is gone or could not be read, or its Node may be shutting down, which deletes no pod.
    Unknown,
}

pub struct Reader {
    api: Api,
    /// One lock for each namespace that is reading.
    turns: parking_lot::Mutex<HashMap<Name, Arc<Mutex<()>>>>,
    places: Semaphore,
}

impl Reader {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            turns: parking_lot::Mutex::default(),
            places: Semaphore::new(CONCURRENCY),
        }
    }

    pub async fn read(&self, pod: &HookedPod) -> Found {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            turns.entry(pod.key.namespace.clone()).or_default().clone()
        };
        let _turn = turn.lock().await;
        sleep(PAUSE).await;
        let _place = self.places.acquire().await;
        self.try_read(pod).await.unwrap_or_else(|error| {
            tracing::info!(pod = %pod.key, %error, "cannot tell a hook whether its pod is terminating");
            Found::Unknown
        })
    }

    async fn try_read(&self, known: &HookedPod) -> Result<Found, Error> {
        let live = self.api.get::<Pod>(&known.key).await?;
        let live = live.filter(|pod| pod.uid == known.uid);
        let Some(pod) = live.as_ref().and_then(HookedPod::of) else {
            return Ok(Found::Unknown);
        };
        if pod.stage != Stage::Running {
            return Ok(Found::Terminating(pod.stage));
        }
        let Some(node) = pod.node else {
            return Ok(Found::Unknown);
        };
        Ok(match self.api.get::<Node>(&Key::new("", node)).await? {
            Some(node) if !node.not_ready => Found::Running,
            _ => Found::Unknown,
        })
    }
}
