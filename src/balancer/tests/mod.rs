//! The parsers on recorded replies, and the clients against scripted servers on loopback.
//! The real HAProxy, Traefik and Envoy are in `tests/`.

mod clients;
mod fleets;
mod parsers;
mod probes;
mod sharing;

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::Secret;
use super::fleet::{Fleet, Member};
use super::{Instance, Pool};
use crate::app::model::pool::listing::{Failure, Listing, State};

const ONE_HEALTHY: &str = r#"{"targets":[{"address":"10.0.0.7","port":80,"state":"healthy"}]}"#;

/// Answers every connection with the same bytes, and keeps what it was asked.
struct Scripted {
    address: SocketAddr,
    script: Arc<Script>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Script {
    reply: Mutex<Vec<u8>>,
    /// Whether the connection stays open after the reply.
    stall: Mutex<bool>,
    requests: Mutex<Vec<String>>,
}

impl Scripted {
    async fn start(reply: impl Into<Vec<u8>>) -> Self {
        Self::start_on("127.0.0.1:0", None, reply).await
    }

    async fn start_on(address: &str, tls: Option<TlsAcceptor>, reply: impl Into<Vec<u8>>) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let address = listener.local_addr().unwrap();
        let script = Arc::new(Script::default());
        *script.reply.lock() = reply.into();
        let shared = script.clone();
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (script, tls) = (shared.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => script.play(tls.accept(stream).await?).await,
                        None => script.play(stream).await,
                    }
                });
            }
        });
        Self {
            address,
            script,
            _task: AbortOnDropHandle::new(task),
        }
    }

    fn answer(&self, reply: impl Into<Vec<u8>>) {
        *self.script.reply.lock() = reply.into();
    }

    fn stalling(self) -> Self {
        *self.script.stall.lock() = true;
        self
    }

    fn requests(&self) -> Vec<String> {
        self.script.requests.lock().clone()
    }

    fn last_request(&self) -> String {
        self.requests().pop().unwrap()
    }
}

impl Script {
    async fn play(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
        let mut request = Vec::new();
        while !request.ends_with(b"\r\n\r\n") && request != b"prompt\n" {
            request.push(stream.read_u8().await?);
        }
        let request = String::from_utf8_lossy(&request).into();
        self.requests.lock().push(request);
        let reply = self.reply.lock().clone();
        stream.write_all(&reply).await?;
        if !*self.stall.lock() {
            stream.shutdown().await?;
        }
        stream.read_to_end(&mut Vec::new()).await.map(drop)
    }
}

fn http_reply(status: &str, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
}

fn fleet(spec: Value) -> Fleet {
    Fleet::new(serde_json::from_value(spec).unwrap())
}

fn secret(fields: &[(&str, &str)]) -> Result<Secret, String> {
    let field = |&(key, value): &(&str, &str)| (key.into(), value.into());
    Ok(fields.iter().map(field).collect())
}

async fn members(spec: Value) -> Vec<Member> {
    fleet(spec).refresh(secret(&[])).await.unwrap()
}

async fn instance(spec: Value) -> Arc<dyn Instance> {
    members(spec).await.remove(0).instance
}

fn pool(name: &str) -> Pool {
    Pool {
        name: name.into(),
        ..Pool::default()
    }
}

fn state(listing: &Listing, address: &str) -> Option<State> {
    Some(listing.get(address.parse().unwrap())?.state)
}

#[track_caller]
fn assert_unreachable<T: std::fmt::Debug>(outcome: Result<T, Failure>, cause: &str) {
    assert!(
        matches!(&outcome, Err(Failure::Unreachable(words)) if words.contains(cause)),
        "expected {cause:?}, got {outcome:?}"
    );
}
