//! Which connections have a request in flight, from who has spoken on each and when.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::arrivals::Arrivals;
use super::{SLEEP, Saved, Sight};

/// A server that has paused this long has finished its answer.
const PAUSE: Duration = Duration::from_secs(5);
/// A server that sends this long after its client last spoke is sending alone.
const ALONE: Duration = Duration::from_millis(500);
/// What an acknowledgement may take beyond two round trips, for proxies and busy clients.
const ACKNOWLEDGEMENT_DELAY: Duration = Duration::from_millis(100);
/// That of an HTTP/2 PING, inside TLS.
const ACKNOWLEDGEMENT_BYTES: u64 = 39;
/// A request counts as saved, or as cut, only if it has this long on either side of the end.
const DOUBT: Duration = Duration::from_secs(1);
/// A connection that no look shows is remembered for this long, until word of its end comes.
const LINGER: Duration = Duration::from_secs(5);
/// About a megabyte. Data on any further connection is taken for an arrival.
const MAX_REMEMBERED: usize = 16_384;

/// A TCP connection to one of the Services' ports.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub id: u64,
    pub peer: IpAddr,
    pub port: u16,
    /// Its protocol sends data that is no request and no answer, as TLS and HTTP/2 do.
    pub is_opaque: bool,
    pub state: State,
    /// It has data that the client has not acknowledged.
    pub has_unsent: bool,
    /// Counts of segments that carried data.
    pub received: u32,
    pub sent: u32,
    pub bytes_received: u64,
    pub since_received: Duration,
    pub since_sent: Duration,
    pub round_trip: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Open,
    /// The client has closed its end. Mostly it has given up.
    Abandoned,
    /// The application has closed it.
    Closed,
    Gone,
}

impl Connection {
    /// Within this time of the server's data, the client's may only acknowledge it.
    fn echo(&self) -> Duration {
        match self.is_opaque {
            true => self.round_trip * 2 + ACKNOWLEDGEMENT_DELAY,
            false => Duration::ZERO,
        }
    }

    fn is_in_use(&self) -> bool {
        self.has_unsent || matches!(self.state, State::Open | State::Abandoned)
    }

    fn is_unanswered(&self) -> bool {
        self.state == State::Open
            && (self.sent == 0 || self.since_sent > self.since_received + self.echo())
    }

    /// Whether the `bytes` that came since the last look only acknowledge the server's.
    fn only_acknowledged(&self, bytes: u64) -> bool {
        self.is_opaque
            && bytes <= ACKNOWLEDGEMENT_BYTES
            && self.since_sent.abs_diff(self.since_received) <= self.echo()
    }
}

/// What is remembered of a connection that has carried a request. Times are in milliseconds, to keep it small.
#[derive(Default)]
struct Known {
    bytes_received: u32,
    received: u32,
    sent: u32,
    seen: u32,
    /// When the client last spoke.
    asked: u32,
    /// In how many looks the server has sent since.
    answers: u8,
    /// The request is unanswered, or its answer is under way.
    in_flight: bool,
    /// The drain waits for this request.
    is_awaited: bool,
    outlasts: Outlasts,
}

/// How the latest request stands to the end of the sleep.
#[derive(Clone, Copy, Default, PartialEq)]
enum Outlasts {
    #[default]
    No,
    /// It arrived afterwards, and `Arrivals` has counted it.
    Late,
    /// It was in flight then.
    Perhaps,
    /// And the server has gone on answering it.
    Surely,
}

/// What the latest look found.
#[derive(Default)]
struct Tally {
    in_use: bool,
    unanswered: bool,
    /// The requests that would be cut now: how many, and the client of one.
    unfinished: Option<(u32, IpAddr)>,
    /// Those of them that arrived late.
    unfinished_late: u32,
    /// Long requests that have been answered, on connections that are still open.
    answered: Saved,
}

#[derive(Default)]
pub struct Connections {
    known: BTreeMap<u64, Known>,
    /// The time of the latest look.
    looked: Duration,
    tally: Tally,
    /// Long requests whose connections have ended or moved on.
    saved: Saved,
}

fn millis(time: Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}

impl Connections {
    pub fn update(
        &mut self,
        now: Duration,
        arrivals: &mut Arrivals,
        look: impl FnOnce(&mut dyn FnMut(&Connection)) -> Sight,
    ) -> Sight {
        self.tally = Tally::default();
        let sight = look(&mut |connection| self.see(connection, now, arrivals));
        if sight == Sight::Overrun {
            arrivals.add_unread(now);
        }
        let forgotten = millis(now.saturating_sub(LINGER));
        self.known.retain(|_, known| known.seen >= forgotten);
        self.looked = now;
        sight
    }

