//! The HAProxy client against a real HAProxy. No controller and no cluster object takes part.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use readygate::balancer::Joining::{self, New, Serving};
use readygate::balancer::fleet::Fleet;
use readygate::balancer::{Call, Instance, Order, Pool};
use readygate::fence::Fence;
use readygate::model::listing::{Failure, Health, Listing, State};
use tokio::runtime::Runtime;

use crate::support::*;

const QUICK: &str = "check inter 100ms rise 2 fall 2";
/// The first check comes after one interval, so with this none ever runs.
pub const NEVER: &str = "check inter 1h";

pub struct Client {
    pub runtime: Runtime,
    pub instance: Arc<dyn Instance>,
    pub fence: Fence,
}

impl Client {
    pub fn new(api: SocketAddr, options: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let haproxy = json!({"addresses": [api], "serverOptions": options});
        let spec = serde_json::from_value(json!({"mode": "Register", "haproxy": haproxy}));
        let members = runtime.block_on(Fleet::new(spec.unwrap()).refresh(Ok([].into())));
        let fence = Fence::default();
        fence.hold_until(Instant::now() + seconds(600));
        Self {
            runtime,
            instance: members.unwrap().remove(0).instance,
            fence,
        }
    }

    pub fn read(&self, name: &str) -> Result<Listing, Failure> {
        self.runtime.block_on(self.instance.read(&pool(name)))
    }

    fn try_converge(&self, order: &Order) -> Result<Listing, Failure> {
        let pool = pool("web");
        self.runtime
            .block_on(self.instance.converge(&pool, order, &self.fence))
    }

    #[track_caller]
    pub fn converge(&self, order: &Order) -> Listing {
        self.try_converge(order).unwrap()
    }

    /// Converges, as the controller does, until `address` is in this state, or gone.
    #[track_caller]
    fn until(&self, order: &Order, address: SocketAddr, expected: Option<State>) -> Option<Health> {
        eventually(
            &format!("{address} to be {expected:?}"),
            || self.converge(order).get(address).cloned(),
            |health| health.as_ref().map(|health| health.state) == expected,
        )
    }
}

pub fn pool(name: &str) -> Pool {
    Pool {
        name: name.into(),
        ..Pool::default()
    }
}

pub fn join(addresses: &[SocketAddr], joining: Joining) -> Order {
    Order {
        join: addresses
            .iter()
            .map(|&address| (address, joining))
            .collect(),
        ..Order::default()
    }
}

pub fn leave(addresses: &[SocketAddr]) -> Order {
    Order {
        leave: addresses.iter().copied().collect(),
        ..Order::default()
    }
}

fn state(listing: &Listing, address: SocketAddr) -> Option<State> {
    listing.get(address).map(|health| health.state)
}

/// An address at which nothing listens.
pub fn unused() -> SocketAddr {
    (NODE_IP, unique_port()).into()
}

/// A pod that passes its checks, and holds a request for `/hang` until the client leaves.
fn app() -> Server {
    Server::start(|request| match request.path.as_str() {
        "/hang" => Reply::Hang,
        _ => Reply::text(200, "app"),
    })
}

/// Opens a connection to `app` through HAProxy.
fn occupy(haproxy: &Haproxy, app: &Server) -> TcpStream {
    let held = http::send(
        haproxy.frontend("web"),
        "GET",
        "/hang",
        &[],
        b"",
        seconds(60),
    );
    wait_until("the request", || {
        app.requests().iter().any(|one| one.path == "/hang")
    });
    held.unwrap()
}

fn release(held: TcpStream, haproxy: &Haproxy) {
    drop(held);
    let name = &haproxy.members("web")[0].name;
    haproxy.command(&format!("shutdown sessions server web/{name}"));
}

fn answer(haproxy: &Haproxy) -> u16 {
    http::get(haproxy.frontend("web"), "/").unwrap().status
}

