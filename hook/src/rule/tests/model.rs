//! Clients and a server, as the kernel would show them, and the loop of `drain.rs` around the rule.

use std::net::IpAddr;
use std::time::Duration;

use crate::rule::{Answer, Connection, Drain, Report, Sight, State, Step, Word};

pub const PROBE_BYTES: u64 = 112;
pub const MAX: i64 = 120_000;
const TICK: usize = 50;
/// The kernel's clock is this coarse.
const JIFFY: i64 = 4;

/// One TCP connection.
#[derive(Clone, Debug, Default)]
pub struct Wire {
    pub peer: u8,
    pub is_opaque: bool,
    /// When the client sends, and how much. Both lists are in order.
    pub client: Vec<(i64, u64)>,
    pub server: Vec<i64>,
    pub ends: Option<i64>,
    pub is_abandoned: bool,
}

pub fn peer(number: u8) -> IpAddr {
    [10, 0, 0, number].into()
}

/// A request on a connection of its own.
pub fn request(peer: u8, at: i64, takes: i64, bytes: u64) -> Wire {
    Wire {
        peer,
        client: vec![(at, bytes)],
        server: vec![at + takes],
        ends: Some(at + takes + 1),
        ..Wire::default()
    }
}

/// Quick requests of one size. Every other one has its FIN counted.
pub fn requests(peer: u8, times: impl IntoIterator<Item = i64>, bytes: u64) -> Vec<Wire> {
    let numbered = times.into_iter().zip(0..);
    Vec::from_iter(numbered.map(|(at, number)| request(peer, at, 2, bytes + number % 2)))
}

pub fn every(gap: i64, from: i64, until: i64) -> impl Iterator<Item = i64> + Clone {
    (from..until).step_by(gap as usize)
}

/// One connection that carries a request at each of these times.
pub fn kept_alive(times: impl Iterator<Item = i64> + Clone, takes: i64) -> Wire {
    Wire {
        peer: 9,
        client: times.clone().map(|at| (at, 200)).collect(),
        server: times.map(|at| at + takes).collect(),
        ..Wire::default()
    }
}

impl Wire {
    /// On an opaque port, with a client that acknowledges all that the server sends.
    pub fn acknowledged(mut self, after: i64) -> Self {
        (self.client).extend(self.server.iter().map(|at| (at + after, 17)));
        self.client.sort_unstable();
        self.is_opaque = true;
        self
    }

    /// As the look at `now` shows it, if the last one was at `before`.
    fn at(&self, id: u64, before: i64, now: i64) -> Option<Connection> {
        let opened = self.client.first()?.0;
        if opened > now || self.ends.is_some_and(|end| end <= before) {
            return None;
        }
        let ended = self.ends.filter(|end| *end <= now);
        let now = ended.unwrap_or(now);
        let client = &self.client[..self.client.partition_point(|it| it.0 <= now)];
        let server = &self.server[..self.server.partition_point(|at| *at <= now)];
        let since = |at: i64| millis((now.div_euclid(JIFFY) - at.div_euclid(JIFFY)) * JIFFY);
        Some(Connection {
            id,
            peer: peer(self.peer),
            port: 8080,
            is_opaque: self.is_opaque,
            state: match ended {
                Some(_) => State::Gone,
                None if self.is_abandoned => State::Abandoned,
                None => State::Open,
            },
            has_unsent: false,
            received: client.len() as u32,
            sent: server.len() as u32,
            bytes_received: client.iter().map(|it| it.1).sum(),
            since_received: since(client.last()?.0),
            since_sent: since(*server.last().unwrap_or(&opened)),
            round_trip: Duration::from_millis(1),
        })
    }
}

pub fn millis(count: i64) -> Duration {
    Duration::from_millis(count as u64)
}

pub struct Scene {
    pub min: i64,
    pub max: i64,
    /// When this hook begins to drain.
    pub from: i64,
    /// What readygate says from each time on.
    pub words: Vec<(i64, Word)>,
    pub is_last: bool,
    pub sight: Sight,
    pub wires: Vec<Wire>,
}

impl Scene {
    /// `auto` with no Balancer.
    pub fn plain(wires: impl IntoIterator<Item = Wire>) -> Self {
        Self {
            min: 15_000,
            max: MAX,
            from: 0,
            words: vec![(0, Word::Released)],
            is_last: false,
            sight: Sight::Whole,
            wires: wires.into_iter().collect(),
        }
    }

    /// `auto` with a Balancer, which lets go at once.
    pub fn balanced(wires: impl IntoIterator<Item = Wire>) -> Self {
        Self {
            min: 2000,
            ..Self::plain(wires)
        }
    }

    pub fn hearing(self, words: &[(i64, Word)]) -> Self {
        let words = words.into();
        Self { words, ..self }
    }

    /// As in production, each step comes before the answer that the hook then waits for.
    pub fn play(&self) -> (i64, Step) {
        let mut drain = Drain::new(millis(self.min), millis(self.max), millis(self.from));
        for now in (self.from..=self.max).step_by(TICK) {
            let before = (now - TICK as i64).max(self.from);
            let step = drain.step(millis(now), |found| {
                let wires = self.wires.iter().zip(0..);
                wires
                    .filter_map(|(wire, id)| wire.at(id, before, now))
                    .for_each(|it| found(&it));
                self.sight
            });
            if step != Step::Wait {
                return (now, step);
            }
            let word = self.words.iter().rfind(|it| it.0 <= now);
            let answer = word.map_or(Answer::default(), |(_, word)| Answer {
                word: *word,
                grace: None,
                probes: vec![PROBE_BYTES],
                is_last: self.is_last,
            });
            drain.hear(answer, millis(now));
        }
        panic!("the drain outlasted its maximum");
    }

    pub fn report(&self) -> Report {
        match self.play() {
            (_, Step::End(report)) => report,
            (at, other) => panic!("{other:?} at {at}"),
        }
    }
}
