//! Why a call to AWS failed, in words that name the cause and are the same at the next call.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_elasticloadbalancingv2::error::{ErrorMetadata, ProvideErrorMetadata, SdkError};
use http_body_util::LengthLimitError;

use super::guard::is_well_formed;
use crate::app::balancer::call::{self, LARGEST_REPLY, quote};
use crate::app::balancer::cloud::{DEADLINE, causes};
use crate::app::fence::NotLeader;
use crate::app::model::pool::listing::Failure;

/// A failed call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AwsError {
    #[error("{0}")]
    Credentials(String),
    #[error("AWS throttles {0}")]
    Throttled(&'static str),
    #[error("does not exist (TargetGroupNotFound)")]
    NoGroup,
    #[error("does not have the target type ip")]
    NotForAddresses,
    /// AWS objects to something in the request, and has done none of it.
    #[error("{0}")]
    Rejected(String),
    #[error("the reply from AWS is malformed")]
    Malformed,
    #[error("{0}")]
    Other(String),
}

impl AwsError {
    /// Sorts the SDK's error for a call of `action`.
    pub fn of<E>(action: &'static str, error: &SdkError<E>) -> Self
    where
        E: Error + ProvideErrorMetadata + 'static,
    {
        if let Some(cause) = find::<CredentialsError>(error) {
            return Self::Credentials(no_credentials(cause));
        }
        if let Some(cause) = find::<NotLeader>(error) {
            return Self::Other(cause.to_string());
        }
        if find::<LengthLimitError>(error).is_some() {
            let limit = LARGEST_REPLY >> 20;
            return Self::Other(format!("the reply to {action} is over {limit} MiB"));
        }
        let Some(reply) = error.raw_response() else {
            return Self::Other(format!("{action} failed: {}", call::cause(error)));
        };
        // The SDK finds a code even in broken XML, and some codes make readygate forget a pool.
        let whole = reply.body().bytes().is_some_and(is_well_formed);
        let code = error.code().filter(|_| whole);
        match reply.status().as_u16() {
            200..300 => Self::Malformed,
            status => Self::answered(action, status, code, error.message()),
        }
    }

    /// The deadline passed.
    pub fn slow(action: &str) -> Self {
        let seconds = DEADLINE.as_secs();
        Self::Other(format!("no answer to {action} within {seconds} s"))
    }

    fn answered(
        action: &'static str,
        status: u16,
        code: Option<&str>,
        message: Option<&str>,
    ) -> Self {
        let words = |code| quote(&format!("{code}: {}", message.unwrap_or_default()));
        let Some(code) = code else {
            return match status {
                429 => Self::Throttled(action),
                _ => Self::Other(format!("{action} answered HTTP {status}")),
            };
        };
        if let Some(cause) = bad_credentials(code) {
            return Self::Credentials(cause);
        }
        match code {
            "Throttling" | "ThrottlingException" | "RequestLimitExceeded" => {
                Self::Throttled(action)
            }
            _ if status == 429 => Self::Throttled(action),
            "TargetGroupNotFound" => Self::NoGroup,
            "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => {
                Self::Other(format!("AWS denied {action}: {}", words(code)))
            }
            "InvalidTarget"
            | "TooManyTargets"
            | "TooManyRegistrationsForTargetId"
            | "ValidationError" => Self::Rejected(words(code)),
            // The message of a server's error may carry a trace id.
            _ if status >= 500 => Self::Other(format!("{action} failed: {}", quote(code))),
            _ => Self::Other(format!("{action} failed: {}", words(code))),
        }
    }

    /// The failure of a call about the target group `pool`.
    pub fn about(self, pool: &str) -> Failure {
        match self {
            Self::NoGroup | Self::NotForAddresses => {
                Failure::UnknownPool(format!("target group {pool} {self}"))
            }
            // A read has no other input than the group: an ARN of another region, say.
            Self::Rejected(words) => Failure::UnknownPool(format!("target group {pool}: {words}")),
            other => other.into(),
        }
    }
}

impl From<AwsError> for Failure {
    fn from(error: AwsError) -> Self {
        match error {
            AwsError::Throttled(_) => Self::Throttled(error.to_string()),
            _ => Self::Unreachable(error.to_string()),
        }
    }
}

/// The messages that go with these codes quote the time or the signature, so they are left out.
fn bad_credentials(code: &str) -> Option<String> {
    let cause = match code {
        "ExpiredToken" | "ExpiredTokenException" => "the AWS credentials have expired",
        "InvalidClientTokenId" | "UnrecognizedClientException" | "MissingAuthenticationToken" => {
            "AWS does not know the credentials"
        }
        "SignatureDoesNotMatch" | "IncompleteSignature" | "RequestExpired" => {
            "the AWS credentials or this node's clock are wrong"
        }
        _ => return None,
    };
    Some(format!("{cause} ({code})"))
}

fn no_credentials(error: &CredentialsError) -> String {
    // With a role to assume, the chain's error is wrapped in the role's.
    let mut nested = causes(error).filter_map(|cause| cause.downcast_ref());
    if nested.any(|cause| matches!(cause, &CredentialsError::CredentialsNotLoaded(_))) {
        return "no AWS credentials were found: give readygate's ServiceAccount a role".into();
    }
    let from_sts = find::<ErrorMetadata>(error).and_then(|reply| {
        let message = reply.message().unwrap_or_default();
        Some(format!("{}: {message}", reply.code()?))
    });
    // The errors that STS declares print as `Code: message` by themselves.
    let cause = from_sts.map_or_else(|| call::cause(error), |words| quote(&words));
    let code = cause.split([':', ' ']).next().unwrap_or_default();
    bad_credentials(code).unwrap_or_else(|| format!("cannot get AWS credentials: {cause}"))
}

fn find<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}