/// Passes on the first `lines` commands of one connection, and then hangs up.
fn cut_after(lines: usize, api: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || -> io::Result<()> {
        let (client, haproxy) = (listener.accept()?.0, TcpStream::connect(api)?);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = io::copy(&mut &haproxy, &mut &client);
                client.shutdown(Shutdown::Both)
            });
            for line in BufReader::new(&client)
                .lines()
                .take(lines)
                .map_while(Result::ok)
            {
                (&haproxy).write_all(format!("{line}\n").as_bytes())?;
            }
            (&haproxy).write_all(b"quit\n")
        })
    });
    address
}

#[test]
fn a_new_target_gets_no_traffic_before_its_checks_pass() {
    let (haproxy, app) = (Haproxy::start(&["web"]), app());
    let order = join(&[app.address], New);
    let listing = Client::new(haproxy.api, NEVER).converge(&order);
    assert_eq!(state(&listing, app.address), Some(State::Initial));
    assert_eq!(answer(&haproxy), 503);
}

#[test]
fn a_target_follows_its_checks() {
    let (haproxy, app) = (Haproxy::start(&["web"]), app());
    let client = Client::new(haproxy.api, "check inter 300ms rise 4 fall 2");
    let order = join(&[app.address], New);
    let mut seen = Vec::new();
    wait_until("health", || {
        seen.extend(state(&client.converge(&order), app.address));
        seen.last() == Some(&State::Healthy)
    });
    seen.dedup();
    assert_eq!(seen, [State::Initial, State::Healthy]);
    assert_eq!(answer(&haproxy), 200);

    app.always(Reply::text(503, ""));
    let health = client.until(&order, app.address, Some(State::Unhealthy));
    assert!(health.unwrap().words.ends_with("Layer7 wrong status (503)"));
}

#[test]
fn a_serving_target_goes_back_in_as_up() {
    let (haproxy, app) = (Haproxy::start(&["web"]), app());
    Client::new(haproxy.api, NEVER).converge(&join(&[app.address], Serving));
    assert_eq!(answer(&haproxy), 200);
}

#[test]
fn a_target_without_a_check_serves_and_says_so() {
    let (haproxy, app) = (Haproxy::start(&["web"]), app());
    let listing = Client::new(haproxy.api, "").converge(&join(&[app.address], New));
    assert_eq!(state(&listing, app.address), Some(State::Unchecked));
    assert_eq!(answer(&haproxy), 200);
}

#[test]
fn a_leaving_target_is_drained_at_once_and_deleted_when_idle() {
    let (haproxy, app) = (Haproxy::start(&["web"]), app());
    let client = Client::new(haproxy.api, NEVER);
    client.converge(&join(&[app.address], Serving));
    let held = occupy(&haproxy, &app);

    // From 2.8 a request from just before the drain cannot be told from a sticky client's.
    let may_be_shut = !haproxy.command("show version").starts_with("2.6");
    let order = leave(&[app.address]);
    for _ in 0..3 {
        assert_eq!(
            state(&client.converge(&order), app.address),
            Some(State::Draining)
        );
        let status = haproxy.status("web", app.address).unwrap();
        assert!(
            status.starts_with("DRAIN") || (may_be_shut && status == "MAINT"),
            "{status}"
        );
        assert_eq!(answer(&haproxy), 503);
    }
    release(held, &haproxy);
    client.until(&order, app.address, None);
    assert_eq!(haproxy.members("web"), []);
}

#[test]
fn a_new_pod_at_an_address_that_is_still_draining_is_checked_afresh() {
    let (haproxy, app) = (Haproxy::start(&["web"]), app());
    let client = Client::new(haproxy.api, NEVER);
    client.converge(&join(&[app.address], Serving));
    let _held = occupy(&haproxy, &app);
    client.converge(&leave(&[app.address]));

    let listing = client.converge(&join(&[app.address], New));
    assert_eq!(state(&listing, app.address), Some(State::Initial));
    assert_eq!(answer(&haproxy), 503);
}

