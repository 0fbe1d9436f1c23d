//! What a review costs: in the webhook's CPU, and in the time that a pod's creation takes.

use serde_json::{Value, json};

use crate::calls::Calls;
use crate::client::RUNTIME;
use crate::meter::{self, count, median};
use crate::report::{Figure, READYGATE};
use crate::stage::Stage;
use crate::support::{api, wait_until};
use crate::webhook::{self, FLOOR, Floor, Webhook};

const ROUNDS: usize = 7;
const CREATES: usize = 400;
const WARM_UP: usize = 30;
const CONSTANT: &str = "HAProxy, constant patch";

pub fn review(stage: &mut Stage) -> Vec<Figure> {
    stage.quieten();
    let readygate = Webhook::readygate(stage.readygate());
    let floor = Floor::start(&readygate.patch());
    let mut webhooks = vec![&floor.webhook, &readygate];
    webhooks.extend(stage.peer.as_ref().map(|peer| &peer.webhook));
    let cpu = Figure::new("CPU for a review that gets a patch", "µs", cpu(&webhooks));

    let before = Calls::so_far();
    let (reviews, took) = meter::timed(|| (0..3).map(|_| readygate.load().1).sum::<u64>());
    let between = Calls::so_far();
    std::thread::sleep(took);
    let busy = between.since(before).all_but_the_lease();
    let idle = Calls::so_far().since(between).all_but_the_lease();
    let values = [
        (format!("during {} reviews", count(reviews as usize)), busy),
        ("in the same time without any".into(), idle),
    ];
    // Not 0: watches are renewed and the certificate is read again, whatever else happens.
    let calls = Figure::new("API calls, the Lease aside", "calls", values);
    vec![
        cpu.ratio(READYGATE, FLOOR, 2.5).headline(),
        calls.goal(busy * 1000.0 / reviews as f64, 1.0, "in 1,000 reviews"),
    ]
}

pub fn among_services(stage: &mut Stage) -> Vec<Figure> {
    stage.fill(0);
    let readygate = Webhook::readygate(stage.readygate());
    let floor = Floor::start(&readygate.patch());
    let services = count(stage.full_services());
    let title = format!("CPU for a review, with {services} Services in the namespace");
    let figure = Figure::new(title, "µs", cpu(&[&floor.webhook, &readygate]));
    vec![figure.ratio(READYGATE, FLOOR, 3.0)]
}

/// The webhooks take turns, so that a change in the machine's speed meets them all.
fn cpu(webhooks: &[&Webhook]) -> Vec<(String, f64)> {
    for webhook in webhooks {
        webhook.patch();
    }
    let round = |_| webhooks.iter().map(|webhook| webhook.load().0).collect();
    let rounds: Vec<Vec<f64>> = (0..ROUNDS).map(round).collect();
    medians(webhooks.iter().map(|webhook| &webhook.name), &rounds)
}

fn medians<'a>(names: impl Iterator<Item = &'a String>, rounds: &[Vec<f64>]) -> Vec<(String, f64)> {
    let column = |at: usize| rounds.iter().map(|round| round[at]).collect::<Vec<_>>();
    let medians = names
        .enumerate()
        .map(|(at, name)| (name.clone(), median(&column(at))));
    medians.collect()
}

pub fn create(stage: &mut Stage) -> Vec<Figure> {
    stage.quieten();
    let readygate = Webhook::readygate(stage.readygate());
    let floor = Floor::start(&readygate.patch());
    let constant = webhook::configuration("constant", &floor.url_for_api_server, None);
    api::apply("", &constant);
    let mut creates = vec![
        Create::new("no webhook", &readygate.review, "none"),
        Create::new(CONSTANT, &readygate.review, "constant"),
        Create::new(READYGATE, &readygate.review, READYGATE),
    ];
    if let Some(peer) = &stage.peer {
        let Webhook {
            name, url, review, ..
        } = &peer.webhook;
        api::apply("", &webhook::configuration("peer", url, peer.ca.clone()));
        creates.push(Create::new(name, review, "peer"));
    }
    let send = |create: &Create| RUNTIME.block_on(stage.admin.create(&create.path, &create.pod));
    for create in &creates[1..] {
        wait_until(&format!("{} to change a pod", create.name), || {
            substance(&send(create)) != substance(&send(&creates[0]))
        });
    }

    let round = |round: usize| {
        let mut times = vec![0.0; creates.len()];
        // Who goes first rotates, because a call pays for some of the garbage of the one before.
        for at in (0..creates.len()).map(|step| (round + step) % creates.len()) {
            let (pod, took) = meter::timed(|| send(&creates[at]));
            // A call to readygate that failed would be ignored, and quick.
            assert!(creates[at].name != READYGATE || pod.contains("service.readygate.io/"));
            times[at] = meter::millis(took);
        }
        times
    };
    let rounds: Vec<_> = (0..WARM_UP + CREATES).map(round).collect();
    for name in ["constant", "peer"] {
        api::delete("", "mutatingwebhookconfigurations", name);
    }
    let values = medians(
        creates.iter().map(|create| &create.name),
        &rounds[WARM_UP..],
    );
    let figure = Figure::new(
        "A dry-run pod create through the API server, median",
        "ms",
        values,
    );
    vec![figure.ratio(READYGATE, CONSTANT, 1.1).headline()]
}

/// A review's pod, labelled so that exactly one webhook sees it.
struct Create {
    name: String,
    path: String,
    pod: String,
}

impl Create {
    fn new(name: &str, review: &str, webhook: &str) -> Self {
        let mut request = serde_json::from_str::<Value>(review).unwrap()["request"].take();
        let mut pod = request["object"].take();
        let inject = if webhook == READYGATE {
            "enabled"
        } else {
            "disabled"
        };
        pod["metadata"]["labels"]["readygate.io/inject"] = json!(inject);
        pod["metadata"]["labels"]["bench"] = json!(webhook);
        pod["metadata"]
            .as_object_mut()
            .unwrap()
            .remove("managedFields");
        let namespace = request["namespace"].as_str().unwrap();
        Self {
            name: name.into(),
            path: format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"),
            pod: pod.to_string(),
        }
    }
}

/// The parts of a created pod that are the same each time, unless a webhook changes them.
fn substance(pod: &str) -> [Value; 4] {
    let mut pod: Value = serde_json::from_str(pod).unwrap();
    let labels = pod["metadata"]["labels"].as_object().unwrap().len();
    [
        labels.into(),
        pod["metadata"]["annotations"].take(),
        pod["metadata"]["finalizers"].take(),
        pod["spec"].take(),
    ]
}
