//! A record of every change to a collection, with the time at which each arrived.

use std::io::{BufRead, BufReader};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::Value;

use crate::support::pod::Pod;
use crate::support::wait::{seconds, wait_for};
use crate::support::{api, http};

#[derive(Clone, Debug)]
pub struct Change {
    pub at: Instant,
    /// `ADDED`, `MODIFIED` or `DELETED`.
    pub kind: String,
    pub object: Value,
}

pub struct Watch {
    changes: Arc<Mutex<Vec<Change>>>,
    stream: TcpStream,
}

impl Watch {
    /// The objects that exist already come first, as `ADDED`.
    pub fn start(namespace: &str, resource: &str) -> Self {
        let path = format!(
            "{}?watch=true&resourceVersion=0",
            api::path(namespace, resource)
        );
        let stream = http::send(api::PROXY, "GET", &path, &[], b"", seconds(600)).unwrap();
        let mut lines = BufReader::new(stream.try_clone().unwrap()).lines();
        let status = lines.next().unwrap().unwrap();
        assert!(status.contains(" 200"), "{path}: {status}");
        let changes = Arc::<Mutex<Vec<Change>>>::default();
        let record = changes.clone();
        thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                let at = Instant::now();
                if let Ok(mut event) = serde_json::from_str::<Value>(&line) {
                    let kind = event["type"].as_str().unwrap_or_default().into();
                    record.lock().unwrap().push(Change {
                        at,
                        kind,
                        object: event["object"].take(),
                    });
                }
            }
        });
        Self { changes, stream }
    }

    pub fn changes(&self) -> Vec<Change> {
        self.changes.lock().unwrap().clone()
    }

    /// Waits for a pod in this state, and returns when the first one was seen.
    #[track_caller]
    pub fn first_pod(&self, what: &str, accept: impl Fn(&Pod) -> bool) -> Instant {
        wait_for(what, || {
            self.changes()
                .into_iter()
                .find_map(|change| accept(&Pod(change.object)).then_some(change.at))
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
