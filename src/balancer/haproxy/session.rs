//! One connection to the Runtime API.
//!
//! It runs in interactive mode, where a prompt ends each reply. That pairs many commands with
//! their replies in one round trip, and tells a whole reply from one that was cut short.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::app::balancer::buffer::Buffer;
use crate::app::balancer::call::{cause, malformed, quote};
use crate::app::model::pool::listing::Failure;

const PROMPT: &[u8] = b"\n> ";
const MASTER_PROMPT: &[u8] = b"master";

pub struct Session {
    stream: BufReader<TcpStream>,
    /// Commands that were sent, or partly sent, and whose replies have not been read to their end.
    unanswered: usize,
}

/// Why a command got no reply.
pub(crate) enum SessionError {
    /// The connection ended.
    Closed(Failure),
    Oversized(Failure),
}

impl Session {
    pub async fn open(host: &str, port: u16) -> Result<Self, SessionError> {
        let stream = TcpStream::connect((host, port)).await.map_err(broken)?;
        stream.set_nodelay(true).map_err(broken)?;
        let mut session = Self {
            stream: BufReader::new(stream),
            unanswered: 0,
        };
        session.send(&["prompt"]).await?;
        let greeting = session.stream.fill_buf().await.map_err(broken)?;
        if greeting.trim_ascii_start().starts_with(MASTER_PROMPT) {
            let words = "this is HAProxy's master CLI; expected the address of a `stats socket`";
            return Err(SessionError::Closed(Failure::Unreachable(words.into())));
        }
        session.reply().await?;
        Ok(session)
    }

    /// Whether the next reply would belong to the next command.
    pub fn is_in_step(&self) -> bool {
        self.unanswered == 0
    }

    /// Sends commands in one write. They must be few enough for the socket's buffer, as HAProxy
    /// stops reading while its replies go unread.
    pub async fn send(&mut self, commands: &[&str]) -> Result<(), SessionError> {
        self.unanswered += commands.len();
        let lines = commands.join("\n") + "\n";
        self.stream
            .write_all(lines.as_bytes())
            .await
            .map_err(broken)
    }

    /// The next reply, without its prompt.
    pub async fn reply(&mut self) -> Result<Buffer, SessionError> {
        let mut reply = Buffer::default();
        while !reply.ends_with(PROMPT) {
            let available = self.stream.fill_buf().await.map_err(broken)?;
            if available.is_empty() {
                return Err(SessionError::Closed(cut_short(&reply)));
            }
            // A prompt may end one byte after a `>`, and what follows it is the next reply's.
            let length = match available.iter().position(|&byte| byte == b'>') {
                _ if reply.ends_with(b">") => 1,
                Some(position) => position + 1,
                None => available.len(),
            };
            let pushed = reply.push(&available[..length]).await;
            pushed.map_err(|oversized| SessionError::Oversized(oversized.into()))?;
            self.stream.consume(length);
        }
        reply.truncate(reply.len() - PROMPT.len());
        self.unanswered = self.unanswered.saturating_sub(1);
        Ok(reply)
    }
}

impl From<SessionError> for Failure {
    fn from(error: SessionError) -> Self {
        let (SessionError::Closed(failure) | SessionError::Oversized(failure)) = error;
        failure
    }
}

fn broken(error: io::Error) -> SessionError {
    SessionError::Closed(Failure::Unreachable(cause(&error)))
}

fn cut_short(reply: &[u8]) -> Failure {
    let first_line = reply.split(|&byte| byte == b'\n').next();
    match quote(&String::from_utf8_lossy(first_line.unwrap_or_default())).as_str() {
        "" => Failure::Unreachable("the connection closed with no reply".into()),
        line => malformed(format!("no Runtime API prompt after \"{line}\"")),
    }
}
