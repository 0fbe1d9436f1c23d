//! The init container's work: it puts this program and the pod's identity into the shared volume.

use std::fs::{self, Permissions};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

const PROGRAM: &str = "readygate-hook";
const IDENTITY: &str = "pod";
/// Where a pod that mounts the image, and so has no init container, gets its UID from the kubelet.
const MOUNTED_UID: &str = "/.readygate-pod/uid";

/// What the webhook cannot know of a pod, since it has neither yet.
#[derive(Debug, PartialEq)]
pub struct Identity {
    pub uid: String,
    pub ip: IpAddr,
}

impl Identity {
    /// `peer` is any address outside the pod.
    pub fn find(program: &Path, peer: SocketAddr) -> Result<Self, String> {
        let Ok(uid) = fs::read_to_string(MOUNTED_UID) else {
            return Self::beside(program);
        };
        let ip =
            own_address(peer).map_err(|error| format!("cannot find the pod's address: {error}"))?;
        Ok(Self { uid, ip })
    }

    /// The one that was installed with this copy of the program.
    fn beside(program: &Path) -> Result<Self, String> {
        let file = program.with_file_name(IDENTITY);
        let unreadable = |why: &str| format!("cannot read {}: {why}", file.display());
        let text = fs::read_to_string(&file).map_err(|error| unreadable(&error.to_string()))?;
        let parse = || {
            let (uid, ip) = text.split_once(' ')?;
            Some(Self {
                uid: uid.into(),
                ip: ip.parse().ok()?,
            })
        };
        parse().ok_or_else(|| unreadable("expected a UID and an IP address"))
    }
}

/// A volume cannot hold the pod's address, but the route to `peer` starts from it. Nothing is sent.
fn own_address(peer: SocketAddr) -> io::Result<IpAddr> {
    let any = match peer {
        SocketAddr::V4(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(peer)?;
    Ok(socket.local_addr()?.ip())
}

/// Runs the copy too, so that a pod which cannot run it fails when it starts and not when it stops.
pub fn install(program: &Path, folder: &Path, pod: &Identity) -> Result<(), String> {
    let (copy, identity) = (folder.join(PROGRAM), folder.join(IDENTITY));
    let write = || -> io::Result<()> {
        fs::copy(program, &copy)?;
        fs::write(&identity, format!("{} {}", pod.uid, pod.ip))?;
        // Each container may run as another user.
        fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
        fs::set_permissions(&identity, Permissions::from_mode(0o644))
    };
    write().map_err(|error| format!("cannot install into {}: {error}", folder.display()))?;
    match Command::new(&copy).arg("--version").status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{} ended with {status}", copy.display())),
        Err(error) => Err(format!("cannot run {}: {error}", copy.display())),
    }
}
