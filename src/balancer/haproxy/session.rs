//! One connection to the Runtime API.
//!
//! It runs in interactive mode, where a prompt ends each reply. That pairs many commands with
//! their replies in one round trip, and tells a whole reply from one that was cut short.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::balancer::call::{LARGEST_REPLY, cause, malformed, oversized, quote};
use crate::model::listing::Failure;

const PROMPT: &[u8] = b"\n> ";

pub struct Session(BufReader<TcpStream>);

impl Session {
    pub async fn open(host: &str, port: u16) -> Result<Self, Failure> {
        let stream = TcpStream::connect((host, port)).await.map_err(broken)?;
        stream.set_nodelay(true).map_err(broken)?;
        let mut session = Self(BufReader::new(stream));
        session.ask("prompt").await?;
        Ok(session)
    }

    pub async fn ask(&mut self, command: &str) -> Result<String, Failure> {
        self.send(&[command]).await?;
        self.reply().await
    }

    /// Sends commands in one write. They must be few enough for the socket's buffer, as HAProxy
    /// stops reading while its replies go unread.
    pub async fn send(&mut self, commands: &[&str]) -> Result<(), Failure> {
        let lines = commands.join("\n") + "\n";
        self.0.write_all(lines.as_bytes()).await.map_err(broken)
    }

    /// The next reply, without its prompt.
    pub async fn reply(&mut self) -> Result<String, Failure> {
        let mut reply = Vec::new();
        let mut bounded = (&mut self.0).take(LARGEST_REPLY as u64);
        while !reply.ends_with(PROMPT) {
            // The prompt's last byte, and so as far as it is safe to read.
            if bounded.read_until(b' ', &mut reply).await.map_err(broken)? == 0 {
                return Err(match bounded.limit() {
                    0 => oversized(),
                    _ => cut_short(&reply),
                });
            }
        }
        reply.truncate(reply.len() - PROMPT.len());
        Ok(String::from_utf8_lossy(&reply).into_owned())
    }

    /// Lets HAProxy close first. Whoever does keeps the port for a minute, and a controller that
    /// polls hundreds of backends would run out.
    pub async fn close(mut self) {
        let farewell = async {
            self.0.write_all(b"quit\n").await?;
            (&mut self.0).take(64).read_to_end(&mut Vec::new()).await
        };
        let patience = std::time::Duration::from_millis(100);
        drop(tokio::time::timeout(patience, farewell).await);
    }
}

fn broken(error: io::Error) -> Failure {
    Failure::Unreachable(cause(&error))
}

fn cut_short(reply: &[u8]) -> Failure {
    let first_line = reply.split(|&byte| byte == b'\n').next();
    match quote(&String::from_utf8_lossy(first_line.unwrap_or_default())).as_str() {
        "" => Failure::Unreachable("the connection closed with no reply".into()),
        line => malformed(format!("no Runtime API prompt after \"{line}\"")),
    }
}