#[test]
fn a_new_pod_at_an_address_that_was_never_removed_is_checked_afresh() {
    for (options, previous, expected) in
        [(NEVER, Serving, 503), (NEVER, New, 200), ("", Serving, 200)]
    {
        let (haproxy, app) = (Haproxy::start(&["web"]), app());
        let client = Client::new(haproxy.api, options);
        client.converge(&join(&[app.address], Serving));

        let (pool, order, previous) = (
            pool("web"),
            join(&[app.address], New),
            join(&[app.address], previous),
        );
        let mut call = Call::converge(&pool, &order, &client.fence);
        call.previous = Some(&previous);
        client
            .runtime
            .block_on(client.instance.poll(&call))
            .result
            .unwrap();
        assert_eq!(answer(&haproxy), expected, "{options:?} after {previous:?}");
    }
}

#[test]
fn a_pod_that_returns_is_up_at_once_but_not_while_it_fails_in_service() {
    let (haproxy, app) = (Haproxy::start(&["web"]), app());
    // Once it is down, its checks would take a quarter of an hour to bring it back.
    let client = Client::new(haproxy.api, "check inter 100ms fall 1 rise 10000");
    let serving = join(&[app.address], Serving);
    client.converge(&serving);
    let server = format!("web/{}", haproxy.members("web")[0].name);
    for out in ["drain", "maint"] {
        app.always(Reply::text(503, ""));
        wait_until("a failed check", || {
            haproxy
                .status("web", app.address)
                .unwrap()
                .starts_with("DOWN")
        });
        app.always(Reply::text(200, "app"));
        client.until(&serving, app.address, Some(State::Initial));
        assert_eq!(answer(&haproxy), 503, "it was forced up while in service");

        haproxy.command(&format!("set server {server} state {out}"));
        client.converge(&serving);
        assert_eq!(answer(&haproxy), 200, "after {out}");
    }
}

#[test]
fn it_resumes_after_a_cut_at_any_command() {
    let haproxy = Haproxy::start(&["web"]);
    let client = Client::new(haproxy.api, NEVER);
    for lines in 0.. {
        let [new, serving, leaving] = [(); 3].map(|()| unused());
        client.converge(&join(&[leaving], Serving));
        let order = Order {
            join: [(new, New), (serving, Serving)].into(),
            leave: [leaving].into(),
        };
        let cut = Client::new(cut_after(lines, haproxy.api), NEVER).try_converge(&order);
        let status = |address| haproxy.status("web", address).unwrap_or_default();
        let takes_traffic =
            |address| status(address).starts_with("UP") || status(address) == "no check";
        assert!(!takes_traffic(new), "cut after {lines}");

        let listing = client.converge(&order);
        assert_eq!(
            state(&listing, new),
            Some(State::Initial),
            "cut after {lines}"
        );
        assert_eq!(
            [status(new), status(leaving)],
            ["DOWN", ""],
            "cut after {lines}"
        );
        assert!(status(serving).starts_with("UP"), "cut after {lines}");
        client.converge(&leave(&[new, serving]));
        if cut.is_ok() {
            assert!(lines > 15, "only {lines} cuts were tried");
            break;
        }
    }
}

#[test]
fn strangers_stay_and_their_slots_are_never_deleted() {
    let [stranger, adopted, stale] = [(); 3].map(|()| unused());
    let slots = format!(
        "  server stranger {stranger}\n  server adopted {adopted}\n  server stale {stale} disabled"
    );
    let haproxy = Haproxy::start_with(&["web"], &slots);
    let client = Client::new(haproxy.api, "");
    let other_cluster = unused();
    client.converge(&join(&[other_cluster], New));
    let mut before = haproxy.members("web");

    let listing = client.converge(&join(&[adopted, stale], New));
    assert_eq!(state(&listing, stale), Some(State::Unchecked));
    let members = haproxy.members("web");
    assert_eq!(members[..4], before);
    assert_eq!(
        members.len(),
        5,
        "only the disabled slot's address is added"
    );

    let listing = client.converge(&leave(&[adopted, stale]));
    assert_eq!(
        [state(&listing, adopted), state(&listing, stale)],
        [None, None]
    );
    before[1].status = "MAINT".into();
    assert_eq!(haproxy.members("web"), before);
}

