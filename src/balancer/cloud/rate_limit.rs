//! One rate limit for all the pools of a Balancer: namespaces take turns, and it slows down when throttled.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::app::balancer::fair::{Caller, FairQueue};

/// Calls a second that throttling never takes away.
const FLOOR: f64 = 1.0;
/// Calls a second that each answered call wins back.
const RECOVERY: f64 = 0.05;

/// Spaces calls evenly. A caller that gives up waiting costs the others nothing.
#[derive(Debug)]
pub struct RateLimit {
    rate: Mutex<Rate>,
    /// Whoever holds its one slot makes the next call.
    queue: FairQueue,
    /// When the last call began.
    last: Mutex<Option<Instant>>,
}

/// Leave to make one call.
#[derive(Clone, Copy, Debug)]
pub struct Turn(Instant);

impl RateLimit {
    /// Starts at `ceiling` calls a second, and never exceeds it.
    pub fn new(ceiling: f64) -> Self {
        Self {
            rate: Rate::new(ceiling).into(),
            queue: FairQueue::new(1, 1),
            last: Default::default(),
        }
    }

    /// Waits until a call may start.
    pub async fn turn(&self, caller: &Caller) -> Turn {
        let _next = self.queue.slot(caller).await;
        let last = *self.last.lock();
        if let Some(last) = last {
            let due = last + self.rate.lock().gap();
            tokio::time::sleep_until(due).await;
        }
        Turn(*self.last.lock().insert(Instant::now()))
    }

    /// The call was not throttled.
    pub fn accepted(&self) {
        self.rate.lock().recover();
    }

    /// The call was throttled.
    pub fn throttled(&self, turn: Turn) {
        self.rate.lock().cut(turn.0, Instant::now());
    }
}

/// Additive increase and multiplicative decrease, which shares an account's limit with its other users.
#[derive(Debug)]
struct Rate {
    per_second: f64,
    ceiling: f64,
    last_cut: Option<Instant>,
}

impl Rate {
    fn new(ceiling: f64) -> Self {
        Self {
            per_second: ceiling,
            ceiling,
            last_cut: None,
        }
    }

    fn gap(&self) -> Duration {
        Duration::from_secs_f64(self.per_second.recip())
    }

    fn recover(&mut self) {
        self.per_second = (self.per_second + RECOVERY).min(self.ceiling);
    }

    /// A call that began before the last cut says nothing about the present rate.
    fn cut(&mut self, began: Instant, now: Instant) {
        if self.last_cut.is_none_or(|cut| began > cut) {
            self.per_second = (self.per_second / 2.0).max(FLOOR);
            self.last_cut = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[test]
    fn a_burst_of_refusals_halves_the_rate_once() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut rate = Rate::new(10.0);
        rate.cut(at(0), at(300));
        rate.cut(at(100), at(400));
        assert_eq!(rate.gap(), Duration::from_millis(200));
        rate.cut(at(500), at(600));
        assert_eq!(rate.gap(), Duration::from_millis(400));
    }

    #[test]
    fn the_rate_stays_between_its_floor_and_its_ceiling() {
        let start = Instant::now();
        let mut rate = Rate::new(10.0);
        for second in 0..50 {
            let now = start + Duration::from_secs(second);
            rate.cut(now, now);
        }
        assert_eq!(rate.gap(), Duration::from_secs(1));
        for _ in 0..500 {
            rate.recover();
        }
        assert_eq!(rate.gap(), Duration::from_millis(100));
    }

    #[tokio::test(start_paused = true)]
    async fn reads_are_spaced_in_order_and_an_urgent_call_waits_for_one_at_most() {
        let limit = RateLimit::new(20.0);
        limit.turn(&Caller::default()).await;
        let callers = [false, false, false, true].map(|urgent| Caller {
            urgent,
            ..Caller::default()
        });
        let turns = join_all(callers.iter().map(|caller| limit.turn(caller))).await;
        let served = [0, 3, 1, 2].map(|caller| turns[caller].0);
        for pair in served.windows(2) {
            assert!(pair[1] >= pair[0] + Duration::from_millis(50), "{turns:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_gives_up_takes_no_turn() {
        let limit = RateLimit::new(1.0);
        let first = limit.turn(&Caller::default()).await;
        assert!(limit.turn(&Caller::default()).now_or_never().is_none());
        assert_eq!(*limit.last.lock(), Some(first.0));
    }
}
