use super::model::*;
use crate::rule::Word::{Held, Released, Running, Unsure};
use crate::rule::{End, Sight, Step};

/// It ends within a quarter of a second after `at`, for this reason, with so many requests saved.
#[track_caller]
fn ends(scene: Scene, at: i64, end: End, saved: u32) {
    let report = scene.report();
    let is_on_time = (millis(at)..=millis(at + 250)).contains(&report.took);
    assert!(is_on_time, "{report:?}");
    assert_eq!((report.end, report.saved.count), (end, saved), "{report:?}");
    assert!(end == End::Busy || (report.unfinished, report.sender) == (None, None));
}

fn probes() -> Vec<Wire> {
    requests(1, every(1000, 900, MAX), PROBE_BYTES)
}

fn long_request() -> Wire {
    request(2, -1000, 46_000, 300)
}

#[test]
fn an_idle_pod_stops_at_the_minimum_once_it_is_released() {
    ends(Scene::balanced(probes()), 2000, End::Drained, 0);
    ends(Scene::plain(probes()), 15_000, End::Drained, 0);
    let rare_probes = requests(1, [4000, 14_000], PROBE_BYTES);
    ends(Scene::plain(rare_probes), 15_000, End::Drained, 0);
    let late = [(0, Held), (20_000, Released)];
    ends(Scene::balanced([]).hearing(&late), 20_000, End::Drained, 0);
}

#[test]
fn busy_kept_alive_clients_get_the_sleep_and_a_long_request_beside_them_finishes() {
    let clients = [
        kept_alive(every(20, -500, MAX), 5),
        kept_alive(every(100, -500, MAX), 0),
        kept_alive(every(7000, -500, MAX), 30),
        kept_alive(every(100, -500, MAX), 5).acknowledged(1),
    ];
    for client in clients {
        ends(Scene::balanced([client.clone()]), 15_000, End::KeptAlive, 0);
        ends(
            Scene::plain([client, long_request()]),
            45_000,
            End::Drained,
            1,
        );
    }
}

#[test]
fn clients_that_always_have_a_request_in_flight_get_one_answer_and_two_seconds() {
    let polls = kept_alive(every(4010, -3000, MAX), 4000);
    ends(Scene::plain([polls]), 19_050, End::Drained, 1);
}

#[test]
fn an_acknowledgement_is_no_request_on_an_opaque_port() {
    let idle = kept_alive([-60_000].into_iter(), 5).acknowledged(5);
    ends(Scene::plain([idle]), 15_000, End::KeptAlive, 0);
    let stream = Wire {
        server: every(1000, 0, 30_001).collect(),
        ..request(2, -100, 30_200, 300)
    };
    ends(
        Scene::plain([stream.acknowledged(5)]),
        30_100,
        End::Drained,
        1,
    );
}

#[test]
fn a_late_sender_holds_the_pod_and_each_request_after_the_sleep_is_counted() {
    let late = || [requests(3, every(100, 50, 30_000), 200), probes()].concat();
    ends(Scene::plain(late()), 31_950, End::Drained, 150);
    ends(Scene::balanced(late()), 31_950, End::Drained, 150);

    let sparse = every(2500, 100, 30_000).map(|at| request(3, at, 2, 200 + at as u64 / 100));
    ends(Scene::plain(sparse), 32_600, End::Drained, 6);
    let bursts = every(3000, 100, 30_000).flat_map(|at| every(1, at, at + 100));
    ends(
        Scene::plain(requests(3, bursts, 200)),
        32_200,
        End::Drained,
        500,
    );
}

#[test]
fn a_checker_holds_nothing_beyond_the_sleep_and_saves_nothing() {
    let checks = || requests(4, every(1000, 300, MAX).map(|at| at + at * 7 % 390), 60);
    ends(Scene::plain(checks()), 15_000, End::Drained, 0);
    // It may be a slow client on a path that the Balancer does not know.
    ends(Scene::balanced(checks()), 15_000, End::Drained, 0);
    let scrapes = requests(5, [16_000, 31_000], 250);
    let all = [checks(), scrapes, probes(), vec![long_request()]].concat();
    ends(Scene::plain(all), 45_000, End::Drained, 1);
}

#[test]
fn a_quick_checker_saves_nothing_and_is_named_only_if_it_holds_the_pod_to_its_end() {
    let checks = || requests(4, every(500, 300, MAX), 60);
    let last = Scene {
        is_last: true,
        ..Scene::balanced([checks(), vec![long_request()]].concat())
    };
    ends(last, 45_000, End::Drained, 1);
    let report = Scene::plain(checks()).report();
    assert_eq!(
        (report.end, report.sender, report.saved.count),
        (End::Busy, Some(peer(4)), 0)
    );
}

#[test]
fn a_probe_and_a_checker_are_known_after_requests_of_any_number_of_sizes() {
    let varied = |until| {
        let times = every(7, 10, until);
        Vec::from_iter(times.map(|at| request(3, at, 2, 200 + at as u64)))
    };
    let watchers = [
        requests(1, every(4000, 3000, MAX), PROBE_BYTES),
        requests(4, every(2000, 1900, MAX), 60),
    ];
    let beside = |until| Scene::plain([varied(until), watchers.concat()].concat());
    ends(beside(1400), 15_000, End::Drained, 0);
    let report = beside(20_000).report();
    assert!(report.took < millis(26_000), "{report:?}");
    let late = every(7, 10, 20_000).filter(|at| *at > 15_000).count();
    assert_eq!((report.saved.count, report.sender), (late as u32, None));
}

