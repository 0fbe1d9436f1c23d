//! A TCP relay that a test can cut or stall, and that records what its clients send.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::support::lab::{unique_address, unique_port};

#[derive(Default)]
struct State {
    cut: bool,
    stopped: bool,
    open: Vec<TcpStream>,
    sent: Vec<u8>,
    /// Each connection's latest request line.
    requests: Vec<String>,
    /// The resource whose watches are stalled.
    watches: Option<&'static str>,
    stalled: Vec<usize>,
    /// What the next request to stall must contain.
    trap: Option<&'static str>,
}

impl State {
    fn holds(&self, connection: usize) -> bool {
        let line = &self.requests[connection];
        let is_watch_of =
            |resource| line.contains(&format!("/{resource}?")) && line.contains("watch=true");
        self.stalled.contains(&connection) || self.watches.is_some_and(is_watch_of)
    }

    fn note(&mut self, connection: usize, bytes: &[u8]) {
        self.sent.extend(bytes);
        let text = String::from_utf8_lossy(bytes);
        if let Some(line) = text
            .lines()
            .next()
            .filter(|line| line.ends_with(" HTTP/1.1"))
        {
            self.requests[connection] = line.into();
            if self.trap.take_if(|words| line.contains(*words)).is_some() {
                self.stalled.push(connection);
            }
        }
    }
}

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Relay {
    /// Listens on another port of the target's own address.
    pub fn to(target: SocketAddr) -> Self {
        Self::start((target.ip(), unique_port()).into(), target, Duration::ZERO)
    }

    /// Listens on the node, and passes everything on so much later, each way.
    pub fn delayed(target: SocketAddr, delay: Duration) -> Self {
        Self::start(unique_address(), target, delay)
    }

    fn start(address: SocketAddr, target: SocketAddr, delay: Duration) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                if state.stopped {
                    return;
                }
                if state.cut {
                    state.open.push(client);
                } else if let Ok(server) = TcpStream::connect(target) {
                    let copy = |stream: &TcpStream| stream.try_clone().unwrap();
                    state.open.extend([copy(&client), copy(&server)]);
                    let (number, up, down) = (state.requests.len(), shared.clone(), shared.clone());
                    state.requests.push(String::new());
                    pump(copy(&server), copy(&client), move |_| {
                        thread::sleep(delay);
                        while down.lock().unwrap().holds(number) {
                            thread::sleep(Duration::from_millis(20));
                        }
                    });
                    pump(client, server, move |bytes| {
                        thread::sleep(delay);
                        up.lock().unwrap().note(number, bytes)
                    });
                }
            }
        });
        Self { address, state }
    }

    /// Ends every connection. New ones are accepted, and then hear nothing.
    pub fn cut(&self) {
        self.set_cut(true);
    }

    pub fn restore(&self) {
        self.set_cut(false);
    }

    /// Holds back what the server sends to watches of this resource, until `resume`.
    pub fn stall_watch(&self, resource: &'static str) {
        self.state.lock().unwrap().watches = Some(resource);
    }

    /// Holds back the answer to the next request with these words in its first line, until `resume`.
    pub fn stall_next(&self, words: &'static str) {
        self.state.lock().unwrap().trap = Some(words);
    }

    pub fn resume(&self) {
        let mut state = self.state.lock().unwrap();
        state.watches = None;
        state.stalled.clear();
    }

    fn set_cut(&self, cut: bool) {
        let mut state = self.state.lock().unwrap();
        state.cut = cut;
        for stream in state.open.drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// What clients have sent since the last call.
    pub fn take_sent(&self) -> String {
        let sent = std::mem::take(&mut self.state.lock().unwrap().sent);
        String::from_utf8_lossy(&sent).into()
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, before_each: impl Fn(&[u8]) + Send + 'static) {
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            before_each(&buffer[..length]);
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
        self.resume();
        self.state.lock().unwrap().stopped = true;
        let _ = TcpStream::connect(self.address);
    }
}
