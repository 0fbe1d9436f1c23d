//! How the program and the pod's identity get into its containers: copied by an init container, or mounted.

use serde_json::{Value, json};

use super::command::{FOLDER, NAME};
use super::spec::{Container, Mount, Spec};
use crate::app::admission::changes::Changes;
use crate::app::model::drain::hook::Volume;

/// Where the program is in readygate's image.
const ORIGINAL: &str = "/readygate-hook";
/// The volume that stands beside a mounted image and holds the pod's UID, and where the hook reads it.
const IDENTITY: (&str, &str) = ("readygate-hook-pod", "/.readygate-pod");
const MOUNTS: [(&str, &str); 2] = [(NAME, FOLDER), IDENTITY];

/// The kind that the pod has already. Other webhooks rewrite commands and images, but not names.
pub fn present(spec: &Spec<'_>) -> Option<Volume> {
    match spec.init_container(NAME) {
        Some((_, installer)) => (installer.has_mount(NAME, FOLDER)).then_some(Volume::Copy),
        None => (spec.volume(NAME)?.image.is_some() && spec.has_hook()).then_some(Volume::Image),
    }
}

/// Says which of its names or paths the pod uses for something else.
pub fn check(spec: &Spec<'_>) -> Result<(), String> {
    let has_init = spec.init_container(NAME).is_some();
    if (present(spec).is_none()
        && (has_init || MOUNTS.iter().any(|it| spec.volume(it.0).is_some())))
        || (spec.containers.iter()).any(|container| &*container.name == NAME)
    {
        return Err(format!("the name {NAME} is in use"));
    }
    for (name, folder) in MOUNTS {
        let is_in_the_way = |mount: &Mount| !mount.is(name, folder) && mount.is_within(folder);
        if (spec.takers()).any(|taker| taker.container.mounts().any(is_in_the_way)) {
            return Err(format!("the path {folder} is in use"));
        }
    }
    Ok(())
}

/// `at` is the container's list and its position there.
pub fn mount(changes: &mut Changes, at: [&str; 2], container: &Container<'_>, kind: Volume) {
    let wanted = match kind {
        Volume::Copy => &MOUNTS[..1],
        Volume::Image => &MOUNTS,
    };
    let missing = (wanted.iter()).filter(|(name, folder)| !container.has_mount(name, folder));
    // Read-only, or one container could choose what another runs.
    let mounts =
        missing.map(|(name, folder)| json!({"name": name, "mountPath": folder, "readOnly": true}));
    let [list, position] = at;
    match container.volume_mounts {
        Some(_) => {
            mounts.for_each(|it| changes.add(["spec", list, position, "volumeMounts", "-"], it))
        }
        None => changes.add(
            ["spec", list, position, "volumeMounts"],
            Value::from_iter(mounts),
        ),
    }
}

/// It moves init containers, so it comes after every change to one.
pub fn add(changes: &mut Changes, spec: &Spec<'_>, kind: Volume, image: &str) {
    let uid = json!({"path": "uid", "fieldRef": {"fieldPath": "metadata.uid"}});
    let mut volumes = match kind {
        Volume::Copy => {
            vec![json!({"name": NAME, "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}})]
        }
        Volume::Image => vec![
            json!({"name": NAME, "image": {"reference": image, "pullPolicy": "IfNotPresent"}}),
            json!({"name": IDENTITY.0, "downwardAPI": {"items": [uid]}}),
        ],
    };
    volumes.retain(|it| it["name"].as_str().and_then(|it| spec.volume(it)).is_none());
    match spec.volumes {
        Some(_) => (volumes.into_iter()).for_each(|it| changes.add(["spec", "volumes", "-"], it)),
        None => changes.add(["spec", "volumes"], volumes),
    }
    if kind == Volume::Copy {
        add_installer(changes, spec, image);
    }
}

/// The container that kubectl would have chosen without a word, but for the init container.
pub fn sole_container<'a>(spec: &'a Spec<'_>, kind: Volume) -> Option<&'a str> {
    let has_no_init = spec.init_containers.as_ref().is_none_or(Vec::is_empty);
    match &spec.containers[..] {
        [only] if kind == Volume::Copy && has_no_init => Some(&*only.name),
        _ => None,
    }
}

/// An init container that asks for what one of the pod's containers does fits every quota,
/// LimitRange and QoS class that the pod fits.
fn add_installer(changes: &mut Changes, spec: &Spec<'_>, image: &str) {
    let Some(first) = spec.containers.first() else {
        return;
    };
    if let Some((position, installer)) = spec.init_container(NAME) {
        // A later webhook may have resized the containers.
        let resources = installer.resources();
        if (spec.containers.iter()).all(|container| container.resources() != resources) {
            let path = ["spec", "initContainers", &position.to_string(), "resources"];
            changes.add(path, first.resources());
        }
        return;
    }
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let mut security = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    });
    json_patch::merge(&mut security, &json!(first.security_context));
    let installer = json!({
        "name": NAME,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": [ORIGINAL, "install", FOLDER, "$(POD_UID)", "$(POD_IP)"],
        "env": [field("POD_UID", "metadata.uid"), field("POD_IP", "status.podIP")],
        "resources": first.resources(),
        "securityContext": security,
        "volumeMounts": [{"name": NAME, "mountPath": FOLDER}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    // A sidecar may be stopped as soon as it runs, and its hook must be there by then.
    let sidecar = spec.takers().find(|taker| taker.is_sidecar());
    let before = sidecar.as_ref().map_or("-", |taker| &taker.position);
    match spec.init_containers {
        Some(_) => changes.add(["spec", "initContainers", before], installer),
        None => changes.add(["spec", "initContainers"], [installer]),
    }
}
