//! Durations as people type them.

use std::time::Duration;

use jiff::SignedDuration;

/// What [`parse`] accepts, for messages.
pub const ACCEPTED: &str = "a duration up to 24h, such as 15, 15s or 1m30s";

const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

/// Reads `15`, `1.5s`, `1m30s`, `100ms` or `2 minutes`, in any case.
pub fn parse(text: &str) -> Option<Duration> {
    let mut text = text.trim().to_ascii_lowercase();
    if text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        text.push('s');
    }
    let duration = Duration::try_from(text.parse::<SignedDuration>().ok()?).ok()?;
    (duration <= LONGEST).then_some(duration)
}

/// Writes a duration as [`parse`] reads it.
pub fn show(duration: Duration) -> String {
    let duration = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    format!("{duration:#}").replace(' ', "")
}
