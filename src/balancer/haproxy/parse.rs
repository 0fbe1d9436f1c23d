//! Reads a backend out of `show servers state` and `show stat`, and judges its servers.
//!
//! Neither is enough alone. `show stat` hides the drain of a server that is down, says nothing of
//! a check that is not enabled yet, and has no addresses at level `user`. `show servers state` has
//! no connection count and no words.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use super::ids::Ids;
use crate::app::balancer::call::{malformed, quote};
use crate::app::model::pool::listing::{Failure, Listing, Remnant, State};

pub(super) const NO_BACKEND: &str = "Can't find backend";

// Bits of `srv_admin_state`.
const FORCED_MAINT: u32 = 0x01;
const ANY_MAINT: u32 = FORCED_MAINT | 0x02 | 0x20;
const FORCED_DRAIN: u32 = 0x08;
const ANY_DRAIN: u32 = FORCED_DRAIN | 0x10;

// Bits of `srv_check_state` and `srv_agent_state`.
const CONFIGURED: u32 = 0x02;
const ENABLED: u32 = 0x04;

/// What an administrator, or readygate, has told a server to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admin {
    Ready,
    Drain,
    Maint,
}

/// A health check or an agent check. `add server` leaves both disabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Absent,
    Disabled,
    Enabled,
}

/// A server's line of `show servers state`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub name: String,
    pub address: SocketAddr,
    pub admin: Admin,
    pub check: Check,
    pub agent: Check,
    pub weight: u32,
}

/// The reply to `show servers state`, less the servers that have no IP address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backend {
    /// Known only when there is a server.
    pub id: Option<u32>,
    pub servers: Vec<Settings>,
}

/// A server, from both replies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub settings: Settings,
    /// Open and queued.
    pub connections: u64,
    /// It has been given a request since its state last changed. From 2.8 a drain is no such change.
    pub used_since_change: bool,
    pub state: State,
    pub words: String,
}

/// Reads the reply to `show servers state BACKEND`.
pub fn backend(reply: &str, name: &str) -> Result<Backend, Failure> {
    backend_and_ids(reply, name).map(|(backend, _)| backend)
}

/// As [`backend`], with the ids of all its servers, whether or not they have an address.
pub(super) fn backend_and_ids(reply: &str, name: &str) -> Result<(Backend, Ids), Failure> {
    if reply.starts_with(NO_BACKEND) {
        return Err(Failure::UnknownPool("HAProxy has no such backend".into()));
    }
    let table = reply.strip_prefix("1\n").ok_or_else(|| unexpected(reply))?;
    let (mut backend, mut ids) = (Backend::default(), Ids::default());
    each_row(table, b' ', |row| {
        if row.text("be_name")? != name {
            return Err(malformed("the servers are another backend's"));
        }
        backend.id = Some(row.number("be_id")?);
        if let Ok(id) = row.number("srv_id") {
            ids.insert(id);
        }
        let Ok(ip) = row.text("srv_addr")?.parse::<IpAddr>() else {
            return Ok(());
        };
        backend.servers.push(Settings {
            name: server_name(row.text("srv_name")?)?,
            address: SocketAddr::new(ip.to_canonical(), row.number("srv_port")?),
            admin: admin(row.number("srv_admin_state")?),
            check: check(row.number("srv_check_state")?),
            agent: check(row.number("srv_agent_state")?),
            weight: row.number("srv_uweight")?,
        });
        Ok(())
    })?;
    Ok((backend, ids))
}

/// Joins the reply to `show stat` to `backend`. A server that changed its address, came or went
/// between the two replies is left for the next poll.
pub fn servers(reply: &str, name: &str, backend: Backend) -> Result<Vec<Server>, Failure> {
    let by_name = backend.servers.into_iter();
    let mut by_name: HashMap<_, _> = by_name.map(|one| (one.name.clone(), one)).collect();
    let mut servers = Vec::new();
    each_row(reply, b',', |row| {
        if row.text("pxname")? != name {
            return Err(malformed("the statistics are another backend's"));
        }
        let Some(settings) = by_name.remove(row.text("svname")?) else {
            return Ok(());
        };
        let address = row.text("addr")?.parse::<SocketAddr>();
        if address.is_ok_and(|address| {
            (address.ip().to_canonical(), address.port())
                != (settings.address.ip(), settings.address.port())
        }) {
            return Ok(());
        }
        let (state, words) = judge(&settings, row)?;
        let open: u64 = row.number("scur")?;
        // Seconds ago; the last session is -1 if there was none.
        let ago = |column| row.number::<u64>(column).ok();
        let ages = ago("lastsess").zip(ago("lastchg"));
        servers.push(Server {
            settings,
            used_since_change: ages.is_some_and(|(session, change)| session < change),
            connections: open.saturating_add(row.number("qcur")?),
            state,
            words: quote(&words),
        });
        Ok(())
    })?;
    Ok(servers)
}

/// Whether the reply to `show stat` has a `backup` server.
pub(super) fn has_backup(reply: &str) -> Result<bool, Failure> {
    let mut found = false;
    each_row(reply, b',', |row| {
        found |= row.text("bck")? == "1";
        Ok(())
    })?;
    Ok(found)
}

