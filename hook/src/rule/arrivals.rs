//! Whether requests still arrive. An arrival is the first data on a connection.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use super::{Connection, SLEEP, Saved};

/// Arrivals have stopped after this many times their longest recent gap, within these bounds.
const GAPS: u32 = 5;
const SHORTEST_QUIET: Duration = Duration::from_secs(2);
const LONGEST_QUIET: Duration = Duration::from_secs(5);
/// How far before the latest arrival a gap counts, and how finely it is measured.
const RECENT: Duration = Duration::from_secs(15);
const GRAIN: Duration = Duration::from_millis(100);
/// "About once a second", with room for a checker's jitter.
const BEAT: Duration = Duration::from_millis(800);
/// A checker this quick holds the pod as a client does, but the report claims nothing of it.
const QUICK_BEAT: Duration = Duration::from_millis(400);
/// No checker has more sizes of request than this.
const CHECKER_SIZES: usize = 4;
const MAX_SENDERS: usize = 128;

pub struct Arrivals {
    /// Nothing is known of the time before.
    since: Duration,
    /// The size of each request with which the kubelet probes the pod.
    pub probes: Vec<u64>,
    senders: Vec<Sender>,
    /// What could not be read, which is taken for traffic.
    unread: Times,
    /// The late requests of the clients that have made room for other senders.
    forgotten: Saved,
    /// The latest sender for which room had to be made, and when.
    newcomer: Option<(Duration, IpAddr)>,
}

/// The requests of one size from one address.
struct Sender {
    peer: IpAddr,
    port: u16,
    size: u64,
    first: Duration,
    count: u32,
    /// Those that came after the sleep would have ended.
    late: u32,
    times: Times,
}

/// The recent ones, in order.
#[derive(Default)]
struct Times(VecDeque<Duration>);

impl Times {
    fn add(&mut self, at: Duration) {
        let times = &mut self.0;
        let is_crowded = times.len() > 1 && at < times[times.len() - 2] + GRAIN;
        let latest = times.back().map_or(at, |last| at.max(*last));
        if is_crowded {
            times.pop_back();
        }
        times.push_back(latest);
        while times.get(1).is_some_and(|next| *next + RECENT < latest) {
            times.pop_front();
        }
    }

    fn last(&self) -> Option<Duration> {
        self.0.back().copied()
    }
}

impl Sender {
    /// A FIN counts as a byte, and may or may not have come yet.
    fn has_size(&self, size: u64) -> bool {
        self.size.abs_diff(size) <= 1
    }

    /// Whether it comes no more often than once a `beat`, but for so many `extra` requests.
    fn is_slow(&self, beat: Duration, extra: u32) -> bool {
        let span = (self.times.last().unwrap_or_default()).saturating_sub(self.first);
        span >= beat * self.count.saturating_sub(1 + extra)
    }

    fn is_checker(&self) -> bool {
        self.count >= 3 && self.is_slow(BEAT, 0)
    }
}

impl Arrivals {
    pub fn since(since: Duration) -> Self {
        Self {
            since,
            probes: Vec::new(),
            senders: Vec::new(),
            unread: Times::default(),
            forgotten: Saved::default(),
            newcomer: None,
        }
    }

    /// Takes a connection that has carried data for the first time. Returns whether the sleep would have refused it.
    pub fn add(&mut self, connection: &Connection, now: Duration) -> bool {
        let at = now.saturating_sub(connection.since_received);
        if at <= self.since {
            return false;
        }
        let (peer, size) = (connection.peer, connection.bytes_received);
        let is_its = |it: &Sender| it.peer == peer && it.has_size(size);
        let position = self.senders.iter().position(is_its).unwrap_or_else(|| {
            if self.senders.len() == MAX_SENDERS {
                self.forget_a_sender();
                self.add_unread(at);
                self.newcomer = Some((at, peer));
            }
            self.senders.push(Sender {
                peer,
                port: connection.port,
                size,
                first: at,
                count: 0,
                late: 0,
                times: Times::default(),
            });
            self.senders.len() - 1
        });
        let (sender, is_late) = (&mut self.senders[position], at > SLEEP);
        sender.port = connection.port;
        sender.count = sender.count.saturating_add(1);
        sender.late = sender.late.saturating_add(is_late.into());
        sender.times.add(at);
        is_late
    }

    /// A newcomer always gets a place, or a probe that came after varied traffic would never be known for one.
    fn forget_a_sender(&mut self) {
        let worth = |it: &Sender| (self.is_probe(it) || it.is_checker(), it.times.last());
        let all = self.senders.iter().enumerate();
        if let Some((position, sender)) = all.min_by_key(|(_, it)| worth(it)) {
            if self.is_client(sender, QUICK_BEAT) {
                self.forgotten.add(sender.late, sender.port);
            }
            self.senders.swap_remove(position);
        }
    }

    pub fn add_unread(&mut self, at: Duration) {
        self.unread.add(at);
    }

    /// The kubelet's version is in its request, and may end in a `+`.
    fn is_probe(&self, sender: &Sender) -> bool {
        sender.is_slow(BEAT, 1) && self.probes.iter().any(|size| sender.has_size(size + 1))
    }

    pub fn have_stopped(&self, now: Duration) -> bool {
        // A slow client looks just like a checker, so until the sleep would have ended it counts as one.
        let counts = |it: &&Sender| !self.is_probe(it) && (now < SLEEP || !it.is_checker());
        let all = || {
            let senders = self.senders.iter().filter(counts);
            senders.map(|it| &it.times).chain([&self.unread])
        };
        let last = all().filter_map(Times::last).max().unwrap_or(self.since);
        let quiet = now.saturating_sub(last);
        if !(SHORTEST_QUIET..LONGEST_QUIET).contains(&quiet) {
            return quiet >= LONGEST_QUIET;
        }
        let mut times = Vec::from_iter(all().flat_map(|it| &it.0).copied());
        times.sort_unstable();
        let mut recent = times.windows(2).filter(|pair| pair[0] + RECENT >= last);
        recent.all(|pair| (pair[1] - pair[0]) * GAPS <= quiet)
    }

    /// Whether it is surely one. One or two slow requests may be a checker's or a scraper's.
    fn is_client(&self, sender: &Sender, beat: Duration) -> bool {
        let sizes = || (self.senders.iter().filter(|it| it.peer == sender.peer)).count();
        let may_check = sender.is_checker() || sender.is_slow(beat, 1) && sizes() <= CHECKER_SIZES;
        !may_check && !self.is_probe(sender)
    }

    /// A client whose requests have not stopped. If the drain `ran_out`, a quick checker is named too, as the cause.
    pub fn sender(&self, now: Duration, ran_out: bool) -> Option<IpAddr> {
        let beat = if ran_out { BEAT } else { QUICK_BEAT };
        let clients = self.senders.iter().filter(|it| self.is_client(it, beat));
        let last = clients.filter_map(|it| Some((it.times.last()?, it.peer)));
        let (at, peer) = last.chain(self.newcomer).max()?;
        (at + LONGEST_QUIET > now && !self.have_stopped(now)).then_some(peer)
    }

    /// The requests that came after the sleep would have ended.
    pub fn late(&self) -> Saved {
        let mut late = self.forgotten;
        for client in (self.senders.iter()).filter(|it| self.is_client(it, QUICK_BEAT)) {
            late.add(client.late, client.port);
        }
        late
    }
}
