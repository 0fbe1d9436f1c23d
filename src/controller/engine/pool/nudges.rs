//! Wakes the AWS controller, which registers a pod whose containers are ready only once something does.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::app::clock::{self, after};
use crate::app::controller::engine::context::Context;
use crate::app::controller::protocol::{Subject, Write};
use crate::app::model::key::Key;

const INTERVAL: Duration = Duration::from_secs(5);

/// When each TargetGroupBinding was last nudged, for as long as that matters.
#[derive(Debug, Default)]
pub(crate) struct Nudges(HashMap<Key, Timestamp>);

impl Nudges {
    /// For a pod that the binding's pool lacks. The pod is reconciled again when the next nudge is due.
    pub fn nudge(&mut self, binding: Key, cx: &mut Context<'_>) {
        let last = self.0.get(&binding);
        if !last.is_some_and(|last| cx.waits_until(after(*last, INTERVAL))) {
            self.0.insert(binding.clone(), cx.now);
            let work = Subject::Nudge(binding.clone()).into();
            cx.outbox.offer(
                &work,
                Some(Write::Nudge(binding).into()),
                cx.index.seen,
                cx.now,
            );
            cx.wake_at(after(cx.now, INTERVAL));
        }
    }

    pub fn request_ended(&mut self, binding: &Key, now: Timestamp) {
        self.0
            .retain(|_, last| clock::between(*last, now) < INTERVAL);
        self.0.insert(binding.clone(), now);
    }
}