#[test]
fn a_request_that_follows_one_which_ended_within_the_sleep_is_not_counted_for_it() {
    let connection = Wire {
        client: vec![(12_500, 200), (17_010, 200)],
        server: vec![13_500, 17_012],
        ..Wire::default()
    };
    ends(Scene::plain([connection]), 17_000, End::KeptAlive, 0);
}

#[test]
fn an_answer_that_comes_in_pieces_finishes() {
    let body_after_12_s = Wire {
        server: vec![-400, 11_500],
        ..request(2, -500, 12_000, 300)
    };
    ends(Scene::balanced([body_after_12_s]), 11_500, End::Drained, 0);
    let stream = Wire {
        server: every(4000, 0, 40_001).collect(),
        ends: None,
        ..long_request()
    };
    ends(Scene::plain([stream]), 45_000, End::Drained, 1);
    let upload = Wire {
        client: every(500, -1000, 40_000).map(|at| (at, 9000)).collect(),
        ..long_request()
    };
    ends(Scene::plain([upload]), 45_000, End::Drained, 1);
}

#[test]
fn a_request_whose_client_has_gone_gets_the_sleep_and_no_more() {
    let abandoned = Wire {
        is_abandoned: true,
        ..long_request()
    };
    ends(Scene::balanced([abandoned]), 15_000, End::KeptAlive, 0);
}

#[test]
fn it_acts_on_the_latest_word_and_outlasts_a_silence() {
    let play = |words: &[_]| Scene::balanced([]).hearing(words);
    let taken_back = [(0, Released), (500, Held), (40_000, Released)];
    ends(play(&taken_back), 40_000, End::Drained, 0);
    let failover = [
        (0, Held),
        (20_000, Unsure),
        (34_000, Held),
        (50_000, Released),
    ];
    ends(play(&failover), 50_000, End::Drained, 0);
    ends(
        play(&[(0, Held), (20_050, Unsure)]),
        35_000,
        End::Fallback,
        0,
    );
    ends(play(&[(0, Released), (500, Unsure)]), 2000, End::Drained, 0);
    ends(play(&[(0, Held)]), MAX, End::Held, 0);
}

#[test]
fn without_readygate_it_waits_as_the_sleep_would_and_then_for_its_requests() {
    ends(Scene::balanced([]).hearing(&[]), 15_000, End::Fallback, 0);
    let busy = Scene::balanced([long_request()]).hearing(&[]);
    ends(busy, 45_000, End::Fallback, 1);
}

#[test]
fn a_hook_that_takes_over_asks_first_and_counts_its_fallback_from_then() {
    let taking_over = |words: &[_]| Scene {
        from: 20_000,
        ..Scene::balanced([]).hearing(words)
    };
    ends(
        taking_over(&[(0, Held), (50_000, Released)]),
        50_000,
        End::Drained,
        0,
    );
    ends(taking_over(&[]), 35_000, End::Fallback, 0);
}

#[test]
fn what_it_cannot_see_gets_the_sleep_and_what_it_cannot_keep_up_with_is_traffic() {
    let seeing = |sight| Scene {
        sight,
        ..Scene::balanced([]).hearing(&[(0, Held), (20_000, Released)])
    };
    for sight in [Sight::Blind, Sight::NoPorts] {
        ends(seeing(sight), 35_000, End::Fallback, 0);
        assert_eq!(seeing(sight).report().is_blind, sight == Sight::Blind);
    }
    assert_eq!(seeing(Sight::Overrun).report().took, millis(MAX));
}

#[test]
fn a_restart_is_not_drained_but_one_early_word_of_it_is_not_enough() {
    let restart = Scene::plain([long_request()]).hearing(&[(0, Running)]);
    assert_eq!(restart.play(), (450, Step::Restart));
    let shutdown = Scene::balanced([]).hearing(&[(0, Running), (300, Unsure)]);
    ends(shutdown, 15_000, End::Fallback, 0);
}

#[test]
fn a_drain_that_runs_out_names_only_clients_that_lose_by_it() {
    let capped = |max, wires: Vec<Wire>| Scene {
        max,
        ..Scene::balanced(wires)
    };
    let busy_client = kept_alive(every(20, -500, MAX), 15);
    ends(
        capped(10_000, vec![busy_client.clone()]),
        10_000,
        End::KeptAlive,
        0,
    );
    for max in [10_000, 30_000] {
        let cut = capped(max, vec![long_request(), busy_client.clone()]).report();
        assert_eq!((cut.end, cut.unfinished), (End::Busy, Some((1, peer(2)))));
        assert_eq!((cut.sender, cut.saved.count), (None, 0));
        let refused = capped(max, requests(3, every(100, 50, MAX), 200)).report();
        assert_eq!((refused.end, refused.sender), (End::Busy, Some(peer(3))));
    }
}

#[test]
fn a_pod_that_none_will_follow_gets_the_sleep_and_finishes_what_it_has_begun() {
    let last = |more: Vec<Wire>| {
        let clients = [requests(3, every(100, 50, MAX), 200), more].concat();
        let scene = Scene::balanced(clients).hearing(&[(0, Held), (10_000, Released)]);
        Scene {
            is_last: true,
            ..scene
        }
        .report()
    };
    let report = last(vec![kept_alive(every(100, -500, MAX), 0)]);
    assert_eq!(
        (report.took, report.sender),
        (millis(15_000), Some(peer(3)))
    );
    // The look after the answer finds a new request unanswered, so the calm moment is the next.
    assert_eq!(last(vec![long_request()]).took, millis(45_100));
}
