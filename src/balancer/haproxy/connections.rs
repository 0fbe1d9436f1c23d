//! The few lasting connections to one HAProxy, lent out for one round trip or two at a time.
//!
//! A connection outlives a reload, and then leads to the old worker. So every read begins by asking
//! the worker whether it is stopping, and a call starts again when its worker has been replaced.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::session::{Session, SessionError};
use crate::app::balancer::buffer::Buffer;
use crate::app::balancer::call::{DEADLINE, late, malformed};
use crate::app::balancer::fair::{Caller, FairQueue, Slot};
use crate::app::model::pool::listing::Failure;

/// HAProxy's default `stats maxconn` is 10, and people and exporters need some.
const CONNECTIONS: usize = 3;
/// Below the timeout that [`TIMEOUT`] sets.
const LONGEST_IDLE: Duration = Duration::from_secs(8);
/// A name or a floating address may have moved to another HAProxy.
const LONGEST_LIFE: Duration = Duration::from_secs(30);
/// However many pools ask, an HAProxy that refuses connections sees one attempt in this time.
const RECONNECT_AFTER: Duration = Duration::from_millis(25);

/// `float` gives the start time in microseconds.
const INFO: &str = "show info float";
/// So that HAProxy frees the connections of a replica whose node is lost. Its `stats timeout` may be
/// hours, and 2.6 never starts that timer if a command is already waiting when it accepts.
const TIMEOUT: &str = "set timeout cli 10";

/// One run of HAProxy: its process id and start time. A reload or a restart makes another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Worker(Arc<str>);

/// Why an attempt at a call ended.
pub enum Abort {
    /// Its connection was stale or its worker was replaced, so another attempt may well succeed.
    Stale(Failure),
    Failed(Failure),
}

impl From<Failure> for Abort {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// Makes attempts until one is not stale. Each connection may spoil one.
pub async fn retry_stale<T, F>(attempt: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Abort>>,
{
    let mut spare = CONNECTIONS;
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(Abort::Stale(_)) if spare > 0 => spare -= 1,
            Err(Abort::Stale(failure) | Abort::Failed(failure)) => return Err(failure),
        }
    }
}

pub struct Connections {
    /// A name, or an IP address without brackets.
    host: String,
    port: u16,
    queue: FairQueue,
    idle: Mutex<Vec<Connection>>,
    /// When and why a connection last failed to open.
    refusal: Mutex<Option<(Instant, Failure)>>,
}

struct Connection {
    session: Session,
    worker: Worker,
    opened: Instant,
    /// When it was last given back.
    used: Option<Instant>,
}

/// A connection, for [`DEADLINE`]. It goes back when dropped, unless a reply is still due on it.
pub struct Loan<'a> {
    connections: &'a Connections,
    /// `None` once it is known to be of no use.
    connection: Option<Connection>,
    worker: Worker,
    deadline: Instant,
    _slot: Slot,
}

impl Connections {
    pub fn new(host: String, port: u16) -> Self {
        Self {
            host,
            port,
            queue: FairQueue::new(CONNECTIONS, CONNECTIONS - 1),
            idle: Mutex::default(),
            refusal: Mutex::default(),
        }
    }

