//! What the tests of the termination gate share.

use std::fs;
use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::json;

use super::process::run;
use super::wait::PATIENCE;
use super::{Namespace, Pod, Workload, install, unique_address, wait_for, wait_until};

pub const DEREGISTERED: &str = "readygate.io/deregistered";
/// Well short of the 15 s that a hook waits when it is in doubt, however busy the machine.
pub const EARLY: Duration = Duration::from_secs(12);

/// The sleep, and what stopping a container may take on a busy machine.
pub const AS_THE_SLEEP: std::ops::Range<Duration> =
    Duration::from_secs(15)..Duration::from_secs(25);

/// An idle connection to a pod, which tells when its container ends. It is good for a minute, and
/// unlike a request it does not hold the pod.
pub struct Vigil(JoinHandle<Instant>);

impl Vigil {
    pub fn over(pod: &Pod) -> Self {
        Self::on(connect(pod.address()))
    }

    pub fn on(mut stream: TcpStream) -> Self {
        Self(thread::spawn(move || {
            let _ = stream.read(&mut [0]);
            Instant::now()
        }))
    }

    pub fn goes_on(&self) -> bool {
        !self.0.is_finished()
    }

    pub fn end(self) -> Instant {
        self.0.join().unwrap()
    }

    /// How long after `cause` the container ends.
    pub fn after(self, cause: impl FnOnce()) -> Duration {
        let began = Instant::now();
        cause();
        let took = self.end().checked_duration_since(began);
        took.expect("the container had ended already")
    }
}

#[track_caller]
pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = wait_for("the pod to listen", || TcpStream::connect(address).ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Gives a replica outside the cluster what the install gives one inside.
pub fn with_hook(serve: &mut Command) -> &mut Command {
    serve.arg(format!("--hook-addr={}", unique_address()));
    serve.arg(format!("--hook-image={}", install::image()))
}

/// The folder in `/proc` of each of this pod's processes whose command line starts so.
pub fn processes_of<'a>(pod: &'a Pod, program: &'a str) -> impl Iterator<Item = PathBuf> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|it| it.path());
    processes.filter(move |process| {
        let read = |file| fs::read_to_string(process.join(file)).unwrap_or_default();
        read("cmdline").starts_with(program) && read("mountinfo").contains(pod.uid())
    })
}

pub fn process_of(pod: &Pod, program: &str) -> Option<PathBuf> {
    processes_of(pod, program).next()
}

impl Namespace<'_> {
    /// Runs one pod, and returns it once it is Ready and has the hook.
    #[track_caller]
    pub fn run_hooked(&self, workload: &Workload) -> Pod {
        self.run_pod(workload);
        let pod = self.wait_for_pod(&workload.name, "Ready", Pod::is_ready);
        assert!(
            pod.0["metadata"]["annotations"]["readygate.io/hook"].is_string(),
            "{}",
            pod.0
        );
        pod
    }

    /// Deletes a pod, and returns how long its container went on.
    pub fn time_to_stop(&self, pod: &Pod) -> Duration {
        Vigil::over(pod).after(|| self.delete("pods", pod.name()))
    }

    /// Waits until a terminating pod is held for this reason, with these words.
    #[track_caller]
    pub fn wait_for_hold(&self, pod: &str, reason: &str, words: &str) {
        self.wait_for_pod(pod, &format!("{reason} {words}"), |pod| {
            let hold = pod.condition(DEREGISTERED);
            hold.is_some_and(|hold| hold.reason == reason && hold.message.contains(words))
        });
    }

    #[track_caller]
    pub fn cluster_ip(&self, service: &str) -> SocketAddr {
        let service = self.get("services", service).unwrap();
        let ip = service["spec"]["clusterIP"].as_str().unwrap();
        let address = SocketAddr::new(ip.parse().unwrap(), 80);
        // A connection before the rule would leave an entry with no translation in conntrack. A later one
        // that got the same source port would follow that, and fail.
        wait_until("kube-proxy", || {
            let rules = run(Command::new("iptables").args(["-w", "-t", "nat", "-S"]), "");
            rules.ok().stdout.contains(&format!("-d {ip}/32 "))
        });
        wait_for("a pod behind it", || {
            TcpStream::connect_timeout(&address, Duration::from_secs(1)).ok()
        });
        address
    }
}

/// A rule in the node's firewall that drops packets, until it is dropped itself.
pub struct Firewall(String);

impl Firewall {
    /// `rule` is a chain of the `raw` table, and what to match.
    pub fn block(rule: &str) -> Self {
        let firewall = Self(rule.into());
        firewall.iptables("-I").ok();
        firewall
    }

    fn iptables(&self, verb: &str) -> super::Output {
        let mut command = Command::new("iptables");
        command.args(["-w", "-t", "raw", verb]);
        run(command.args(self.0.split(' ')).args(["-j", "DROP"]), "")
    }
}

impl Drop for Firewall {
    fn drop(&mut self) {
        self.iptables("-D");
    }
}
