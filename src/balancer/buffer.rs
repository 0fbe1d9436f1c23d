//! Memory for replies. All the balancers' replies share one budget.
//!
//! A reply that finds the budget spent waits, and one at a time may overdraw it, so that half-read
//! replies never wait for each other. The most that they hold is the budget and one [`LARGEST_REPLY`].

use std::ops::Deref;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::call::LARGEST_REPLY;
use crate::app::model::pool::listing::Failure;

/// So much of each reply is not counted, so a small one never waits. The calls at once are bounded.
const UNCOUNTED: usize = 64 << 10;

static BUDGET: Budget = Budget::new(24 << 20);

#[derive(Debug)]
struct Budget {
    bytes: Semaphore,
    overdraft: Semaphore,
}

impl Budget {
    const fn new(bytes: usize) -> Self {
        Self {
            bytes: Semaphore::const_new(bytes),
            overdraft: Semaphore::const_new(1),
        }
    }
}

/// One reply's part of the budget, until it is dropped.
#[derive(Debug)]
pub struct Allowance {
    budget: &'static Budget,
    size: usize,
    bytes: Vec<SemaphorePermit<'static>>,
    overdraft: Option<SemaphorePermit<'static>>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self::of(&BUDGET)
    }
}

impl Allowance {
    fn of(budget: &'static Budget) -> Self {
        Self {
            budget,
            size: 0,
            bytes: Vec::new(),
            overdraft: None,
        }
    }

    /// Waits until there is room for `more` bytes.
    pub async fn grow(&mut self, more: usize) {
        self.size += more;
        while self.overdraft.is_none() && self.size > (self.bytes.len() + 1) * UNCOUNTED {
            tokio::select! {
                biased;
                bytes = self.budget.bytes.acquire_many(UNCOUNTED as u32) => self.bytes.extend(bytes),
                overdraft = self.budget.overdraft.acquire() => self.overdraft = overdraft.ok(),
            }
        }
    }
}

/// A reply's bytes. Drop one before reading the next, which may wait for its room.
#[derive(Debug, Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    allowance: Allowance,
}

#[derive(Debug)]
pub(crate) struct Oversized;

impl From<Oversized> for Failure {
    fn from(_: Oversized) -> Self {
        Self::Unreachable(format!("the reply is over {} MiB", LARGEST_REPLY >> 20))
    }
}

impl Buffer {
    pub async fn push(&mut self, chunk: &[u8]) -> Result<(), Oversized> {
        if self.bytes.len() + chunk.len() > LARGEST_REPLY {
            return Err(Oversized);
        }
        self.allowance.grow(chunk.len()).await;
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub fn truncate(&mut self, length: usize) {
        self.bytes.truncate(length);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn many_large_replies_all_finish_within_the_budget() {
        const MIB: usize = 1 << 20;
        static BUDGET: Budget = Budget::new(8 * MIB);
        let (held, most) = (Cell::new(0), Cell::new(0));
        let read = async |_| {
            let mut allowance = Allowance::of(&BUDGET);
            for _ in 0..4 {
                allowance.grow(MIB).await;
                held.set(held.get() + MIB);
                most.set(most.get().max(held.get()));
                tokio::task::yield_now().await;
            }
            held.set(held.get() - 4 * MIB);
        };
        join_all((0..50).map(read)).await;
        assert!((4 * MIB..=12 * MIB).contains(&most.get()), "{}", most.get());
    }

    #[tokio::test]
    async fn a_small_reply_never_waits() {
        static SPENT: Budget = Budget::new(0);
        let mut overdrawn = Allowance::of(&SPENT);
        overdrawn.grow(LARGEST_REPLY).await;
        let mut small = Allowance::of(&SPENT);
        assert!(small.grow(UNCOUNTED).now_or_never().is_some());
        assert!(small.grow(1).now_or_never().is_none());
    }
}
