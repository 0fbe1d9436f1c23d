use std::sync::Arc;

use crate::app::fixtures::*;
use crate::app::model::pool::listing::{Failure, Listing, State};
use crate::app::model::pool::verdict::{Finding, Question, Reading, Readings, Verdict};

/// Pod 1 in the first state, pod 2 in the second.
fn listing(states: &[State]) -> Result<Listing, Failure> {
    let mut listing = Listing::default();
    (1..)
        .zip(states)
        .for_each(|(number, state)| listing.add(address(number), *state, "its words"));
    Ok(listing)
}

fn down() -> Result<Listing, Failure> {
    Err(Failure::Unreachable("refused".into()))
}

/// The verdict on pod 1, a target since second 10.
fn verdict(readings: Vec<Reading>, min_instances: Option<u32>) -> Verdict {
    let readings: Readings = (1..)
        .zip(readings)
        .map(|(number, reading)| (format!("lb-{number}").into(), Some(Arc::new(reading))))
        .collect();
    Verdict::of(
        &readings,
        Question {
            pool: "pool p",
            address: address(1),
            since: at(10),
            min_instances,
        },
    )
}

fn fresh<const N: usize>(
    results: [Result<Listing, Failure>; N],
    min_instances: Option<u32>,
) -> Verdict {
    verdict(
        results
            .map(|result| Reading::new(None, at(10), result))
            .into(),
        min_instances,
    )
}

#[test]
fn every_instance_must_say_healthy() {
    let healthy = || listing(&[State::Healthy]);
    assert_eq!(
        fresh([healthy(), healthy()], None).finding,
        Finding::Healthy
    );
    assert_eq!(
        fresh([healthy(), listing(&[])], None).finding,
        Finding::NotListed
    );
    assert_eq!(
        fresh([healthy(), listing(&[State::Draining])], None).message,
        "pool p: 10.0.0.1:8080 is not healthy at lb-2: its words"
    );
    assert_eq!(
        fresh([healthy(), down()], None).message,
        "pool p: 1 of the 2 instances needed answer; lb-2: refused"
    );
    assert_eq!(fresh([], None).finding, Finding::Pending);
}

#[test]
fn min_instances_excuses_silence_and_never_dissent() {
    let healthy = || listing(&[State::Healthy]);
    assert_eq!(
        fresh([healthy(), down()], Some(1)).finding,
        Finding::Healthy
    );
    assert_eq!(
        fresh([healthy(), listing(&[State::Unhealthy])], Some(1)).finding,
        Finding::Unhealthy
    );
    assert_eq!(fresh([healthy()], Some(2)).finding, Finding::Unreachable);
    assert_eq!(
        fresh([down(), down()], Some(1)).finding,
        Finding::Unreachable
    );
}

#[test]
fn an_answer_from_before_the_pod_was_a_target_counts_for_nothing() {
    let healthy = |second| Reading::new(None, at(second), listing(&[State::Healthy]));
    assert_eq!(verdict(vec![healthy(9)], None).finding, Finding::Pending);
    assert_eq!(
        verdict(vec![healthy(11), healthy(9)], Some(1)).finding,
        Finding::Pending
    );
}

#[test]
fn a_pool_is_missing_only_if_enough_instances_all_say_so() {
    let unknown = || Err(Failure::UnknownPool("no such backend".into()));
    assert_eq!(
        fresh([unknown(), unknown()], None).finding,
        Finding::UnknownPool
    );
    assert_eq!(
        fresh([unknown(), listing(&[State::Healthy])], None).finding,
        Finding::PartlyUnknownPool
    );
    assert_eq!(
        fresh([unknown(), down()], None).finding,
        Finding::PartlyUnknownPool
    );
}

#[test]
fn only_an_unbroken_minute_without_any_health_means_that_nothing_is_checked() {
    let silent = || listing(&[State::Unreported]);
    let after = |between, last| {
        let first = Reading::new(None, at(10), silent());
        let second = Reading::new(Some(&first), at(40), between);
        verdict(vec![Reading::new(Some(&second), at(last), silent())], None).finding
    };
    assert_eq!(after(silent(), 70), Finding::Unchecked);
    assert_eq!(after(silent(), 69), Finding::Initial);
    for interruption in [
        down(),
        listing(&[]),
        listing(&[State::Unreported, State::Unhealthy]),
    ] {
        assert_eq!(after(interruption, 70), Finding::Initial);
    }
}
