//! The pods that have the hook, by UID. The pod watch fills it on every replica, for the hook's port.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::RwLock;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use crate::app::index::Change;
use crate::app::model::drain::hooked_pod::HookedPod;
use crate::app::model::key::{Key, Name};

#[derive(Clone, Default)]
pub(crate) struct HookedPods(Arc<RwLock<Table>>);

#[derive(Default)]
struct Table {
    uids: HashMap<Key, Name>,
    entries: HashMap<Name, Arc<Entry>>,
}

/// A pod, and what bounds the work that its hook can make.
pub(crate) struct Entry {
    pub pod: watch::Sender<HookedPod>,
    /// Held by the one question that may wait. It is when the pod may next be read live.
    pub turn: Mutex<Instant>,
    /// A live read found it terminating, whatever the watch says.
    pub seen_terminating: AtomicBool,
    pub reported: AtomicBool,
}

impl HookedPods {
    pub fn notice(&self, change: &Change) {
        if let Change::Pod(key, new) = change {
            self.set(key, new.as_deref().and_then(HookedPod::of));
        }
    }

    /// `None` for a pod that is gone, or has no hook.
    pub fn set(&self, key: &Key, pod: Option<HookedPod>) {
        let table = &mut *self.0.write();
        if let Some(old) = table.uids.remove(key)
            && pod.as_ref().is_none_or(|pod| pod.uid != old)
        {
            table.entries.remove(&old);
        }
        let Some(pod) = pod else { return };
        table.uids.insert(pod.key.clone(), pod.uid.clone());
        if let Some(entry) = table.entries.get(&pod.uid) {
            entry.pod.send_replace(pod);
            return;
        }
        let uid = pod.uid.clone();
        let entry = Entry {
            pod: watch::Sender::new(pod),
            turn: Mutex::new(Instant::now()),
            seen_terminating: AtomicBool::new(false),
            reported: AtomicBool::new(false),
        };
        table.entries.insert(uid, Arc::new(entry));
    }

    pub fn get(&self, uid: &str) -> Option<Arc<Entry>> {
        self.0.read().entries.get(uid).cloned()
    }
}