    /// Waits for the caller's turn. With `worker`, no other worker will do.
    pub async fn borrow(
        &self,
        caller: &Caller,
        worker: Option<&Worker>,
    ) -> Result<Loan<'_>, Abort> {
        let queued = Instant::now();
        let slot = self.queue.slot(caller).await;
        let deadline = Instant::now() + DEADLINE;
        let connection = match self.take_idle() {
            Some(connection) => connection,
            None => Box::pin(self.open(queued, deadline)).await?,
        };
        let mut loan = Loan {
            connections: self,
            worker: connection.worker.clone(),
            connection: Some(connection),
            deadline,
            _slot: slot,
        };
        if worker.is_some_and(|worker| *worker != loan.worker) {
            return Err(loan.discard(Abort::Stale(reloading())));
        }
        Ok(loan)
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|connection| {
            connection.opened.elapsed() < LONGEST_LIFE
                && connection
                    .used
                    .is_some_and(|used| used.elapsed() < LONGEST_IDLE)
        });
        idle.pop()
    }

    /// All who were queued when an attempt failed share its failure, and do not each wait for their own.
    async fn open(&self, queued: Instant, deadline: Instant) -> Result<Connection, Failure> {
        let refusal = self.refusal.lock().clone();
        if let Some((at, failure)) = refusal {
            if queued <= at {
                return Err(failure);
            }
            tokio::time::sleep_until(at + RECONNECT_AFTER).await;
        }
        let open = async {
            let mut session = Session::open(&self.host, self.port).await?;
            session.send(&[INFO, TIMEOUT]).await?;
            let worker = worker(&String::from_utf8_lossy(&session.reply().await?))?;
            session.reply().await?;
            Ok(Connection {
                session,
                worker,
                opened: Instant::now(),
                used: None,
            })
        };
        let opened = timeout_at(deadline, open)
            .await
            .unwrap_or_else(|_| Err(late()));
        let failure = opened.as_ref().err().cloned();
        *self.refusal.lock() = failure.map(|failure| (Instant::now(), failure));
        opened
    }
}

impl Loan<'_> {
    pub fn worker(&self) -> &Worker {
        &self.worker
    }

    /// Sends commands, and makes sure in the same round trip that the worker is not stopping.
    pub async fn send_if_current(&mut self, commands: &[&str]) -> Result<(), Abort> {
        self.send(&[&[INFO], commands].concat()).await?;
        let info = self.reply().await?;
        if field(&String::from_utf8_lossy(&info), "Stopping") == Some("1") {
            return Err(self.discard(Abort::Stale(reloading())));
        }
        Ok(())
    }

    pub async fn send(&mut self, commands: &[&str]) -> Result<(), Abort> {
        let connection = self.connection.as_mut().ok_or_else(reloading)?;
        let sent = timeout_at(self.deadline, connection.session.send(commands)).await;
        self.outcome(sent.ok())
    }

    pub async fn reply(&mut self) -> Result<Buffer, Abort> {
        let connection = self.connection.as_mut().ok_or_else(reloading)?;
        let reply = timeout_at(self.deadline, connection.session.reply()).await;
        self.outcome(reply.ok())
    }

    /// `result` is `None` when the deadline has passed.
    fn outcome<T>(&mut self, result: Option<Result<T, SessionError>>) -> Result<T, Abort> {
        let was_idle = (self.connection.as_ref()).is_some_and(|one| one.used.is_some());
        let abort = match result {
            Some(Ok(value)) => return Ok(value),
            Some(Err(SessionError::Closed(failure))) if was_idle => Abort::Stale(failure),
            Some(Err(error)) => Abort::Failed(error.into()),
            None => Abort::Failed(late()),
        };
        Err(self.discard(abort))
    }

    /// Closes the connection, and the idle ones too, which most likely have the same fault.
    fn discard(&mut self, abort: Abort) -> Abort {
        self.connection = None;
        self.connections.idle.lock().clear();
        abort
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take_if(|one| one.session.is_in_step()) {
            let used = Some(Instant::now());
            self.connections
                .idle
                .lock()
                .push(Connection { used, ..connection });
        }
    }
}

fn reloading() -> Failure {
    Failure::Unreachable("HAProxy is stopping or reloading".into())
}

fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

/// In a container the process id may be the same after a restart.
fn worker(info: &str) -> Result<Worker, Failure> {
    let pid = field(info, "Pid").ok_or_else(|| malformed(info))?;
    let started = field(info, "Start_time_sec").unwrap_or_default();
    Ok(Worker(format!("{pid} {started}").into()))
}
