//! Tells whether a backend has changed, from `show servers state` alone.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::app::balancer::call::malformed;
use crate::app::model::pool::listing::Failure;

/// The columns that a server's verdict and its next step depend on.
const COLUMNS: [&str; 11] = [
    "be_name",
    "srv_op_state",
    "srv_check_health",
    "srv_check_state",
    "srv_agent_state",
    "srv_name",
    "srv_addr",
    "srv_port",
    "srv_admin_state",
    "srv_uweight",
    "srv_check_status",
];

/// The bit of a check's state that is set while the check runs.
const IN_PROGRESS: u32 = 0x01;

/// A hash of a backend's servers. The default is that of an empty backend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    /// Of the reply for one backend; `None` if there is no such backend.
    pub fn of(reply: &str) -> Result<Option<Self>, Failure> {
        if reply.starts_with(super::parse::NO_BACKEND) {
            return Ok(None);
        }
        let mut digest = Self::default();
        for (_, server) in servers(reply)? {
            digest.add(server);
        }
        Ok(Some(digest))
    }

    pub fn add(&mut self, server: Self) {
        self.0 = self.0.wrapping_add(server.0);
    }
}

/// Each server's backend and digest.
pub fn servers(reply: &str) -> Result<impl Iterator<Item = (&str, Digest)>, Failure> {
    let table = reply.strip_prefix("1\n# ");
    let mut lines = table
        .ok_or_else(|| super::parse::unexpected(reply))?
        .lines();
    let header = lines
        .next()
        .ok_or_else(|| malformed("the table has no header"))?;
    let wanted = |name| COLUMNS.iter().position(|column| *column == name);
    let places: Vec<_> = header.split(' ').map(wanted).collect();
    Ok(lines.map(move |line| {
        let mut fields = [""; COLUMNS.len()];
        for (place, field) in places.iter().zip(line.split(' ')) {
            if let Some(place) = *place {
                fields[place] = field;
            }
        }
        let [backend, state, health, check, agent, rest @ ..] = fields;
        // While a server is down, its count of passed checks changes nothing that is reported.
        let health = if state == "0" { "" } else { health };
        let settled = |bits: &str| bits.parse().map_or(0, |bits: u32| bits & !IN_PROGRESS);
        let mut hasher = DefaultHasher::new();
        (state, health, settled(check), settled(agent), rest).hash(&mut hasher);
        (backend, Digest(hasher.finish()))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_follows_the_servers_and_not_the_clock_or_a_running_check() {
        let digest = |row: &str| {
            let header = "be_name srv_name srv_op_state srv_admin_state \
                srv_time_since_last_change srv_check_result srv_check_health srv_check_state";
            Digest::of(&format!("1\n# {header}\n{row}"))
                .unwrap()
                .unwrap()
        };
        let up = digest("web a 2 0 1 3 4 6");
        assert_eq!(digest("web a 2 0 9 0 4 7"), up);
        assert_eq!(digest("web a 0 0 1 3 0 6"), digest("web a 0 0 1 3 1 6"));
        for row in [
            "",
            "web b 2 0 1 3 4 6",
            "web a 0 0 1 3 4 6",
            "web a 2 8 1 3 4 6",
            "web a 2 0 1 3 3 6",
            "web a 2 0 1 3 4 2",
        ] {
            assert_ne!(digest(row), up, "{row}");
        }
        assert_eq!(Digest::of("Can't find backend.\n"), Ok(None));
    }
}
