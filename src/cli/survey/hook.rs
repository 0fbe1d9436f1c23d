//! Whether a pod is stuck for want of `readygate-hook`.

use serde::Deserialize;

use crate::app::model::names::one_line;
use crate::app::wire::json::{Object, or_default};

/// Of the init container and the volume.
const NAME: &str = "readygate-hook";

/// How a pod gets the program, and whether that works.
#[derive(Debug, Default)]
pub struct Delivery {
    /// It mounts the hook's image, and a container has started with that.
    pub mounts_image: bool,
    /// A sentence, if the image cannot be pulled or run.
    pub failure: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    name: String,
    image: Option<Image>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Image {
    reference: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(deserialize_with = "or_default")]
    init_container_statuses: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Cause>,
    running: Option<serde::de::IgnoredAny>,
    terminated: Option<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cause {
    reason: String,
    message: String,
    exit_code: i64,
}

impl Container {
    /// Between two tries, the last one's end says more than the wait.
    fn trouble(&self) -> Option<&Cause> {
        let usual = ["", "PodInitializing", "ContainerCreating"];
        match (&self.state.waiting, &self.state.terminated) {
            (Some(wait), _) if usual.contains(&&*wait.reason) => None,
            (Some(wait), _) if wait.reason == "CrashLoopBackOff" => {
                self.last_state.terminated.as_ref().or(Some(wait))
            }
            (Some(wait), _) => Some(wait),
            (None, end) => end.as_ref().filter(|end| end.exit_code != 0),
        }
    }
}

impl Delivery {
    pub fn of(pod: &str) -> serde_json::Result<Self> {
        let Object { spec, status, .. } = serde_json::from_str::<Object<Spec, Status>>(pod)?;
        let volume = spec.volumes.iter().find(|volume| volume.name == NAME);
        let mounted = volume.and_then(|volume| Some(&volume.image.as_ref()?.reference));
        let mut all = (status.init_container_statuses.iter()).chain(&status.container_statuses);
        let mounts_image = mounted.is_some()
            && (status.container_statuses.iter()).any(|one| one.state.running.is_some());
        let failure = all.find_map(|container| {
            let cause = container.trouble()?;
            // The kubelet reports a volume's image on the containers that mount it.
            let image = match mounted {
                Some(image) => Some(image).filter(|image| cause.message.contains(*image)),
                None => Some(&container.image).filter(|_| container.name == NAME),
            }?;
            let cause = one_line(&format!("{} {}", cause.reason, cause.message), 300);
            let cause = cause.trim();
            Some(format!("{NAME} cannot be had from {image}: {cause}"))
        });
        Ok(Self {
            mounts_image,
            failure,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn waiting(reason: &str, message: &str) -> Value {
        json!({"waiting": {"reason": reason, "message": message}})
    }

    #[test]
    fn only_a_failure_of_readygates_own_init_container_counts() {
        let ended = |code: u8| json!({"terminated": {"reason": "Error", "exitCode": code, "message": "bad format"}});
        for (name, state, words) in [
            (NAME, waiting("ImagePullBackOff", "no"), Some("PullBackOff")),
            (NAME, waiting("CrashLoopBackOff", ""), Some("bad format")),
            (NAME, ended(1), Some("from rg:1: Error bad format")),
            (NAME, ended(0), None),
            (NAME, waiting("PodInitializing", ""), None),
            ("migrate", waiting("ImagePullBackOff", "no"), None),
        ] {
            let one = json!({"name": name, "image": "rg:1", "state": state, "lastState": ended(2)});
            let pod = json!({"status": {"initContainerStatuses": [one]}});
            let failure = Delivery::of(&pod.to_string()).unwrap().failure;
            assert_eq!(failure.is_some(), words.is_some(), "{pod}");
            assert!(failure.zip(words).is_none_or(|(all, it)| all.contains(it)));
        }
    }

    #[test]
    fn a_mounted_image_is_told_from_the_containers_own() {
        let seen = |state: Value| {
            let pod = json!({
                "spec": {"volumes": [{"name": NAME, "image": {"reference": "rg:1"}}]},
                "status": {"containerStatuses": [{"name": "app", "image": "app:1", "state": state}]},
            });
            let delivery = Delivery::of(&pod.to_string()).unwrap();
            (delivery.mounts_image, delivery.failure.is_some())
        };
        assert_eq!(seen(waiting("ErrImagePull", "no rg:1")), (false, true));
        assert_eq!(seen(waiting("ErrImagePull", "no app:1")), (false, false));
        assert_eq!(seen(json!({"running": {}})), (true, false));
    }
}
