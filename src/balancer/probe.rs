//! The built-in balancer: the controller itself calls one port of one pod, across the pod network.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{CONNECTION, HOST, USER_AGENT};
use http::uri::PathAndQuery;
use http::{Request, StatusCode};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::call::{DEADLINE, cause};
use super::fair::{Caller, FairQueue};
use super::{Answer, Call, Instance, Pool};
use crate::app::model::pool::listing::{Failure, Listing, State};

const SUCCESSES_WANTED: u8 = 3;

/// The sockets of all probes: far fewer than the usual limit of 1,024 open files.
static SOCKETS: LazyLock<FairQueue> = LazyLock::new(|| FairQueue::new(256, 32));
/// An attempt keeps its place among [`SOCKETS`] for at least this long, which bounds the attempts a second.
const SUCCESS_TAKES: Duration = Duration::from_millis(20);
const FAILURE_TAKES: Duration = Duration::from_millis(200);

/// What a request line cannot carry as it is.
const UNFIT: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'`');

/// Judges one port of one pod. Each [`read`](Instance::read) is one attempt.
#[derive(Debug)]
pub struct Probe {
    address: SocketAddr,
    path: Option<String>,
    successes: AtomicU8,
    failed_last: AtomicBool,
}

impl Probe {
    /// With a `path` it asks for that over HTTP; without one it only connects.
    pub fn new(address: SocketAddr, path: Option<String>) -> Self {
        Self {
            address,
            path: path.map(|path| utf8_percent_encode(&path, UNFIT).to_string()),
            successes: AtomicU8::new(0),
            failed_last: AtomicBool::new(false),
        }
    }

    /// Says what happened, either way.
    async fn attempt(&self) -> Result<String, String> {
        let deadline = Instant::now() + DEADLINE;
        let stream = timeout_at(deadline, TcpStream::connect(self.address))
            .await
            .map_err(|_| timed_out("connecting"))?
            .map_err(|error| format!("cannot connect: {error}"))?;
        let Some(path) = &self.path else {
            return Ok("it accepts connections".into());
        };
        let status = timeout_at(deadline, self.get(stream, path))
            .await
            .map_err(|_| timed_out(&format!("GET {path}")))?
            .map_err(|error| format!("GET {path} failed: {}", cause(&*error)))?;
        let words = format!("GET {path} answers {}", status.as_u16());
        if status.is_success() || status.is_redirection() {
            Ok(words)
        } else {
            Err(words)
        }
    }

    /// No URL is ever formed, so no path can name another host. The body is not read.
    async fn get(&self, stream: TcpStream, path: &str) -> anyhow::Result<StatusCode> {
        let request = Request::get(PathAndQuery::try_from(path)?)
            .header(HOST, self.address.to_string())
            .header(USER_AGENT, super::USER_AGENT)
            .header(CONNECTION, "close")
            .body(Empty::<Bytes>::new())?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let mut response = std::pin::pin!(sender.send_request(request));
        let response = tokio::select! {
            response = &mut response => response,
            _ = connection => response.await,
        };
        Ok(response?.status())
    }
}

fn timed_out(step: &str) -> String {
    format!(
        "{step} timed out after {DEADLINE:?}; a NetworkPolicy must let readygate's pods reach this port"
    )
}

#[async_trait]
impl Instance for Probe {
    async fn ping(&self) -> Result<(), Failure> {
        Ok(())
    }

    async fn read(&self, pool: &Pool) -> Result<Listing, Failure> {
        self.poll(&Call::read(pool)).await.result
    }

    async fn poll(&self, call: &Call<'_>) -> Answer {
        let caller = Caller {
            namespace: call.namespace.clone(),
            urgent: !self.failed_last.load(Ordering::Relaxed),
        };
        let slot = SOCKETS.slot(&caller).await;
        let began = Instant::now();
        // Boxed, so that the many probes that only wait for their turn stay small.
        let outcome = Box::pin(self.attempt()).await;
        let takes = if outcome.is_ok() {
            SUCCESS_TAKES
        } else {
            FAILURE_TAKES
        };
        tokio::spawn(async move {
            sleep_until(began + takes).await;
            drop(slot);
        });
        self.failed_last.store(outcome.is_err(), Ordering::Relaxed);
        let before = self.successes.load(Ordering::Relaxed);
        let successes = outcome.as_ref().map_or(0, |_| before.saturating_add(1));
        self.successes.store(successes, Ordering::Relaxed);
        let (state, words) = match outcome {
            Ok(words) if successes >= SUCCESSES_WANTED => (State::Healthy, words),
            Ok(words) => (
                State::Initial,
                format!("{words}; waiting for {SUCCESSES_WANTED} successes in a row"),
            ),
            Err(words) => (State::Unhealthy, words),
        };
        let mut listing = Listing::default();
        listing.add(self.address, state, words);
        Ok(listing).into()
    }
}
