//! The right to write, which ends by itself unless the Lease is renewed.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

/// Asked immediately before every write, to the cluster or to a balancer.
///
/// It holds a deadline and not a flag, so a process that was frozen past its Lease finds it shut
/// when it wakes, before any other task has had the time to notice.
#[derive(Clone, Debug, Default)]
pub struct Fence(Arc<watch::Sender<Option<Term>>>);

#[derive(Clone, Copy, Debug)]
struct Term {
    began: Instant,
    until: Instant,
}

/// The Lease is not held.
#[derive(Debug, thiserror::Error)]
#[error("this replica does not hold the Lease")]
pub struct NotLeader;

impl Fence {
    /// Allows writes until `until`. After a lapse this begins a new term.
    pub fn hold_until(&self, until: Instant) {
        let began = self.term().unwrap_or_else(Instant::now);
        self.0.send_replace(Some(Term { began, until }));
    }

    /// Forbids writes now.
    pub fn give_up(&self) {
        self.0.send_replace(None);
    }

    /// Whether a write may start now.
    pub fn check(&self) -> Result<(), NotLeader> {
        self.term().map(drop).ok_or(NotLeader)
    }

    /// When the current unbroken term began. State from another term is not to be trusted.
    pub fn term(&self) -> Option<Instant> {
        let term = (*self.0.borrow())?;
        (Instant::now() < term.until).then_some(term.began)
    }

    /// Resolves once [`term`](Self::term) is no longer `known`.
    pub async fn term_differs_from(&self, known: Option<Instant>) {
        let mut changes = self.0.subscribe();
        loop {
            let until = changes.borrow_and_update().map(|term| term.until);
            if self.term() != known {
                return;
            }
            match until.filter(|_| known.is_some()) {
                Some(until) => drop(tokio::time::timeout_at(until.into(), changes.changed()).await),
                None => drop(changes.changed().await),
            }
        }
    }
}
