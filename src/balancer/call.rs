//! The limits that every call to a balancer shares, and the wording of its failures.

use std::error::Error;
use std::time::Duration;

use serde::Deserialize;

use crate::model::listing::Failure;

/// How long a balancer has to answer.
pub const DEADLINE: Duration = Duration::from_secs(2);

/// The largest reply that is read.
pub const LARGEST_REPLY: usize = 16 << 20;

const LONGEST_QUOTE: usize = 200;

/// Runs a call, or gives up on it after `deadline`.
pub async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Failure::Unreachable(format!("no answer within {deadline:?}"));
    tokio::time::timeout(deadline, call).await.map_err(late)?
}

pub fn oversized() -> Failure {
    Failure::Unreachable(format!("the reply is over {} MiB", LARGEST_REPLY >> 20))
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
    serde_json::from_slice(body).map_err(|error| {
        // The position moves with every counter in the reply.
        let position = format!(" at line {} column {}", error.line(), error.column());
        malformed(error.to_string().trim_end_matches(&position))
    })
}
