//! What `DescribeTargetHealth` says, in readygate's terms.

use std::net::SocketAddr;

use aws_sdk_elasticloadbalancingv2::types::{TargetHealth, TargetHealthDescription};

use super::error::AwsError;
use crate::app::balancer::call::quote;
use crate::app::model::pool::listing::State;

/// A registered target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub address: SocketAddr,
    /// Removing a target outside the VPC needs the zone that it was registered with.
    pub zone: Option<String>,
    pub state: State,
    pub words: String,
}

/// The targets of a reply. One entry that makes no sense spoils the whole of it.
pub fn targets(described: &[TargetHealthDescription]) -> Result<Vec<Target>, AwsError> {
    let targets = described.iter().map(target);
    targets.filter_map(Result::transpose).collect()
}

fn target(described: &TargetHealthDescription) -> Result<Option<Target>, AwsError> {
    let target = described.target().ok_or(AwsError::Malformed)?;
    let id = target.id().ok_or(AwsError::Malformed)?;
    if id.starts_with("i-") || id.starts_with("arn:") {
        return Err(AwsError::NotForAddresses);
    }
    let ip = id.parse().map_err(|_| AwsError::Malformed)?;
    let port = target.port().and_then(|port| u16::try_from(port).ok());
    let address = SocketAddr::new(ip, port.ok_or(AwsError::Malformed)?);
    let health = described.target_health().ok_or(AwsError::Malformed)?;
    Ok(judge(health)?.map(|(state, words)| Target {
        address,
        zone: target.availability_zone().map(str::to_owned),
        state,
        words,
    }))
}

/// `None` when the entry only says that the target is not registered.
fn judge(health: &TargetHealth) -> Result<Option<(State, String)>, AwsError> {
    let name = health.state().ok_or(AwsError::Malformed)?.as_str();
    let reason = health.reason().map_or("", |reason| reason.as_str());
    let description = health.description().unwrap_or_default();
    let state = match (name, reason) {
        (_, "Target.NotRegistered") => return Ok(None),
        ("healthy", _) => State::Healthy,
        // Not `unhealthy.draining`: that target is still registered, and never leaves by itself.
        ("draining", _) => State::Draining,
        ("unavailable", "Target.HealthCheckDisabled") => State::Unchecked,
        ("initial" | "unavailable", _) => State::Initial,
        // The same reason stands for a zone that is not enabled, where a pod would never get traffic.
        // Only the description tells them apart, so other wording keeps the gate closed.
        ("unused", "Target.NotInUse")
            if description.contains("not configured to receive traffic") =>
        {
            State::Unchecked
        }
        _ => State::Unhealthy,
    };
    let parts = [name, reason, description].into_iter();
    let words: Vec<&str> = parts.filter(|part| !part.is_empty()).collect();
    Ok(Some((state, quote(&words.join(": ")))))
}

#[cfg(test)]
mod tests {
    use aws_sdk_elasticloadbalancingv2::types::{
        TargetDescription, TargetHealthReasonEnum, TargetHealthStateEnum,
    };

    use super::*;

    const NO_LISTENER: &str =
        "Target group is not configured to receive traffic from the load balancer";
    const NO_ZONE: &str =
        "Target is in an Availability Zone that is not enabled for the load balancer";

    #[rustfmt::skip]
    const TABLE: &[(&str, &str, &str, Option<State>)] = &[
        ("healthy", "", "", Some(State::Healthy)),
        ("initial", "Elb.RegistrationInProgress", "", Some(State::Initial)),
        ("initial", "Elb.InitialHealthChecking", "", Some(State::Initial)),
        ("unhealthy", "Target.ResponseCodeMismatch", "", Some(State::Unhealthy)),
        ("unhealthy", "Target.Timeout", "", Some(State::Unhealthy)),
        ("unhealthy", "Target.FailedHealthChecks", "", Some(State::Unhealthy)),
        ("unhealthy", "Elb.InternalError", "", Some(State::Unhealthy)),
        ("unused", "Target.NotRegistered", "", None),
        ("unused", "Target.NotInUse", NO_LISTENER, Some(State::Unchecked)),
        ("unused", "Target.NotInUse", NO_ZONE, Some(State::Unhealthy)),
        ("unused", "Target.NotInUse", "", Some(State::Unhealthy)),
        ("unused", "Target.InvalidState", "", Some(State::Unhealthy)),
        ("unused", "Target.IpUnusable", "", Some(State::Unhealthy)),
        ("draining", "Target.DeregistrationInProgress", "", Some(State::Draining)),
        ("unhealthy.draining", "Target.FailedHealthChecks", "", Some(State::Unhealthy)),
        ("unavailable", "Target.HealthCheckDisabled", "", Some(State::Unchecked)),
        ("unavailable", "Elb.InternalError", "", Some(State::Initial)),
        ("a state of the future", "", "", Some(State::Unhealthy)),
    ];

    fn health(state: &str, reason: &str, description: &str) -> TargetHealth {
        TargetHealth::builder()
            .state(state.into())
            .set_reason((!reason.is_empty()).then(|| reason.into()))
            .description(description)
            .build()
    }

    fn entry(id: &str, port: i32, health: Option<TargetHealth>) -> TargetHealthDescription {
        TargetHealthDescription::builder()
            .target(TargetDescription::builder().id(id).port(port).build())
            .set_target_health(health)
            .build()
    }

    #[test]
    fn each_state_and_reason_has_its_meaning() {
        for &(state, reason, description, expected) in TABLE {
            let judged = judge(&health(state, reason, description)).unwrap();
            assert_eq!(judged.map(|(state, _)| state), expected, "{state} {reason}");
        }
    }

    #[test]
    fn the_table_covers_all_that_the_sdk_knows() {
        for state in TargetHealthStateEnum::values() {
            assert!(TABLE.iter().any(|row| row.0 == *state), "{state}");
        }
        for reason in TargetHealthReasonEnum::values() {
            assert!(TABLE.iter().any(|row| row.1 == *reason), "{reason}");
        }
    }

    #[test]
    fn a_target_carries_the_words_of_aws() {
        let slow = health("unhealthy", "Target.Timeout", "Request timed out");
        let listed = targets(&[entry("2600:1f14:0:0::7", 80, Some(slow))]).unwrap();
        assert_eq!(listed[0].address, "[2600:1f14::7]:80".parse().unwrap());
        assert_eq!(
            listed[0].words,
            "unhealthy: Target.Timeout: Request timed out"
        );
    }

    #[test]
    fn one_senseless_entry_spoils_the_reply() {
        let up = || Some(health("healthy", "", ""));
        let stateless = Some(TargetHealth::builder().build());
        for (bad, error) in [
            (entry("10.0.0", 80, up()), AwsError::Malformed),
            (entry("10.0.0.2", 65616, up()), AwsError::Malformed),
            (entry("10.0.0.2", 80, None), AwsError::Malformed),
            (entry("10.0.0.2", 80, stateless), AwsError::Malformed),
            (entry("i-0f76fade", 80, up()), AwsError::NotForAddresses),
        ] {
            assert_eq!(targets(&[entry("10.0.0.1", 80, up()), bad]), Err(error));
        }
    }
}
