//! The wait itself: it feeds the rule with readygate's answers and the pod's connections.

use std::sync::mpsc::RecvTimeoutError;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::arguments::Settings;
use crate::readygate::Readygate;
use crate::rule::{Drain, Step};
use crate::sockets::Sockets;
use crate::together::{self, Role};

const TICK: Duration = Duration::from_millis(50);
/// However long a look took, since a container with a CPU limit may stand still in the middle of one.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Returns when the container may stop. `uid` is the pod's.
pub fn drain(settings: &Settings, uid: Option<&str>) {
    let began = Instant::now();
    let role = uid.map_or(Role::Alone, |uid| together::join(uid, began + settings.max));
    if matches!(role, Role::Drained) {
        return;
    }
    let mut sockets = Sockets::watch(&settings.ports);
    let readygate = uid.map(|uid| Readygate::new(settings.ask, uid));
    let answers = readygate.as_ref().map(Readygate::answers);
    let mut drain = Drain::new(settings.min, settings.max, began.elapsed());
    let report = loop {
        let now = began.elapsed();
        match drain.step(now, |found| sockets.look(found)) {
            Step::Wait => {}
            Step::Restart => return,
            Step::End(report) => break report,
        }
        // With very many connections a look takes long, and the CPU is the application's.
        let pause = ((began.elapsed() - now) * 10).clamp(TICK, LONGEST_PAUSE);
        let pause = pause.min(drain.deadline().saturating_sub(began.elapsed()));
        match answers.as_ref().map(|answers| answers.recv_timeout(pause)) {
            Some(Ok(answer)) => drain.hear(answer, began.elapsed()),
            Some(Err(RecvTimeoutError::Timeout)) => {}
            Some(Err(RecvTimeoutError::Disconnected)) | None => sleep(pause),
        }
    };
    if let Some(readygate) = readygate {
        readygate.report(&report);
    }
    role.release_others();
}
