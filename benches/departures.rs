//! What the leader spends on thousands of hooked pods that terminate at once, and how a neighbour's hook fares.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::future::{join, join_all};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::runtime::Builder;
use tokio::time::{sleep, timeout};

use crate::client::{self, RUNTIME};
use crate::fixture::{self, NAMESPACE};
use crate::meter::{Stopwatch, count};
use crate::report::Figure;
use crate::sandbox::{PaperPod, Sandbox, until};
use crate::stage::Stage;
use crate::support::drain::DEREGISTERED;
use crate::support::outside::Replica;
use crate::support::workload::PORT;
use crate::support::{Pod, Reply, Server, install, seconds, service, unique_address};

const WEB: &str = "web";
const NEIGHBOUR: &str = "neighbour";
/// As in `readygate-hook`.
const BETWEEN_QUESTIONS: Duration = Duration::from_millis(250);
const ANSWER_TIMEOUT: Duration = seconds(4);
const ASKING: Duration = seconds(12);

/// A Service with one pod that stays, and many that are to leave.
struct Leaving {
    replica: Replica,
    sandbox: Sandbox,
    pods: usize,
    hook_port: SocketAddr,
    /// Whether the scripted balancer still lists the pods that leave.
    listed: Arc<AtomicBool>,
    _adapter: Server,
}

fn hooked(number: usize) -> PaperPod {
    PaperPod {
        hooked: true,
        ..PaperPod::serving(WEB, number)
    }
}

impl Leaving {
    fn new(pods: usize, balancer: Option<&str>) -> anyhow::Result<Self> {
        let listing = |first| {
            let target =
                |pod| json!({"address": fixture::address(pod), "port": PORT, "state": "healthy"});
            Reply::json(
                200,
                &json!({"targets": Value::from_iter((first..=pods).map(target))}),
            )
        };
        let (all, last) = (listing(0), listing(pods));
        let listed = Arc::new(AtomicBool::new(true));
        let shared = listed.clone();
        let adapter = Server::start(move |_| match shared.load(Ordering::Relaxed) {
            true => all.clone(),
            false => last.clone(),
        });

        let sandbox = Sandbox::new([]);
        let urls = [format!("{}/pools/{{pool}}", adapter.url())];
        sandbox.add_balancer("scripted", json!({"http": {"urls": urls}}));
        let mut settings = vec![("drain", "auto")];
        settings.extend(balancer.map(|name| ("balancer", name)));
        for (namespace, last) in [(NAMESPACE, pods), (NEIGHBOUR, 0)] {
            sandbox.add_namespace(namespace);
            sandbox.add_all(namespace, "services", [service(WEB, &settings)]);
            sandbox.add_pods(namespace, (0..=last).map(hooked));
            sandbox.enable(namespace);
        }
        let hook_port = unique_address();
        let flags = [
            format!("--hook-addr={hook_port}"),
            format!("--hook-image={}", install::image()),
        ];
        Ok(Self {
            replica: sandbox.start_readygate(&flags)?,
            sandbox,
            pods,
            hook_port,
            listed,
            _adapter: adapter,
        })
    }

    fn list(&self, namespace: &str) -> Vec<Pod> {
        let mut list = RUNTIME.block_on(self.sandbox.api.get(&client::path_in(namespace, "pods")));
        let items = list["items"].as_array_mut().unwrap();
        items.drain(..).map(Pod).collect()
    }

    /// No kubelet ends them, so they stay terminating.
    fn delete(&self) {
        client::for_each(0..self.pods, async |number| {
            let path = client::path(&format!("pods/{}", hooked(number).name));
            self.sandbox.api.delete(&path).await;
        });
    }

    fn wait_for(&self, reason: &str) -> anyhow::Result<()> {
        let has_it = |pod: &&Pod| {
            pod.condition(DEREGISTERED)
                .is_some_and(|it| it.reason == reason)
        };
        until(
            &format!("every pod to be {reason}"),
            seconds(2),
            seconds(180),
            || Ok(self.list(NAMESPACE).iter().filter(has_it).count() == self.pods),
        )
    }
}

