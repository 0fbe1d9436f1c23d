//! A TCP relay that a test can cut, and that records what its clients send.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::lab::unique_port;

#[derive(Default)]
struct State {
    cut: bool,
    stopped: bool,
    open: Vec<TcpStream>,
    sent: Vec<u8>,
}

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Relay {
    /// Listens on another port of the target's own address.
    pub fn to(target: SocketAddr) -> Self {
        let address = SocketAddr::new(target.ip(), unique_port());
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
                    pump(copy(&server), copy(&client), None);
                    pump(client, server, Some(shared.clone()));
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

fn pump(mut from: TcpStream, mut to: TcpStream, record: Option<Arc<Mutex<State>>>) {
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if let Some(state) = &record {
                state.lock().unwrap().sent.extend(&buffer[..length]);
            }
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
        self.state.lock().unwrap().stopped = true;
        let _ = TcpStream::connect(self.address);
    }
}