#[test]
fn a_refused_target_says_why_and_stops_no_other() {
    let [first, refused, last] = [(); 3].map(|()| unused());
    let squatter = format!(
        "  server readygate-{}-{} {}",
        refused.ip(),
        refused.port(),
        unused()
    );
    let haproxy = Haproxy::start_with(&["web"], &squatter);
    let listing = Client::new(haproxy.api, NEVER).converge(&join(&[first, refused, last], New));
    let states = [first, refused, last].map(|address| state(&listing, address).unwrap());
    assert_eq!(states, [State::Initial, State::Refused, State::Initial]);
    assert!(
        listing
            .get(refused)
            .unwrap()
            .words
            .contains("Already exists")
    );
}

#[test]
fn a_setup_that_cannot_register_is_named() {
    let (read_only, target) = (unused(), unused());
    let more = format!("  balance source\nglobal\n  stats socket ipv4@{read_only} level operator");
    let haproxy = Haproxy::start_with(&["web"], &more);
    for (api, cause) in [
        (haproxy.api, "dynamic load balancing"),
        (read_only, "Permission denied"),
    ] {
        let listing = Client::new(api, NEVER).converge(&join(&[target], New));
        let health = listing.get(target).unwrap();
        assert!(
            health.state == State::Refused && health.words.contains(cause),
            "{health:?}"
        );
    }
    let client = Client::new(read_only, NEVER);
    let failure = client.runtime.block_on(client.instance.ping()).unwrap_err();
    assert!(failure.to_string().contains("needs level admin"));
}

#[test]
fn nothing_is_written_without_the_lease() {
    let haproxy = Haproxy::start(&["web"]);
    let client = Client::new(haproxy.api, NEVER);
    client.fence.give_up();
    client.try_converge(&join(&[unused()], New)).unwrap_err();
    assert_eq!(haproxy.members("web"), []);
}

#[test]
fn a_thousand_targets_join_and_leave_in_one_call_each() {
    let haproxy = Haproxy::start(&["web"]);
    let client = Client::new(haproxy.api, NEVER);
    let addresses: Vec<_> = (1..=1000)
        .map(|port| ([127, 0, 9, 1], port).into())
        .collect();
    let listing = client.converge(&join(&addresses, New));
    let initial = |&&address: &&SocketAddr| state(&listing, address) == Some(State::Initial);
    assert_eq!(addresses.iter().filter(initial).count(), 1000);
    assert_eq!(client.converge(&leave(&addresses)), Listing::default());
}

#[test]
fn it_speaks_ipv6_to_haproxy_and_about_targets() {
    let [api, target] = [(); 2].map(|()| format!("[::1]:{}", unique_port()));
    let more = format!(
        "frontend app\n  bind {target}\n  http-request return status 200\n\
         global\n  stats socket ipv6@{api} level admin"
    );
    let haproxy = Haproxy::start_with(&["web"], &more);
    let (client, target) = (
        Client::new(api.parse().unwrap(), QUICK),
        target.parse().unwrap(),
    );
    client.until(&join(&[target], New), target, Some(State::Healthy));
    assert_eq!(answer(&haproxy), 200);
    client.until(&leave(&[target]), target, None);
}

#[test]
fn an_agent_check_is_enabled_too() {
    let agent = TcpListener::bind((NODE_IP, unique_port())).unwrap();
    let port = agent.local_addr().unwrap().port();
    thread::spawn(move || agent.accept()?.0.write_all(b"down\n"));
    let (haproxy, app) = (Haproxy::start(&["web"]), app());
    let options = format!("{QUICK} agent-check agent-inter 100ms agent-port {port}");
    let client = Client::new(haproxy.api, &options);
    let health = client.until(
        &join(&[app.address], New),
        app.address,
        Some(State::Unhealthy),
    );
    assert!(health.unwrap().words.contains("agent"));
    client.until(&leave(&[app.address]), app.address, None);
}

