//! Whether this replica is alive (every loop turns) and ready (its answers are right and trusted).

use std::fmt::Write;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::watch;

/// Longer than any loop's calls may take together, so an API server that is down restarts nothing.
const STALLED_AFTER: Duration = Duration::from_secs(20);

/// What `/healthz` and `/readyz` report.
pub struct Health {
    loops: Mutex<Vec<(&'static str, SharedLife)>>,
    synced: watch::Receiver<bool>,
    certificate: Mutex<Result<(), String>>,
    shutting_down: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Beat(Instant),
    Retired,
    Died,
}

type SharedLife = Arc<Mutex<Life>>;

/// Held by a loop. Dropping it reports the loop dead.
pub struct Pulse(SharedLife);

/// Named checks, each passed or failed with a reason.
pub struct Report(Vec<(&'static str, Result<(), String>)>);

impl Health {
    pub fn new(synced: watch::Receiver<bool>) -> Self {
        Self {
            loops: Mutex::default(),
            synced,
            certificate: Mutex::new(Err("not checked yet".into())),
            shutting_down: AtomicBool::new(false),
        }
    }

    /// Adds a loop to `/healthz`.
    pub fn pulse(&self, name: &'static str) -> Pulse {
        let life = Arc::new(Mutex::new(Life::Beat(Instant::now())));
        self.loops.lock().push((name, life.clone()));
        Pulse(life)
    }

    /// Records whether the API server trusts the certificate. True if that is news.
    pub fn set_certificate(&self, trust: &Result<(), String>) -> bool {
        std::mem::replace(&mut *self.certificate.lock(), trust.clone()) != *trust
    }

    pub fn begin_shutdown(&self) {
        self.shutting_down.store(true, Ordering::Relaxed);
    }

    pub fn is_shutting_down(&self) -> bool {
        self.shutting_down.load(Ordering::Relaxed)
    }

    pub fn liveness(&self, now: Instant) -> Report {
        let check = |life| match life {
            Life::Beat(at) if now.duration_since(at) > STALLED_AFTER => Err(format!(
                "stalled for {} s",
                now.duration_since(at).as_secs()
            )),
            Life::Beat(_) | Life::Retired => Ok(()),
            Life::Died => Err("ended".into()),
        };
        let loops = self.loops.lock();
        Report(
            loops
                .iter()
                .map(|(name, life)| (*name, check(*life.lock())))
                .collect(),
        )
    }

    pub fn readiness(&self) -> Report {
        let require =
            |holds: bool, otherwise: &str| holds.then_some(()).ok_or(otherwise.to_owned());
        Report(vec![
            (
                "caches",
                require(*self.synced.borrow(), "not every watch has listed yet"),
            ),
            ("certificate", self.certificate.lock().clone()),
            (
                "shutdown",
                require(!self.is_shutting_down(), "shutting down"),
            ),
        ])
    }
}

impl Pulse {
    pub fn beat(&self) {
        *self.0.lock() = Life::Beat(Instant::now());
    }

    /// Beats for as long as `work` runs and its thread is not stuck.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            self.beat();
            if let Ok(result) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
                return result;
            }
        }
    }

    /// The loop ends because it was told to.
    pub fn retire(self) {
        *self.0.lock() = Life::Retired;
    }
}

impl Drop for Pulse {
    fn drop(&mut self) {
        let mut life = self.0.lock();
        if *life != Life::Retired {
            *life = Life::Died;
        }
    }
}

impl Report {
    /// The answer in the API server's own format. A failure always lists the checks.
    pub fn render(&self, query: Option<&str>) -> (StatusCode, String) {
        let passed = self.0.iter().all(|(_, result)| result.is_ok());
        let mut keys = query.unwrap_or_default().split(['&', '=']);
        let mut text = String::new();
        if !passed || keys.any(|key| key == "verbose") {
            for (name, result) in &self.0 {
                let _ = match result {
                    Ok(()) => writeln!(text, "[+]{name} ok"),
                    Err(why) => writeln!(text, "[-]{name} failed: {why}"),
                };
            }
        }
        if passed {
            (StatusCode::OK, text + "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, text + "failed\n")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_that_stalls_or_dies_is_named_and_one_that_retired_is_not() {
        let health = Health::new(watch::channel(true).1);
        let (stalls, dies) = (health.pulse("stalls"), health.pulse("dies"));
        health.pulse("retires").retire();
        let now = Instant::now();
        assert_eq!(
            health.liveness(now).render(None),
            (StatusCode::OK, "ok\n".into())
        );
        assert_eq!(
            health.liveness(now).render(Some("verbose")).1,
            "[+]stalls ok\n[+]dies ok\n[+]retires ok\nok\n"
        );

        drop(dies);
        *stalls.0.lock() = Life::Beat(now);
        let (status, text) = health.liveness(now + Duration::from_secs(21)).render(None);
        assert_eq!(status, StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(
            text,
            "[-]stalls failed: stalled for 21 s\n[-]dies failed: ended\n[+]retires ok\nfailed\n"
        );
    }

    #[test]
    fn ready_needs_the_caches_and_the_certificate_and_no_shutdown() {
        for case in 0..8 {
            let [synced, trusted, running] = [1, 2, 4].map(|bit| case & bit != 0);
            let health = Health::new(watch::channel(synced).1);
            if trusted {
                health.set_certificate(&Ok(()));
            }
            if !running {
                health.begin_shutdown();
            }
            assert_eq!(
                health.readiness().render(None).0.is_success(),
                case == 7,
                "{case:03b}"
            );
        }
    }
}