/// Lists servers by address. A slot that was taken out of service keeps its last address, so it
/// counts only while no server in service has that address.
pub fn listing<'a>(servers: impl Iterator<Item = &'a Server> + Clone) -> Listing {
    let in_service = |server: &Server| server.settings.admin == Admin::Ready;
    let served: HashSet<_> = (servers.clone().filter(|server| in_service(server)))
        .map(|server| server.settings.address)
        .collect();
    let mut listing = Listing::default();
    for server in servers {
        if in_service(server) || !served.contains(&server.settings.address) {
            listing.add(server.settings.address, server.state, &server.words);
            server.add_remnant_to(&mut listing);
        }
    }
    listing
}

impl Server {
    pub(super) fn add_remnant_to(&self, listing: &mut Listing) {
        if self.settings.admin != Admin::Ready || self.state == State::Draining {
            listing.add_remnant(self.settings.address, Remnant::counted(self.connections));
        }
    }
}

fn judge(settings: &Settings, row: &Row) -> Result<(State, String), Failure> {
    let status = row.text("status")?;
    // `UP 1/2` and `DOWN 2/3` count the checks on the way to the other state.
    let (status, turning) = match status.split_once(' ') {
        Some((word, count)) if count.starts_with(|c: char| c.is_ascii_digit()) => (word, true),
        _ => (status, false),
    };
    // A star marks a check that is running.
    let last = row.text("check_status")?.trim_start_matches("* ");
    let unchecked = matches!(last, "INI" | "UNK");
    let passed = matches!(last, "L4OK" | "L6OK" | "L7OK" | "L7OKC" | "PROCOK");
    let failed = !(unchecked || passed || last.is_empty());
    let state = match status {
        _ if settings.admin == Admin::Drain => return Ok((State::Draining, "DRAIN".into())),
        "UP" | "no check" if settings.weight == 0 => {
            return Ok((State::Unhealthy, format!("{status}, with weight 0")));
        }
        _ if settings.admin == Admin::Maint => State::Unhealthy,
        "no check" => State::Unchecked,
        "UP" | "DOWN" if failed => State::Unhealthy,
        // A server that has just left maintenance is `UP 1/2` before any check, and still shows
        // the last result of the slot's previous address.
        "UP" if turning || unchecked => State::Initial,
        "UP" => State::Healthy,
        "DOWN" if turning || unchecked || passed => State::Initial,
        _ if status.starts_with("DRAIN") || status == "NOLB" => State::Draining,
        _ => State::Unhealthy,
    };
    let words = match (state, row.text("check_desc")?, row.text("check_code")?) {
        (State::Initial, ..) | (_, "", _) => status.to_owned(),
        (_, what, "" | "0") => format!("{status}, {what}"),
        (_, what, code) => format!("{status}, {what} ({code})"),
    };
    Ok((state, words))
}

fn admin(bits: u32) -> Admin {
    if bits & ANY_MAINT != 0 {
        Admin::Maint
    } else if bits & ANY_DRAIN != 0 {
        Admin::Drain
    } else {
        Admin::Ready
    }
}

fn check(bits: u32) -> Check {
    if bits & CONFIGURED == 0 {
        Check::Absent
    } else if bits & ENABLED == 0 {
        Check::Disabled
    } else {
        Check::Enabled
    }
}

/// The name goes back to HAProxy in commands.
fn server_name(text: &str) -> Result<String, Failure> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    if text.is_empty() || !text.chars().all(allowed) {
        return Err(malformed(format!("{text:?} is no server's name")));
    }
    Ok(text.into())
}

pub(super) fn unexpected(reply: &str) -> Failure {
    malformed(format!("expected a table, got \"{}\"", quote(reply)))
}

struct Row<'a> {
    columns: &'a HashMap<&'a str, usize>,
    fields: &'a csv::StringRecord,
}

impl Row<'_> {
    fn text(&self, column: &str) -> Result<&str, Failure> {
        let field = self.columns.get(column).and_then(|&at| self.fields.get(at));
        field.ok_or_else(|| malformed(format!("a row has no {column}")))
    }

    fn number<T: FromStr>(&self, column: &str) -> Result<T, Failure> {
        let number = self.text(column)?.parse();
        number.map_err(|_| malformed(format!("{column} is not a number")))
    }
}

/// Columns are found by name: each release of HAProxy adds some.
fn each_row(
    table: &str,
    delimiter: u8,
    mut visit: impl FnMut(&Row) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let body = table.strip_prefix("# ").ok_or_else(|| unexpected(table))?;
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .flexible(true)
        .from_reader(body.as_bytes());
    let header = reader.headers().map_err(malformed)?.clone();
    let columns = header.iter().zip(0..).collect();
    let mut fields = csv::StringRecord::new();
    while reader.read_record(&mut fields).map_err(malformed)? {
        visit(&Row {
            columns: &columns,
            fields: &fields,
        })?;
    }
    Ok(())
}
