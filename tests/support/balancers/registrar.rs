//! What keeps a balancer's pool when readygate only observes: a registrar that is late.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::wait::RaiseOnDrop;
use crate::support::{Haproxy, Namespace};

type Targets = BTreeMap<String, SocketAddr>;

/// While `work` runs, keeps the pool of `app` equal to its pods whose containers are ready.
pub fn with_registrar<T>(
    ns: &Namespace,
    haproxy: &Haproxy,
    app: &str,
    delay: Duration,
    work: impl FnOnce() -> T,
) -> T {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let _done = RaiseOnDrop(&done);
        scope.spawn(|| {
            let (mut seen, mut registered) = (VecDeque::new(), Targets::new());
            while !done.load(Ordering::Relaxed) {
                seen.push_back((Instant::now(), targets(ns, app)));
                while let Some((_, wanted)) = seen.pop_front_if(|(at, _)| at.elapsed() >= delay) {
                    reconcile(haproxy, &ns.pool(app), &registered, &wanted);
                    registered = wanted;
                }
                thread::sleep(Duration::from_millis(200));
            }
        });
        work()
    })
}

fn targets(ns: &Namespace, app: &str) -> Targets {
    let mut pods = ns.pods(&format!("app={app}"));
    pods.retain(|pod| pod.containers_are_ready() && pod.ip().is_some() && !pod.is_terminating());
    pods.iter()
        .map(|pod| (pod.uid().into(), pod.address()))
        .collect()
}

fn reconcile(haproxy: &Haproxy, pool: &str, registered: &Targets, wanted: &Targets) {
    for (name, address) in wanted
        .iter()
        .filter(|(name, _)| !registered.contains_key(*name))
    {
        haproxy.add(pool, name, *address);
    }
    for name in registered.keys().filter(|name| !wanted.contains_key(*name)) {
        haproxy.command(&format!("set server {pool}/{name} state maint"));
    }
}
