//! Accepts connections and serves HTTP/1.1 or HTTP/2 on them, until they are idle or told to close.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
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
/// What a request that waits its turn may have buffered. It holds a common review whole.
const STREAM_WINDOW: u32 = 16 << 10;
/// Each may buffer a window for every stream, so further connections are offered only HTTP/1.1.
const MAX_HTTP2_CONNECTIONS: usize = 128;
/// The largest TLS record, with room for its framing.
const TLS_RECORD: usize = 17 << 10;
/// For the TLS handshake, for the first request's head on a plain connection, and for the last answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which the API server keeps an idle connection: it must close first,
/// because it does not retry a POST that meets a close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// HTTP/2, as a TLS handshake names it.
const H2: &[u8] = b"h2";

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Routes, and how they are reached.
pub struct Server {
    routes: TowerToHyperService<Router>,
    both: Protocols,
    http1: Protocols,
    http2_places: Semaphore,
    peer_limit: usize,
}

/// What a connection is offered.
struct Protocols {
    tls: Option<TlsAcceptor>,
    http: auto::Builder<TokioExecutor>,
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
        let http1 = Protocols {
            tls: tls.as_ref().map(|tls| {
                let mut config = ServerConfig::clone(tls.config());
                config.alpn_protocols.retain(|protocol| protocol != H2);
                Arc::new(config).into()
            }),
            http: http.clone().http1_only(),
        };
        Self {
            routes: TowerToHyperService::new(routes),
            both: Protocols { tls, http },
            http1,
            http2_places: Semaphore::new(MAX_HTTP2_CONNECTIONS),
            peer_limit: MAX_CONNECTIONS,
        }
    }

    /// For a port that any pod may reach: only HTTP/1.1, and so many connections from one address.
    pub fn for_pods(routes: Router, peer_limit: usize) -> Self {
        Self {
            http2_places: Semaphore::new(0),
            peer_limit,
            ..Self::new(routes, None)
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
        // Each connection holds a copy of its peer's token.
        let mut peers = HashMap::<IpAddr, Arc<()>>::new();
        loop {
            tokio::select! {
                () = close.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, peer)) => {
                        if peers.len() > 2 * MAX_CONNECTIONS {
                            peers.retain(|_, token| Arc::strong_count(token) > 1);
                        }
                        let token = peers.entry(peer.ip()).or_default();
                        if Arc::strong_count(token) > server.peer_limit {
                            continue;
                        }
                        let (server, close, token) = (server.clone(), close.child_token(), token.clone());
                        connections.spawn(async move {
                            let _token = token;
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
        let place = self.http2_places.try_acquire().ok();
        let offered = if place.is_some() {
            &self.both
        } else {
            &self.http1
        };
        let Some(tls) = &offered.tls else {
            return self.serve(stream, offered, close).await;
        };
        // rustls asks for 4 KiB at a time, which is three system calls for a common review.
        let stream = BufReader::with_capacity(TLS_RECORD, stream);
        let stream = timeout(PATIENCE, tls.accept(stream)).await??;
        if stream.get_ref().1.alpn_protocol() == Some(H2) {
            return self.serve(stream, offered, close).await;
        }
        drop(place);
        self.serve(stream, &self.http1, close).await
    }

    async fn serve<S>(
        &self,
        stream: S,
        protocols: &Protocols,
        close: CancellationToken,
    ) -> Result<(), BoxError>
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
            let unused_for = if protocols.tls.is_some() {
                IDLE_TIMEOUT
            } else {
                PATIENCE
            };
            sleep(unused_for).await;
            while used.swap(false, Ordering::Relaxed) {
                sleep(IDLE_TIMEOUT).await;
            }
        };
        let mut connection = pin!(
            protocols
                .http
                .serve_connection(TokioIo::new(stream), service)
        );
        tokio::select! {
            biased;
            result = &mut connection => return result,
            () = idle => {}
            () = close.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        timeout(PATIENCE, connection).await?
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::net::SocketAddr;
    use std::sync::atomic::AtomicUsize;

    use axum::body::Body;
    use axum::routing::post;
    use futures::{StreamExt, stream};
    use hyper::client::conn::http2;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::Instant;

    use super::*;

    const REQUEST: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi";

    /// `/` repeats its body, and `/waits` never reads it.
    fn server() -> Server {
        let waits = |body: Body| async move {
            std::future::pending::<()>().await;
            body
        };
        let routes = Router::new()
            .route("/", post(|body: String| async { body }))
            .route("/waits", post(waits));
        Server::new(routes, None)
    }

    fn listen(close: CancellationToken) -> SocketAddr {
        let address: crate::app::server::Address = "127.0.0.1:0".parse().unwrap();
        let listener = address.bind().unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(server().run(listener, close));
        address
    }

    /// The client's end of a connection in memory, where a paused clock can tell that nothing moves.
    fn pipe() -> tokio::io::DuplexStream {
        let (client, stream) = tokio::io::duplex(1 << 20);
        tokio::spawn(async move {
            let server = server();
            server
                .serve(stream, &server.both, CancellationToken::new())
                .await
        });
        client
    }

    async fn until_closed(mut stream: impl AsyncRead + Unpin) -> String {
        let mut text = String::new();
        let read = timeout(3 * IDLE_TIMEOUT, stream.read_to_string(&mut text));
        read.await.expect("the connection stayed open").unwrap();
        text
    }

    async fn speak_http2(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> http2::SendRequest<Body> {
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (client, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        client
    }

    fn request(path: &str, body: Body) -> http::Request<Body> {
        http::Request::post(format!("http://a{path}"))
            .body(body)
            .unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_never_finishes_a_head_is_dropped() {
        for sent in ["", "POST / HTTP/1.1\r\nHo"] {
            let (mut stream, began) = (pipe(), Instant::now());
            stream.write_all(sent.as_bytes()).await.unwrap();
            assert_eq!(until_closed(stream).await, "");
            assert!((PATIENCE..=2 * PATIENCE).contains(&began.elapsed()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_falls_idle_is_closed_but_not_before_the_api_server_would() {
        let (mut stream, began) = (pipe(), Instant::now());
        stream.write_all(REQUEST.as_bytes()).await.unwrap();
        assert!(until_closed(stream).await.ends_with("hi"));
        assert!(began.elapsed() > Duration::from_secs(90));
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_wait_buffer_little_and_hold_up_no_other_on_their_connection() {
        let mut client = speak_http2(pipe()).await;
        client
            .send_request(request("/", Body::empty()))
            .await
            .unwrap();
        let (waiting, kibibytes) = (STREAMS as usize - 1, Arc::new(AtomicUsize::new(0)));
        for _ in 0..waiting {
            let sent = kibibytes.clone();
            let pieces = stream::iter(0..250).map(move |_| {
                sent.fetch_add(1, Ordering::Relaxed);
                Ok::<_, Infallible>(vec![0; 1 << 10])
            });
            tokio::spawn(client.send_request(request("/waits", Body::from_stream(pieces))));
        }
        sleep(Duration::from_secs(1)).await;
        let each = kibibytes.load(Ordering::Relaxed) / waiting;
        assert!((16..=18).contains(&each), "{each} KiB");

        let answer = client.send_request(request("/", "x".repeat(100_000).into()));
        assert!(answer.await.unwrap().status().is_success());
    }

    #[tokio::test]
    async fn beyond_the_limit_of_http2_connections_only_http1_is_served() {
        let address = listen(CancellationToken::new());
        let (mut clients, mut served) = (Vec::new(), 0);
        for _ in 0..MAX_HTTP2_CONNECTIONS + 2 {
            let stream = TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            let mut client = speak_http2(stream).await;
            served += usize::from(
                client
                    .send_request(request("/", Body::empty()))
                    .await
                    .is_ok(),
            );
            clients.push(client);
        }
        assert_eq!(served, MAX_HTTP2_CONNECTIONS);

        let mut stream = TcpStream::connect(address).await.unwrap();
        let last = REQUEST.replace("Host:", "Connection: close\r\nHost:");
        stream.write_all(last.as_bytes()).await.unwrap();
        assert!(until_closed(stream).await.ends_with("hi"));
    }

    #[tokio::test]
    async fn one_address_gets_only_its_share_of_a_port_for_pods() {
        let address: crate::app::server::Address = "127.0.0.1:0".parse().unwrap();
        let listener = address.bind().unwrap();
        let address = listener.local_addr().unwrap();
        let routes = Router::new().route("/", post(|body: String| async { body }));
        tokio::spawn(Server::for_pods(routes, 2).run(listener, CancellationToken::new()));
        let is_served = async || {
            let mut stream = TcpStream::connect(address).await.unwrap();
            let _ = stream.write_all(REQUEST.as_bytes()).await;
            stream.read_u8().await.ok().map(|_| stream)
        };
        let (first, second) = (is_served().await, is_served().await);
        assert!(first.is_some() && second.is_some() && is_served().await.is_none());

        drop(first);
        let again = async { while is_served().await.is_none() {} };
        timeout(PATIENCE, again).await.unwrap();
    }

    #[tokio::test]
    async fn a_request_in_progress_is_answered_after_the_listener_closes() {
        let close = CancellationToken::new();
        let mut stream = TcpStream::connect(listen(close.clone())).await.unwrap();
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