    fn see(&mut self, connection: &Connection, now: Duration, arrivals: &mut Arrivals) {
        if connection.received == 0 {
            return;
        }
        let (id, has_room) = (connection.id, self.known.len() < MAX_REMEMBERED);
        let remembered = self.known.remove(&id);
        let stays = connection.state != State::Gone && (has_room || remembered.is_some());
        let mut known = remembered.unwrap_or_else(|| {
            let mut known = Known::default();
            if has_room && arrivals.add(connection, now) {
                known.outlasts = Outlasts::Late;
            } else if !has_room && connection.since_received < now {
                arrivals.add_unread(now - connection.since_received);
            }
            known
        });
        if known.follow(connection, now) {
            self.saved.add(1, connection.port);
        }
        if self.looked < SLEEP && now >= SLEEP && known.in_flight && known.outlasts == Outlasts::No
        {
            known.outlasts = Outlasts::Perhaps;
        }
        self.tally.add(connection, &known, now);
        if stays {
            self.known.insert(id, known);
        }
    }

    /// Whether a connection that has carried a request is open.
    pub fn any_in_use(&self) -> bool {
        self.tally.in_use
    }

    pub fn are_calm(&self) -> bool {
        !self.tally.unanswered
    }

    pub fn await_those_in_flight(&mut self) {
        for known in self.known.values_mut() {
            known.is_awaited = known.in_flight;
        }
    }

    pub fn any_awaited(&self) -> bool {
        let looked = millis(self.looked);
        (self.known.values()).any(|known| known.is_awaited && known.seen == looked)
    }

    pub fn unfinished(&self) -> Option<(u32, IpAddr)> {
        self.tally.unfinished
    }

    pub fn saved(&self, arrivals: &Arrivals) -> Saved {
        let mut saved = arrivals.late();
        saved.count = saved.count.saturating_sub(self.tally.unfinished_late);
        for Saved { count, port } in [self.saved, self.tally.answered] {
            saved.add(count, port.unwrap_or_default());
        }
        saved
    }
}

impl Known {
    /// Returns whether a request that outlasted the sleep has come to its end.
    fn follow(&mut self, connection: &Connection, now: Duration) -> bool {
        // Only differences are used, so the lower half will do.
        let bytes_received = connection.bytes_received as u32;
        let bytes = bytes_received.wrapping_sub(self.bytes_received).into();
        let is_new = self.received == 0;
        let client_spoke =
            is_new || connection.received != self.received && !connection.only_acknowledged(bytes);
        let server_spoke = connection.sent != self.sent;
        let client_is_last = connection.since_received < connection.since_sent;
        let sent_at = now.saturating_sub(connection.since_sent);
        // What the server sends after a further request may be the answer to that one.
        let goes_on = server_spoke && !(client_spoke && self.answers > 0);
        if goes_on && self.outlasts == Outlasts::Perhaps && sent_at >= SLEEP + DOUBT {
            self.outlasts = Outlasts::Surely;
        }

        let has_moved_on =
            !is_new && client_spoke && (self.answers > 0 || server_spoke && client_is_last);
        let has_ended = has_moved_on || !connection.is_in_use();
        let was_saved = has_ended && self.outlasts == Outlasts::Surely;
        if has_ended {
            (self.answers, self.is_awaited, self.outlasts) = (0, false, Outlasts::No);
        }
        if client_spoke {
            self.asked = millis(now.saturating_sub(connection.since_received));
        }
        if server_spoke && !(client_spoke && client_is_last) {
            self.answers = self.answers.saturating_add(1);
        }

        let sends_alone = connection.state == State::Open
            && connection.since_sent < PAUSE
            && millis(sent_at) >= self.asked.saturating_add(millis(ALONE));
        self.in_flight = connection.is_unanswered() || connection.has_unsent || sends_alone;
        self.is_awaited &= self.in_flight;
        (self.received, self.sent) = (connection.received, connection.sent);
        (self.bytes_received, self.seen) = (bytes_received, millis(now));
        was_saved
    }
}

impl Tally {
    fn add(&mut self, connection: &Connection, known: &Known, now: Duration) {
        self.in_use |= connection.is_in_use();
        self.unanswered |= connection.is_unanswered();
        // One piece of an answer is mostly all of it.
        let is_open_ended = known.in_flight
            && (connection.is_unanswered() || connection.has_unsent || known.answers > 1);
        if is_open_ended {
            self.unfinished_late += u32::from(known.outlasts == Outlasts::Late);
            if known.is_awaited || known.asked < millis(now.saturating_sub(DOUBT)) {
                let count = self.unfinished.map_or(0, |(count, _)| count);
                self.unfinished = Some((count + 1, connection.peer));
            }
        } else if known.outlasts == Outlasts::Surely {
            self.answered.add(1, connection.port);
        }
    }
}
