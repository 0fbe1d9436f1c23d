//! Lets another task read the index, which the controller's loop owns.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::app::index::Index;

/// How many look-ups may wait. The loop takes one a round, so they never crowd out its work.
const WAITING: usize = 32;
/// A round takes milliseconds. Whoever asks must do without an answer rather than wait for a stuck loop.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) type Lookup = Box<dyn FnOnce(&Index) + Send>;

#[derive(Clone, Debug)]
pub(crate) struct Lookups(mpsc::Sender<Lookup>);

impl Lookups {
    /// With the end that the loop reads.
    pub fn new() -> (Self, mpsc::Receiver<Lookup>) {
        let (sender, receiver) = mpsc::channel(WAITING);
        (Self(sender), receiver)
    }

    /// `None` if the controller is too busy.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Index) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = oneshot::channel();
        let lookup = move |index: &Index| {
            if !sender.is_closed() {
                let _ = sender.send(read(index));
            }
        };
        self.0.try_send(Box::new(lookup)).ok()?;
        tokio::time::timeout(PATIENCE, answer).await.ok()?.ok()
    }
}