#[test]
fn a_backend_is_read_at_any_level_beside_a_frontend_of_its_name() {
    let (app, user) = (app(), unused());
    let at = app.address;
    let [zero, enabled] = ["127.0.0.1", "127.0.0.2"].map(|ip| format!("{ip}:{}", at.port()));
    let more = format!(
        "frontend twin\n  bind {}\nbackend twin\n  server up {at} {QUICK}\n  \
         server spare {at} disabled\n  server zero {zero} {QUICK} weight 0\n  \
         server enabled {enabled} disabled\n  server unnamed nowhere.test:80 init-addr none\n\
         global\n  stats socket ipv4@{user} level user",
        unused()
    );
    let haproxy = Haproxy::start_with(&["web"], &more);
    let fresh = unused();
    haproxy.command(&format!(
        "add server twin/fresh {fresh} {NEVER}; enable health twin/fresh; enable server twin/fresh"
    ));
    haproxy.command("enable server twin/enabled");
    for api in [haproxy.api, user] {
        let client = Client::new(api, "");
        let addresses = [at, zero.parse().unwrap(), enabled.parse().unwrap(), fresh];
        let expected = [
            State::Healthy,
            State::Unhealthy,
            State::Unchecked,
            State::Initial,
        ];
        eventually(
            "each server's state",
            || client.read("twin").unwrap(),
            |listing| addresses.map(|address| state(listing, address)) == expected.map(Some),
        );
        assert_eq!(client.read("web"), Ok(Listing::default()));
        for name in ["nope", "to_web"] {
            assert!(matches!(client.read(name), Err(Failure::UnknownPool(_))));
        }
    }
}

const STICKY: &str = "  stick-table type ip size 10\n  stick on src";

#[test]
fn a_leaving_target_keeps_its_sticky_clients_where_maintenance_would_cut_requests() {
    let (haproxy, app) = (Haproxy::start_with(&["web"], STICKY), app());
    let options = format!("{NEVER} on-marked-down shutdown-sessions");
    let client = Client::new(haproxy.api, &options);
    client.converge(&join(&[app.address], Serving));
    assert_eq!(answer(&haproxy), 200);
    let _held = occupy(&haproxy, &app);
    stays("it only drains", seconds(3), || {
        let listing = client.converge(&leave(&[app.address]));
        state(&listing, app.address) == Some(State::Draining) && answer(&haproxy) == 200
    });
}

#[test]
fn a_leaving_target_stops_getting_sticky_clients_and_keeps_its_request() {
    let (haproxy, app) = (Haproxy::start_with(&["web"], STICKY), app());
    let client = Client::new(haproxy.api, QUICK);
    client.until(
        &join(&[app.address], New),
        app.address,
        Some(State::Healthy),
    );
    // HAProxy remembers a client only once it has had an answer.
    assert_eq!(answer(&haproxy), 200);
    let held = occupy(&haproxy, &app);
    wait_until("the sticky client to be turned away", || {
        client.converge(&leave(&[app.address]));
        answer(&haproxy) == 503
    });
    let listing = client.converge(&leave(&[app.address]));
    assert_eq!(state(&listing, app.address), Some(State::Draining));
    release(held, &haproxy);
    client.until(&leave(&[app.address]), app.address, None);
}

#[test]
fn an_agent_is_obeyed_while_its_pod_is_a_target_and_never_undoes_a_drain() {
    let agent = TcpListener::bind((NODE_IP, unique_port())).unwrap();
    let port = agent.local_addr().unwrap().port();
    let says = Arc::new(std::sync::Mutex::new("drain\n"));
    let words = says.clone();
    thread::spawn(move || {
        for mut stream in agent.incoming().take(3000).flatten() {
            let _ = stream.write_all(words.lock().unwrap().as_bytes());
        }
    });
    let (haproxy, app) = (Haproxy::start(&["web"]), app());
    let client = Client::new(
        haproxy.api,
        &format!("{QUICK} agent-check agent-inter 100ms agent-port {port}"),
    );
    let (joining, leaving) = (join(&[app.address], New), leave(&[app.address]));
    client.until(&joining, app.address, Some(State::Draining));
    stays("the agent's drain holds", seconds(1), || {
        state(&client.converge(&joining), app.address) == Some(State::Draining)
    });

    *says.lock().unwrap() = "ready up\n";
    client.until(&joining, app.address, Some(State::Healthy));
    let _held = occupy(&haproxy, &app);
    client.converge(&leaving);
    stays("readygate's drain holds", seconds(1), || {
        answer(&haproxy) == 503
    });
}