pub fn cpu(stage: &mut Stage) -> anyhow::Result<Vec<Figure>> {
    stage.step_aside();
    let sizes = [stage.share_of(300), stage.share_of(3000)];
    let labels = sizes.map(|pods| format!("{} pods", count(pods)));
    let figure = |(title, balancer): (&str, Option<&str>)| {
        let used = [cpu_for(sizes[0], balancer)?, cpu_for(sizes[1], balancer)?];
        Ok(Figure::new(title, "ms", labels.iter().zip(used)).ratio(&labels[1], &labels[0], 12.0))
    };
    let scenes = [
        ("CPU for pods that terminate and are released", None),
        (
            "The same, while a pool holds them all first",
            Some("scripted"),
        ),
    ];
    scenes.into_iter().map(figure).collect()
}

/// In milliseconds.
fn cpu_for(pods: usize, balancer: Option<&str>) -> anyhow::Result<f64> {
    let leaving = Leaving::new(pods, balancer)?;
    // A new leader looks at everything once.
    std::thread::sleep(seconds(2));
    let watch = Stopwatch::start(leaving.replica.process.id())?;
    leaving.delete();
    if balancer.is_some() {
        leaving.wait_for("InPool")?;
        leaving.listed.store(false, Ordering::Relaxed);
    }
    leaving.wait_for("Deregistered")?;
    Ok(watch.millicores()? * watch.elapsed().as_secs_f64())
}

/// The neighbour's pod is not terminating, as when its liveness probe fails. Only a question that gets a place hears that.
pub fn waiting_hooks(stage: &mut Stage) -> anyhow::Result<Vec<Figure>> {
    stage.step_aside();
    let leaving = Leaving::new(stage.share_of(2000), Some("scripted"))?;
    leaving.delete();
    leaving.wait_for("InPool")?;
    let (mut crowd, neighbour) = (leaving.list(NAMESPACE), leaving.list(NEIGHBOUR));
    crowd.retain(|pod| pod.condition(DEREGISTERED).is_some());
    let (port, neighbour) = (leaving.hook_port, &neighbour[0]);
    let asks = |(pod, number)| keep_asking(port, pod, number);
    // On a thread of its own, so that it does not wait for the crowd's turn there.
    let (crowd, neighbour) = std::thread::scope(|scope| {
        let own = Builder::new_current_thread().enable_all().build().unwrap();
        let neighbour = scope.spawn(move || own.block_on(keep_asking(port, neighbour, 1)));
        let crowd = RUNTIME.block_on(join_all(crowd.iter().zip(2..).map(asks)));
        (crowd, neighbour.join().unwrap())
    });
    let is_waiting = |words: &Vec<String>| words.iter().any(|word| word == "held");
    ensure!(
        crowd.iter().all(is_waiting),
        "a hook never heard that its pod is held"
    );
    let unanswered = neighbour.iter().filter(|word| *word != "running").count();
    let values = [
        ("questions", neighbour.len() as f64),
        ("not answered", unanswered as f64),
    ];
    let title = format!("A neighbour's hook, while {} wait", count(crowd.len()));
    Ok(vec![
        Figure::new(title, "", values).limit("not answered", 0.0),
    ])
}

/// What a hook hears. Each has a loopback address of its own, as a pod would.
async fn keep_asking(port: SocketAddr, pod: &Pod, number: u32) -> Vec<String> {
    let from = Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + number);
    // Pods are not deleted in the same millisecond.
    sleep(Duration::from_millis(number.into())).await;
    let (began, mut words) = (Instant::now(), Vec::new());
    while began.elapsed() < ASKING {
        let answer = timeout(ANSWER_TIMEOUT, ask(from, port, pod.uid()));
        let (answer, ()) = join(answer, sleep(BETWEEN_QUESTIONS)).await;
        words.push(answer.ok().and_then(Result::ok).unwrap_or_default());
    }
    words
}

async fn ask(from: Ipv4Addr, port: SocketAddr, uid: &str) -> std::io::Result<String> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((from, 0).into())?;
    let (mut stream, mut reply) = (socket.connect(port).await?, String::new());
    let request = format!("GET /v1/drains/{uid} HTTP/1.1\r\nHost: {port}\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    Ok(reply.lines().last().unwrap_or_default().into())
}
