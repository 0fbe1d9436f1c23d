//! Reads a review's bytes, within limits of size, memory and time.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// An object can be 3 MiB, and an UPDATE's review holds two.
const MAX_SIZE: usize = 8 << 20;
/// A review up to this size never waits for memory.
const ORDINARY_SIZE: usize = 128 << 10;
/// The memory that all larger reviews share.
const LARGE_BUDGET: usize = 2 * MAX_SIZE;
/// Twice as long as the API server waits for the answer.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unread {
    #[error("the review is larger than 8 MiB")]
    TooLarge,
    #[error("the review did not arrive in time")]
    TooSlow,
    #[error("the review was cut short")]
    Broken,
}

/// A whole body, which holds its share of the budget until dropped.
#[derive(Debug)]
pub struct Whole<'a> {
    pub bytes: Bytes,
    _share: Option<SemaphorePermit<'a>>,
}

pub struct Reader {
    budget: Semaphore,
    patience: Duration,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            budget: Semaphore::new(LARGE_BUDGET),
            patience: READ_TIMEOUT,
        }
    }
}

impl Reader {
    pub async fn read(&self, mut body: Body) -> Result<Whole<'_>, Unread> {
        let result = timeout(self.patience, self.collect(&mut body)).await;
        if matches!(result, Ok(Err(Unread::TooLarge))) {
            // Closing with bytes unread resets the connection, and the client never sees the 413.
            tokio::spawn(timeout(DISCARD_TIMEOUT, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
        result.unwrap_or(Err(Unread::TooSlow))
    }

    async fn collect(&self, body: &mut Body) -> Result<Whole<'_>, Unread> {
        let declared = body
            .size_hint()
            .exact()
            .map(|size| usize::try_from(size).unwrap_or(usize::MAX));
        if declared > Some(MAX_SIZE) {
            return Err(Unread::TooLarge);
        }
        let mut share = None;
        let mut joined = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| Unread::Broken)?.into_data() else {
                continue;
            };
            if declared == Some(data.len()) {
                return Ok(Whole {
                    bytes: data,
                    _share: None,
                });
            }
            let size = joined.len() + data.len();
            if size > MAX_SIZE {
                return Err(Unread::TooLarge);
            }
            // Claimed only once that much has come, so that headers alone cannot use it up, and
            // all at once, so that two readers cannot wait for each other.
            if size > ORDINARY_SIZE && share.is_none() {
                let most = declared.unwrap_or(MAX_SIZE);
                let permits = u32::try_from(most).unwrap_or(u32::MAX);
                share = self.budget.acquire_many(permits).await.ok();
                joined.reserve_exact(most.saturating_sub(joined.len()));
            } else if joined.is_empty() {
                joined.reserve_exact(declared.unwrap_or_default().min(ORDINARY_SIZE));
            }
            joined.extend_from_slice(&data);
        }
        Ok(Whole {
            bytes: joined.into(),
            _share: share,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::{FutureExt, StreamExt, stream};

    use super::*;

    fn pieces(size: usize) -> impl futures::Stream<Item = Result<Vec<u8>, Infallible>> {
        let all: Vec<u8> = (0..=250).cycle().take(size).collect();
        stream::iter(
            all.chunks(50_000)
                .map(|piece| Ok(piece.to_vec()))
                .collect::<Vec<_>>(),
        )
    }

    #[tokio::test]
    async fn the_limit_is_8_mib_whether_or_not_the_size_is_declared() {
        let reader = Reader::default();
        let whole = reader
            .read(Body::from_stream(pieces(MAX_SIZE)))
            .await
            .unwrap();
        assert!(
            whole
                .bytes
                .iter()
                .copied()
                .eq((0..=250).cycle().take(MAX_SIZE))
        );
        assert!(reader.read(Body::from(vec![0; MAX_SIZE])).await.is_ok());
        for body in [
            Body::from_stream(pieces(MAX_SIZE + 1)),
            Body::from(vec![0; MAX_SIZE + 1]),
        ] {
            assert_eq!(reader.read(body).await.err(), Some(Unread::TooLarge));
        }
    }

    #[tokio::test]
    async fn a_body_that_stops_coming_is_given_up() {
        let reader = Reader {
            patience: Duration::from_millis(10),
            ..Reader::default()
        };
        let body = Body::from_stream(pieces(10).chain(stream::pending()));
        assert_eq!(reader.read(body).await.err(), Some(Unread::TooSlow));
    }

    #[tokio::test]
    async fn large_reviews_wait_for_memory_and_ordinary_ones_do_not() {
        let reader = Reader::default();
        let read = |size| reader.read(Body::from_stream(pieces(size)));
        let held = [read(1 << 20).await, read(1 << 20).await];
        let mut third = Box::pin(read(1 << 20));
        assert!((&mut third).now_or_never().is_none());
        assert!(read(ORDINARY_SIZE).await.is_ok());
        drop(held);
        assert!(third.await.is_ok());
    }
}
