//! The places in which questions wait. A namespace gets one only while it holds fewer than are free,
//! so however many of its hooks ask, half are left for the next.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::app::model::key::Name;

/// Half of a listener's connections. Further questions are answered at once.
const PLACES: usize = 512;

#[derive(Default)]
pub struct Places(Mutex<Taken>);

#[derive(Default)]
struct Taken {
    all: usize,
    by_namespace: HashMap<Name, usize>,
}

pub struct Place<'a>(&'a Places, Name);

impl Places {
    pub fn take(&self, namespace: &Name) -> Option<Place<'_>> {
        let mut taken = self.0.lock();
        let own = taken.by_namespace.get(namespace).copied().unwrap_or(0);
        (own < PLACES - taken.all).then(|| {
            taken.all += 1;
            taken.by_namespace.insert(namespace.clone(), own + 1);
            Place(self, namespace.clone())
        })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut taken = self.0.0.lock();
        taken.all -= 1;
        if let Some(own @ 2..) = taken.by_namespace.remove(&self.1) {
            taken.by_namespace.insert(self.1.clone(), own - 1);
        }
    }
}
