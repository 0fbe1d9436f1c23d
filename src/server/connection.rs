//! Accepts connections and serves HTTP/1.1 or HTTP/2 on them, until they are idle or told to close.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

/// More than an API server has requests in flight. Further connections wait in the backlog.
const MAX_CONNECTIONS: usize = 1024;
/// The most that is buffered for one connection, and so the largest request head.
const MAX_BUFFER: usize = 64 << 10;
/// Requests at once on one HTTP/2 connection. A client with more opens another.
const STREAMS: u32 = 32;
const STREAM_WINDOW: u32 = 64 << 10;
/// The largest TLS record, with room for its framing.
const TLS_RECORD: usize = 17 << 10;
/// For the TLS handshake, for the first request's head on a plain connection, and for the last answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which the API server keeps an idle connection: it must close first,
/// because it does not retry a POST that meets a close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Routes, and how they are reached.
pub struct Server {
    routes: TowerToHyperService<Router>,
    tls: Option<TlsAcceptor>,
    http: auto::Builder<TokioExecutor>,
    patience: Duration,
    idle_timeout: Duration,
}

impl Server {
    pub fn new(routes: Router, tls: Option<TlsAcceptor>) -> Self {
        let mut http = auto::Builder::new(TokioExecutor::new());
        // hyper's own header timeout would cost a timer for every request.
        http.http1()
            .header_read_timeout(None)
            .max_buf_size(MAX_BUFFER);
        // Large reviews that wait for memory must not use up the window of those that have it.
        http.http2()
            .max_concurrent_streams(STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(2 * STREAMS * STREAM_WINDOW);
        Self {
            routes: TowerToHyperService::new(routes),
            tls,
            http,
            patience: PATIENCE,
            idle_timeout: IDLE_TIMEOUT,
        }
    }

    /// Serves until `close`, then until the requests in progress are answered.
    pub async fn run(
        self,
        listener: std::net::TcpListener,
        close: CancellationToken,
    ) -> anyhow::Result<()> {
        let listener = TcpListener::from_std(listener)?;
        let server = Arc::new(self);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = close.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, peer)) => {
                        let (server, close) = (server.clone(), close.child_token());
                        connections.spawn(async move {
                            if let Err(error) = server.connect(stream, close).await {
                                debug!(%peer, %error, "a connection failed");
                            }
                        });
                    }
                    Err(error) => {
                        // Out of descriptors, most likely; trying again at once would spin.
                        warn!(%error, "cannot accept a connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
        Ok(())
    }

    async fn connect(&self, stream: TcpStream, close: CancellationToken) -> Result<(), BoxError> {
        stream.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => {
                // rustls asks for 4 KiB at a time, which is three system calls for a common review.
                let stream = BufReader::with_capacity(TLS_RECORD, stream);
                self.serve(timeout(self.patience, tls.accept(stream)).await??, close)
                    .await
            }
            None => self.serve(stream, close).await,
        }
    }

    async fn serve<S>(&self, stream: S, close: CancellationToken) -> Result<(), BoxError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let used = AtomicBool::new(false);
        let service = service_fn(|request| {
            used.store(true, Ordering::Relaxed);
            self.routes.call(request)
        });
        let idle = async {
            // The API server dials spare connections, and may park one before it ever uses it.
            let unused_for = if self.tls.is_some() {
                self.idle_timeout
            } else {
                self.patience
            };
            sleep(unused_for).await;
            while used.swap(false, Ordering::Relaxed) {
                sleep(self.idle_timeout).await;
            }
        };
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            result = &mut connection => return result,
            () = idle => {}
            () = close.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        timeout(self.patience, connection).await?
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::post;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const BRIEF: Duration = Duration::from_millis(100);
    const REQUEST: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi";

    async fn connect(
        patience: Duration,
        idle_timeout: Duration,
        close: CancellationToken,
    ) -> TcpStream {
        let listener = "127.0.0.1:0"
            .parse::<crate::server::Address>()
            .unwrap()
            .bind()
            .unwrap();
        let address = listener.local_addr().unwrap();
        let routes = Router::new().route("/", post(|body: String| async { body }));
        let server = Server {
            patience,
            idle_timeout,
            ..Server::new(routes, None)
        };
        tokio::spawn(server.run(listener, close));
        TcpStream::connect(address).await.unwrap()
    }

    async fn until_closed(mut stream: TcpStream) -> String {
        let mut text = String::new();
        let read = timeout(Duration::from_secs(20), stream.read_to_string(&mut text));
        read.await.expect("the connection stayed open").unwrap();
        text
    }

    #[tokio::test]
    async fn a_client_that_never_finishes_a_head_is_dropped() {
        for sent in ["", "POST / HTTP/1.1\r\nHo"] {
            let mut stream = connect(BRIEF, IDLE_TIMEOUT, CancellationToken::new()).await;
            stream.write_all(sent.as_bytes()).await.unwrap();
            assert_eq!(until_closed(stream).await, "");
        }
    }

    #[tokio::test]
    async fn a_connection_that_falls_idle_is_closed() {
        let mut stream = connect(BRIEF, BRIEF, CancellationToken::new()).await;
        stream.write_all(REQUEST.as_bytes()).await.unwrap();
        assert!(until_closed(stream).await.ends_with("hi"));
    }

    #[tokio::test]
    async fn a_request_in_progress_is_answered_after_the_listener_closes() {
        let close = CancellationToken::new();
        let mut stream = connect(PATIENCE, IDLE_TIMEOUT, close.clone()).await;
        let head =
            "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
        stream.write_all(head.as_bytes()).await.unwrap();
        stream.read_u8().await.unwrap();

        close.cancel();
        while TcpStream::connect(stream.peer_addr().unwrap())
            .await
            .is_ok()
        {}
        stream.write_all(b"hi").await.unwrap();
        assert!(until_closed(stream).await.ends_with("hi"));
    }
}
