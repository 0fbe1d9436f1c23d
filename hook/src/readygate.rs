//! The two calls to readygate. `src/server/hook/` is the other end.

use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use ureq::Agent;

use crate::rule::{Answer, End, Report, Word};

/// readygate holds a question for up to a second, and may have to read the pod first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);
const BETWEEN_QUESTIONS: Duration = Duration::from_millis(250);
/// SIGTERM waits for the report.
const REPORT_TIMEOUT: Duration = Duration::from_millis(500);
const BUFFER: usize = 16 << 10;

/// It ignores the application's proxy settings, and makes a new connection for each call, which
/// a Service may give to another replica.
pub fn client(timeout: Option<Duration>) -> Agent {
    let config = Agent::config_builder()
        .proxy(None)
        .max_idle_connections(0)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent("readygate-hook")
        .input_buffer_size(BUFFER)
        .output_buffer_size(BUFFER)
        .timeout_connect(timeout.map(|timeout| timeout.min(Duration::from_secs(1))))
        .timeout_global(timeout);
    config.build().into()
}

#[derive(Clone)]
pub struct Readygate {
    url: String,
}

impl Readygate {
    pub fn new(address: SocketAddr, uid: &str) -> Self {
        Self {
            url: format!("http://{address}/v1/drains/{uid}"),
        }
    }

    /// Asks for as long as anybody listens, because a release can be taken back. A thread does it, so
    /// that a call which hangs puts off no deadline.
    pub fn answers(&self) -> Receiver<Answer> {
        let (sender, answers) = mpsc::channel();
        let readygate = self.clone();
        // Without the thread there are no answers, which the rule allows for.
        let _ = thread::Builder::new().spawn(move || {
            let (client, mut heard) = (client(Some(ANSWER_TIMEOUT)), Word::Unsure);
            loop {
                let asked = Instant::now();
                let answer = readygate.ask(&client, heard).unwrap_or_default();
                heard = answer.word;
                if sender.send(answer).is_err() {
                    return;
                }
                thread::sleep(BETWEEN_QUESTIONS.saturating_sub(asked.elapsed()));
            }
        });
        answers
    }

    /// readygate holds the question while it has nothing new to say.
    fn ask(&self, client: &Agent, heard: Word) -> Result<Answer, ureq::Error> {
        let query = (heard == Word::Released).then_some(("released", "true"));
        let mut response = client.get(&self.url).query_pairs(query).call()?;
        let numbers = |name| {
            let text = response.headers().get(name).and_then(|it| it.to_str().ok());
            let numbers = text.unwrap_or_default().split(',');
            Vec::from_iter(numbers.filter_map(|it| it.parse::<u32>().ok().map(u64::from)))
        };
        let grace = numbers("grace-seconds").pop().map(Duration::from_secs);
        let probes = numbers("probe-bytes");
        let is_last = response.headers().contains_key("last-pod");
        let body = response.body_mut().with_config().limit(64);
        let word = match body.read_to_string()?.trim() {
            "released" => Word::Released,
            "held" => Word::Held,
            "running" => Word::Running,
            _ => Word::Unsure,
        };
        Ok(Answer {
            word,
            grace,
            probes,
            is_last,
        })
    }

    /// Sent once and never again, so that no drain is counted twice.
    pub fn report(&self, report: &Report) {
        let request = client(Some(REPORT_TIMEOUT)).post(&self.url);
        let _ = request.query_pairs(fields(report)).send_empty();
    }
}

/// A replica of an earlier release needs the first four, knows only these ends, and skips the rest.
fn fields(report: &Report) -> impl Iterator<Item = (&'static str, String)> {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    let end = match report.end {
        End::Drained | End::KeptAlive => 0,
        End::Fallback => 1,
        End::Held => 2,
        End::Busy => 3,
    };
    let (busy, waiter) = report.unfinished.unzip();
    let fields = [
        ("millis", text(Some(report.took.as_millis()))),
        ("end", text(Some(end))),
        ("busy", text(busy.or(Some(0)))),
        ("reused", text(Some(0))),
        ("kept_alive", text(Some(report.end == End::KeptAlive))),
        ("blind", text(Some(report.is_blind))),
        ("saved", text(Some(report.saved.count))),
        ("port", text(report.saved.port)),
        ("waiter", text(waiter)),
        ("sender", text(report.sender)),
    ];
    (fields.into_iter()).filter_map(|(name, value)| Some((name, value?)))
}
