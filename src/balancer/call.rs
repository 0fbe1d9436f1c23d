//! The limits that every call to a balancer shares, and the wording of its failures.

use std::error::Error;
use std::time::Duration;

use serde::Deserialize;

use crate::app::model::pool::listing::Failure;

/// How long a balancer has to answer.
pub const DEADLINE: Duration = Duration::from_secs(2);

/// The largest reply that is read.
pub const LARGEST_REPLY: usize = 16 << 20;

const LONGEST_QUOTE: usize = 200;

/// Bytes a second at which one instance's shared replies are fetched, at the most.
const SHARED_READ_RATE: f64 = (8 << 20) as f64;

/// How long to wait before fetching a shared reply of this size again.
pub fn pause_after(bytes: usize) -> Duration {
    Duration::from_secs_f64(bytes as f64 / SHARED_READ_RATE)
}

/// [`DEADLINE`] has passed.
pub fn late() -> Failure {
    Failure::Unreachable(format!("no answer within {DEADLINE:?}"))
}

pub fn malformed(why: impl ToString) -> Failure {
    Failure::Unreachable(format!("malformed reply: {}", quote(&why.to_string())))
}

/// The innermost cause. The outer ones only repeat the URL, which may hold a token.
pub fn cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    quote(&error.to_string())
}

/// Somebody else's text, made fit for a condition's message: one short line.
pub fn quote(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let mut characters = words
        .filter(|word| !word.is_empty())
        .flat_map(|word| std::iter::once(' ').chain(word.chars()))
        .skip(1);
    let mut line: String = characters.by_ref().take(LONGEST_QUOTE).collect();
    if characters.next().is_some() {
        line.push('…');
    }
    line
}

/// Decodes a JSON object. Left to itself, serde also takes an array for a struct.
pub fn json_object<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Failure> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(malformed("not a JSON object"));
    }
    json(body)
}

pub fn json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|error| {
        // The position moves with every counter in the reply.
        let position = format!(" at line {} column {}", error.line(), error.column());
        malformed(error.to_string().trim_end_matches(&position))
    })
}
