//! A scriptable HTTP server that stands in for a balancer's API, and records what it is asked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::lab::{NODE_IP, unique_port};
use crate::support::wait::seconds;

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub method: String,
    /// With the query, as it was sent.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self
            .headers
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Debug)]
pub enum Reply {
    Http {
        status: u16,
        headers: Vec<(String, String)>,
        body: String,
    },
    /// These bytes, whatever they are, and then the connection closes.
    Raw(Vec<u8>),
    /// Nothing, until the client gives up.
    Hang,
    /// A head, and then one byte of the body now and then, until the client gives up.
    Trickle,
}

impl Reply {
    pub fn text(status: u16, body: impl Into<String>) -> Self {
        Self::Http {
            status,
            headers: Vec::new(),
            body: body.into(),
        }
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::text(status, body.to_string()).header("Content-Type", "application/json")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        if let Self::Http { headers, .. } = &mut self {
            headers.push((name.into(), value.into()));
        }
        self
    }

    fn write(self, mut stream: &TcpStream) -> io::Result<()> {
        match self {
            Self::Http {
                status,
                headers,
                body,
            } => {
                let headers: String = headers
                    .iter()
                    .map(|(name, value)| format!("{name}: {value}\r\n"))
                    .collect();
                let length = body.len();
                let text = format!(
                    "HTTP/1.1 {status} Scripted\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
                );
                stream.write_all(text.as_bytes())
            }
            Self::Raw(bytes) => stream.write_all(&bytes),
            Self::Hang => stream.read(&mut [0]).map(drop),
            Self::Trickle => {
                stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n")?;
                (0..1000).try_for_each(|_| {
                    thread::sleep(Duration::from_millis(200));
                    stream.write_all(b" ")
                })
            }
        }
    }
}

type Script = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

struct State {
    script: Mutex<Script>,
    requests: Mutex<Vec<Request>>,
    stopped: AtomicBool,
}

pub struct Server {
    pub address: SocketAddr,
    state: Arc<State>,
}

impl Server {
    /// Listens on every address of the node, loopback included. Each request gets its own thread.
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let port = unique_port();
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).unwrap();
        let state = Arc::new(State {
            script: Mutex::new(Arc::new(script)),
            requests: Mutex::default(),
            stopped: AtomicBool::new(false),
        });
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if shared.stopped.load(Ordering::Relaxed) {
                    return;
                }
                let state = shared.clone();
                thread::spawn(move || state.answer(&stream));
            }
        });
        Self {
            address: (NODE_IP, port).into(),
            state,
        }
    }

    /// `http://ADDRESS`, which pods can reach.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Replaces the script.
    pub fn script(&self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        *self.state.script.lock().unwrap() = Arc::new(script);
    }

    /// Gives every request the same reply from now on.
    pub fn always(&self, reply: Reply) {
        self.script(move |_| reply.clone());
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.state.stopped.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect(self.address);
    }
}

impl State {
    fn answer(&self, stream: &TcpStream) -> Option<()> {
        stream.set_read_timeout(Some(seconds(120))).ok()?;
        let request = read_request(stream)?;
        self.requests.lock().unwrap().push(request.clone());
        let script = self.script.lock().unwrap().clone();
        script(&request).write(stream).ok()
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut head = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let first = head.next()?;
    let mut words = first.split(' ');
    let header = |line: String| {
        line.split_once(':')
            .map(|(name, value)| (name.into(), value.trim().into()))
    };
    let mut request = Request {
        at: Instant::now(),
        method: words.next()?.into(),
        path: words.next()?.into(),
        headers: head.filter_map(header).collect(),
        body: String::new(),
    };
    let length = request
        .header("content-length")
        .unwrap_or("0")
        .parse()
        .ok()?;
    reader.take(length).read_to_string(&mut request.body).ok()?;
    Some(request)
}
