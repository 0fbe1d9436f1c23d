//! A steady, bounded stream of requests that counts the ones that are lost.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::support::http;
use crate::support::wait::{seconds, wait_until};

const CLIENTS: usize = 3;
const PAUSE: Duration = Duration::from_millis(50);
const LONGEST: Duration = seconds(600);

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub sent: usize,
    /// When each lost request was sent, or a slow one failed, counted from the start, and what became of it.
    pub lost: Vec<(Duration, String)>,
    /// The distinct bodies, which are the names of the pods that answered.
    pub answered_by: BTreeSet<String>,
}

pub struct Load {
    start: Instant,
    tally: Arc<Mutex<Tally>>,
    stopped: Arc<AtomicBool>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    /// Asks for `/` about 60 times a second. Anything but a 200 is lost.
    pub fn start(address: SocketAddr) -> Self {
        Self::start_for_host(address, &address.to_string())
    }

    pub fn start_for_host(address: SocketAddr, host: &str) -> Self {
        let (tally, stopped) = (Arc::<Mutex<Tally>>::default(), Arc::<AtomicBool>::default());
        let start = Instant::now();
        let client = |_| {
            let (tally, stopped, host) = (tally.clone(), stopped.clone(), host.to_owned());
            thread::spawn(move || {
                while !stopped.load(Ordering::Relaxed) && start.elapsed() < LONGEST {
                    let at = start.elapsed();
                    let sent =
                        http::send(address, "GET", "/", &[("Host", &host)], b"", seconds(15));
                    let outcome = sent.and_then(http::receive);
                    tally.lock().unwrap().count(at, outcome);
                    thread::sleep(PAUSE);
                }
            })
        };
        let clients = (0..CLIENTS).map(client).collect();
        let load = Self {
            start,
            tally,
            stopped,
            clients,
        };
        load.wait_for_more();
        load
    }

    /// One client, which keeps its connection alive.
    pub fn kept_alive(address: SocketAddr, path: &'static str) -> Self {
        let load = Self {
            start: Instant::now(),
            tally: Arc::default(),
            stopped: Arc::default(),
            clients: Vec::new(),
        };
        let load = load.with_kept_alive_client(address, path);
        load.wait_for_more();
        load
    }

    pub fn with_kept_alive_client(mut self, address: SocketAddr, path: &'static str) -> Self {
        let (tally, stopped, start) = (self.tally.clone(), self.stopped.clone(), self.start);
        self.clients.push(thread::spawn(move || {
            let mut client = http::KeptAlive::to(address);
            while !stopped.load(Ordering::Relaxed) && start.elapsed() < LONGEST {
                let (at, outcome) = (start.elapsed(), client.get(path));
                tally.lock().unwrap().count(at, outcome);
                thread::sleep(PAUSE);
            }
        }));
        self
    }

    /// Also begins a request that takes `length` seconds, once in each `interval`.
    pub fn with_slow_requests(
        mut self,
        address: SocketAddr,
        length: u64,
        interval: Duration,
    ) -> Self {
        let (tally, stopped, start) = (self.tally.clone(), self.stopped.clone(), self.start);
        self.clients.push(thread::spawn(move || {
            let ask = || {
                let path = format!("/cgi-bin/slow?{length}");
                let outcome = http::get_within(address, &path, seconds(length + 15));
                tally.lock().unwrap().count(start.elapsed(), outcome);
            };
            thread::scope(|scope| {
                while !stopped.load(Ordering::Relaxed) && start.elapsed() < LONGEST {
                    scope.spawn(ask);
                    thread::sleep(interval);
                }
            });
        }));
        self
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().unwrap().clone()
    }

    fn wait_for_more(&self) {
        let enough = self.tally().sent + 5 * CLIENTS;
        wait_until("more requests", || self.tally().sent >= enough);
    }

    /// Sends a few more requests, so that the last state is tried too, and stops.
    pub fn stop(mut self) -> Tally {
        self.wait_for_more();
        self.join();
        self.tally()
    }

    /// Stops, and insists that no request was lost.
    #[track_caller]
    pub fn assert_none_lost(self) -> Tally {
        let tally = self.stop();
        let Tally { sent, lost, .. } = &tally;
        assert!(
            lost.is_empty(),
            "lost {} of {sent}: {:?}",
            lost.len(),
            &lost[..lost.len().min(10)]
        );
        tally
    }

    fn join(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        for client in self.clients.drain(..) {
            let _ = client.join();
        }
    }
}

impl Tally {
    fn count(&mut self, at: Duration, outcome: std::io::Result<http::Response>) {
        self.sent += 1;
        match outcome {
            Ok(reply) if reply.status == 200 => {
                self.answered_by.insert(reply.body.trim().into());
            }
            Ok(reply) => self.lost.push((at, format!("status {}", reply.status))),
            Err(error) => self.lost.push((at, error.to_string())),
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.join();
    }
}
