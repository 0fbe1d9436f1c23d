//! One task an HAProxy, which notices a reload and says which backends have changed.
//!
//! A pool with nothing left to do makes no call of its own until this task wakes it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::connections::{Abort, Connections, Worker, retry_stale};
use super::digest::{self, Digest};
use crate::app::balancer::call::pause_after;
use crate::app::balancer::fair::Caller;

/// How often HAProxy is asked whether it has been reloaded.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// Up to so many backends are asked for by name. For more, one reply with all of them costs less.
const BY_NAME: usize = 16;

/// A backend, as a call last saw it.
pub struct Seen {
    pub backend: String,
    pub worker: Worker,
    /// `None` if there was no such backend.
    pub digest: Option<Digest>,
}

pub struct Watcher {
    pub connections: Arc<Connections>,
    /// To the task, which starts at the first use and ends with this.
    task: OnceLock<mpsc::UnboundedSender<Watch>>,
}

struct Watch {
    seen: Seen,
    period: Duration,
    due: Instant,
    /// Dropping it wakes the pool.
    waker: oneshot::Sender<()>,
}

impl Watcher {
    pub fn new(connections: Connections) -> Self {
        Self {
            connections: connections.into(),
            task: OnceLock::new(),
        }
    }

    /// Resolves when the backend may differ from what was `seen`. It looks once a `period`, and
    /// at once after a reload.
    pub async fn changed(&self, seen: Seen, period: Duration) {
        let task = self.task.get_or_init(|| {
            let (sender, arrivals) = mpsc::unbounded_channel();
            tokio::spawn(run(self.connections.clone(), arrivals));
            sender
        });
        let (waker, woken) = oneshot::channel();
        let _ = task.send(Watch {
            seen,
            period,
            due: Instant::now(),
            waker,
        });
        let _ = woken.await;
    }
}

async fn run(connections: Arc<Connections>, mut arrivals: mpsc::UnboundedReceiver<Watch>) {
    let mut task = Task {
        connections,
        watches: Vec::new(),
        epoch: Instant::now(),
        resting_until: Instant::now(),
    };
    let mut next = None::<Instant>;
    loop {
        tokio::select! {
            biased;
            () = sleep_until(next.unwrap_or(task.epoch)), if next.is_some() => {
                task.look().await;
                next = task.watches.iter().map(|watch| watch.due).min().map(|due| task.wake_for(due));
            }
            arrival = arrivals.recv() => {
                let Some(mut watch) = arrival else { return };
                watch.due = next_beat(task.epoch, watch.period);
                next = next.into_iter().chain([task.wake_for(watch.due)]).min();
                task.watches.push(watch);
            }
        }
    }
}

/// The next multiple of `period` since `epoch`. So the watches that have one period fall due together.
fn next_beat(epoch: Instant, period: Duration) -> Instant {
    let now = Instant::now();
    let into_period = (now - epoch).as_nanos() % period.as_nanos().max(1);
    now + period - Duration::from_nanos(into_period as u64)
}

struct Task {
    connections: Arc<Connections>,
    watches: Vec<Watch>,
    epoch: Instant,
    /// After a large reply, only a reload makes it read backends before this.
    resting_until: Instant,
}

impl Task {
    fn wake_for(&self, due: Instant) -> Instant {
        due.max(self.resting_until)
            .min(next_beat(self.epoch, HEARTBEAT))
    }

    /// Wakes the pools that have changed. A pool is also woken when that cannot be told, so that
    /// its own call finds out why.
    async fn look(&mut self) {
        self.watches.retain(|watch| !watch.waker.is_closed());
        if self.watches.is_empty() {
            return;
        }
        let Ok(worker) = retry_stale(|| current_worker(&self.connections)).await else {
            return self.watches.clear();
        };
        let now = Instant::now();
        let is_due = |watch: &mut Watch| {
            watch.seen.worker != worker || watch.due.max(self.resting_until) <= now
        };
        let due: Vec<_> = self.watches.extract_if(.., is_due).collect();
        if due.is_empty() {
            return;
        }
        let backends: Vec<_> = due.iter().map(|watch| &*watch.seen.backend).collect();
        let Ok((digests, bytes)) = retry_stale(|| digests(&self.connections, &backends)).await
        else {
            return;
        };
        self.resting_until = now + pause_after(bytes);
        for (mut watch, digest) in due.into_iter().zip(digests) {
            if watch.seen.digest == digest {
                watch.seen.worker = worker.clone();
                watch.due = next_beat(self.epoch, watch.period);
                self.watches.push(watch);
            }
        }
    }
}

async fn current_worker(connections: &Connections) -> Result<Worker, Abort> {
    let mut loan = connections.borrow(&Caller::default(), None).await?;
    loan.send_if_current(&[]).await?;
    Ok(loan.worker().clone())
}

/// Each backend's digest, and how many bytes that took.
async fn digests(
    connections: &Connections,
    backends: &[&str],
) -> Result<(Vec<Option<Digest>>, usize), Abort> {
    let mut loan = connections.borrow(&Caller::default(), None).await?;
    if backends.len() <= BY_NAME {
        let commands: Vec<_> = backends
            .iter()
            .map(|name| format!("show servers state {name}"))
            .collect();
        loan.send(&commands.iter().map(String::as_str).collect::<Vec<_>>())
            .await?;
        let (mut digests, mut bytes) = (Vec::new(), 0);
        for _ in backends {
            let reply = loan.reply().await?;
            bytes += reply.len();
            digests.push(Digest::of(&String::from_utf8_lossy(&reply))?);
        }
        return Ok((digests, bytes));
    }

    // The second reply does not tell an empty backend from one that does not exist.
    loan.send(&["show backend", "show servers state"]).await?;
    let mut found: HashMap<&str, Option<Digest>> =
        backends.iter().map(|name| (*name, None)).collect();
    for name in String::from_utf8_lossy(&loan.reply().await?).lines() {
        if let Some(digest) = found.get_mut(name) {
            *digest = Some(Digest::default());
        }
    }
    let reply = loan.reply().await?;
    for (name, server) in digest::servers(&String::from_utf8_lossy(&reply))? {
        if let Some(Some(digest)) = found.get_mut(name) {
            digest.add(server);
        }
    }
    let digests = backends
        .iter()
        .map(|name| found.get(name).copied().flatten());
    Ok((digests.collect(), reply.len()))
}
