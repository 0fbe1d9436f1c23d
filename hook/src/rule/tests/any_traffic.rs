//! Promise 10 beside random traffic. What must hold is worked out from the traffic alone.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::model::*;
use crate::rule::Word;

const SLEEP: i64 = 15_000;
/// Five seconds for quiet or for a pause, two for a calm moment, and a few looks.
const A_FEW_SECONDS: i64 = 7300;

#[derive(Clone, Debug)]
enum Client {
    /// A new connection for each request, about so often, until then.
    Sender {
        gap: i64,
        until: i64,
        takes: i64,
        sizes: i64,
    },
    Long {
        at: i64,
        takes: i64,
    },
    Stream {
        pause: i64,
        until: i64,
        is_opaque: bool,
    },
    /// Headers at once, and the body then.
    LateBody {
        at: i64,
    },
    KeptAlive {
        gap: i64,
        takes: i64,
        is_opaque: bool,
    },
    Checker {
        gap: i64,
    },
    Probe {
        gap: i64,
    },
}

fn any_client() -> impl Strategy<Value = Client> {
    use Client::*;
    prop_oneof![
        (
            100..700i64,
            0..50_000i64,
            0..3000i64,
            prop_oneof![Just(1), Just(997)]
        )
            .prop_map(|(gap, until, takes, sizes)| Sender {
                gap,
                until,
                takes,
                sizes
            }),
        (-20_000..0i64, 20_000..80_000i64).prop_map(|(at, takes)| Long { at, takes }),
        (100..4800i64, 0..60_000i64, any::<bool>()).prop_map(|(pause, until, is_opaque)| Stream {
            pause,
            until,
            is_opaque
        }),
        (0..SLEEP).prop_map(|at| LateBody { at }),
        (200..9000i64, 0..150i64, any::<bool>()).prop_map(|(gap, takes, is_opaque)| KeptAlive {
            gap,
            takes,
            is_opaque
        }),
        (1000..5000i64).prop_map(|gap| Checker { gap }),
        (1000..10_000i64).prop_map(|gap| Probe { gap }),
    ]
}

impl Client {
    /// `number` makes its address, and its jitter.
    fn wires(&self, number: u8) -> Vec<Wire> {
        let jittered = |gap: i64, until| {
            let jitter = move |at: i64| at + (at * 31 + i64::from(number) * 17).rem_euclid(gap / 4);
            every(gap, -gap / 2, until).map(jitter)
        };
        let opaque = |wire: Wire, is_opaque| match is_opaque {
            true => wire.acknowledged(5),
            false => wire,
        };
        match *self {
            Self::Sender {
                gap,
                until,
                takes,
                sizes,
            } => {
                let bytes = |at: i64| 200 + 3 * at.rem_euclid(sizes) as u64;
                Vec::from_iter(jittered(gap, until).map(|at| request(number, at, takes, bytes(at))))
            }
            Self::Long { at, takes } => vec![request(number, at, takes, 300)],
            Self::Stream {
                pause,
                until,
                is_opaque,
            } => {
                let server = Vec::from_iter(every(pause, -5000, until));
                let whole = request(number, -5100, server.last().unwrap() + 5110, 300);
                vec![opaque(Wire { server, ..whole }, is_opaque)]
            }
            Self::LateBody { at } => {
                let (server, whole) = (vec![-90, at], request(number, -100, at + 100, 300));
                vec![Wire { server, ..whole }]
            }
            Self::KeptAlive {
                gap,
                takes,
                is_opaque,
            } => {
                vec![opaque(kept_alive(jittered(gap, MAX), takes), is_opaque)]
            }
            Self::Checker { gap } => requests(number, jittered(gap, MAX), 60),
            Self::Probe { gap } => requests(number, jittered(gap, MAX), PROBE_BYTES),
        }
    }

    /// Whether its requests have an end that the drain can wait for.
    fn can_be_saved(&self) -> bool {
        !matches!(
            self,
            Self::KeptAlive { .. } | Self::Checker { .. } | Self::Probe { .. }
        )
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 300, ..Config::default() })]

    #[test]
    fn it_loses_nothing_that_a_sleep_would_save_and_ends_soon_after_waiting_stops_helping(
        clients in prop::collection::vec(any_client(), 0..6),
        has_balancer in any::<bool>(),
        released in prop_oneof![Just(0), 0..30_000i64],
    ) {
        let wires = Vec::from_iter(clients.iter().zip(1..).map(|(it, number)| it.wires(number)));
        let scene = match has_balancer {
            true => Scene::balanced(wires.concat()),
            false => Scene::plain(wires.concat()),
        };
        let report = scene.hearing(&[(0, Word::Held), (released, Word::Released)]).report();
        let took = report.took.as_millis() as i64;

        let mut helps_until = released.max(if has_balancer { 2000 } else { SLEEP });
        let mut could_be_saved = 0;
        for (client, wires) in clients.iter().zip(&wires) {
            let last_answer = wires.iter().flat_map(|wire| &wire.server).max().copied().unwrap_or(0);
            match client {
                // More than a sleep: every request finishes.
                _ if client.can_be_saved() => {
                    prop_assert!(took >= last_answer, "{client:?} was cut at {took}");
                    helps_until = helps_until.max(last_answer);
                    could_be_saved += wires.iter().filter(|wire| wire.ends > Some(SLEEP)).count();
                }
                Client::KeptAlive { .. } => {
                    prop_assert!(took >= SLEEP, "{client:?} was cut at {took}");
                    helps_until = helps_until.max(released + SLEEP);
                }
                // Until its third request it may be a client.
                Client::Checker { .. } => helps_until = helps_until.max(SLEEP),
                _ => {}
            }
        }
        prop_assert!(took <= helps_until + A_FEW_SECONDS, "{report:?}, and it helped until {helps_until}");
        prop_assert!(report.saved.count as usize <= could_be_saved, "{report:?}");
        prop_assert_eq!((report.unfinished, report.sender), (None, None));
    }
}
