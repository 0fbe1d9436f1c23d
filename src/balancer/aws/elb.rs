//! The four calls to Elastic Load Balancing: paced, bounded in time and size, and fenced.

use std::error::Error;
use std::net::SocketAddr;
use tokio::time::Instant;

use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_elasticloadbalancingv2::config::Builder;
use aws_sdk_elasticloadbalancingv2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_elasticloadbalancingv2::types::{TargetDescription, TargetTypeEnum};

use super::error::AwsError;
use super::guard::{Fenced, WholeReply};
use super::health::{self, Target};
use super::writes::{Batch, Change};
use crate::app::api::balancer::AwsSpec;
use crate::app::balancer::cloud::credentials::CredentialCache;
use crate::app::balancer::cloud::rate_limit::RateLimit;
use crate::app::balancer::cloud::{ATTEMPTS, DEADLINE};
use crate::app::balancer::fair::Caller;
use crate::app::fence::Fence;
use crate::app::model::key::Name;

/// The lowest limit that AWS has published for an account.
const CALLS_A_SECOND: f64 = 10.0;

/// Elastic Load Balancing in one region, under one identity.
pub struct Elb {
    spec: AwsSpec,
    client: CredentialCache<Client>,
    limit: RateLimit,
}

impl Elb {
    pub fn new(spec: &AwsSpec) -> Self {
        Self {
            spec: spec.clone(),
            client: CredentialCache::default(),
            limit: RateLimit::new(CALLS_A_SECOND),
        }
    }

    /// Uses `shared` instead of the environment.
    #[cfg(test)]
    pub async fn with(spec: &AwsSpec, shared: &SdkConfig) -> Self {
        let elb = Self::new(spec);
        elb.client.get(client_from(spec, shared)).await;
        elb
    }

    /// The cheapest call that proves the endpoint and the credentials.
    pub async fn ping(&self) -> Result<(), AwsError> {
        let send = |client: Client| client.describe_target_groups().page_size(1).send();
        self.call("DescribeTargetGroups", &Caller::default(), send)
            .await?;
        Ok(())
    }

    /// The ARN of the target group called `name`.
    pub async fn arn_of(&self, name: &str, caller: &Caller) -> Result<String, AwsError> {
        let send = |client: Client| client.describe_target_groups().names(name).send();
        let reply = self.call("DescribeTargetGroups", caller, send).await?;
        let [group] = reply.target_groups() else {
            return Err(AwsError::Malformed);
        };
        let arn = group.target_group_arn().ok_or(AwsError::Malformed)?;
        match group.target_type() {
            Some(TargetTypeEnum::Ip) | None => Ok(arn.to_owned()),
            Some(_) => Err(AwsError::NotForAddresses),
        }
    }

    /// Every target of a group.
    pub async fn targets(&self, arn: &str, caller: &Caller) -> Result<Vec<Target>, AwsError> {
        let send = |client: Client| client.describe_target_health().target_group_arn(arn).send();
        let reply = self.call("DescribeTargetHealth", caller, send).await?;
        health::targets(
            &reply
                .target_health_descriptions
                .ok_or(AwsError::Malformed)?,
        )
    }

    /// Registers or deregisters a batch. AWS does all of it or none.
    pub async fn write(
        &self,
        arn: &str,
        batch: &Batch,
        fence: &Fence,
        namespace: &Name,
    ) -> Result<(), AwsError> {
        let targets = || Some(batch.targets().map(describe).collect());
        // A write does not wait for a round of polls.
        let caller = Caller {
            namespace: namespace.clone(),
            urgent: true,
        };
        let fenced = || Fenced(fence.clone());
        match batch.change {
            Change::Register => {
                let send = |client: Client| {
                    let call = client.register_targets().target_group_arn(arn);
                    let call = call.set_targets(targets()).customize();
                    call.interceptor(fenced()).send()
                };
                self.call("RegisterTargets", &caller, send).await?;
            }
            Change::Deregister => {
                let send = |client: Client| {
                    let call = client.deregister_targets().target_group_arn(arn);
                    let call = call.set_targets(targets()).customize();
                    call.interceptor(fenced()).send()
                };
                self.call("DeregisterTargets", &caller, send).await?;
            }
        }
        Ok(())
    }

    async fn call<T, E, F>(
        &self,
        action: &'static str,
        caller: &Caller,
        send: impl Fn(Client) -> F,
    ) -> Result<T, AwsError>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: Error + ProvideErrorMetadata + 'static,
    {
        for _ in 0..ATTEMPTS {
            let turn = self.limit.turn(caller).await;
            // The SDK's futures are tens of kilobytes, which every waiting pool would carry.
            let attempt = Box::pin(async { send(self.client.get(client(&self.spec)).await).await });
            let outcome = match tokio::time::timeout(DEADLINE, attempt).await {
                Ok(outcome) => outcome.map_err(|error| AwsError::of(action, &error)),
                Err(_) => Err(AwsError::slow(action)),
            };
            match outcome {
                Err(AwsError::Throttled(_)) => {
                    self.limit.throttled(turn);
                    continue;
                }
                Err(AwsError::Credentials(_)) => self.client.invalidate(Instant::now()),
                _ => self.limit.accepted(),
            }
            return outcome;
        }
        Err(AwsError::Throttled(action))
    }
}

async fn client(spec: &AwsSpec) -> Client {
    let shared = aws_config::defaults(BehaviorVersion::latest())
        .region(Region::new(spec.region.clone()))
        // For STS too: the SDK's retries would go round the rate limit.
        .retry_config(RetryConfig::disabled())
        .load()
        .await;
    client_from(spec, &shared).await
}

async fn client_from(spec: &AwsSpec, shared: &SdkConfig) -> Client {
    let mut config = Builder::from(shared).interceptor(WholeReply);
    if let Some(endpoint) = &spec.endpoint {
        config = config.endpoint_url(endpoint);
    }
    if let Some(arn) = &spec.role_arn {
        let mut role = AssumeRoleProvider::builder(arn).session_name("readygate");
        if let Some(id) = &spec.external_id {
            role = role.external_id(id);
        }
        config = config.credentials_provider(role.configure(shared).build().await);
    }
    Client::from_conf(config.build())
}

fn describe((address, zone): (SocketAddr, Option<&str>)) -> TargetDescription {
    TargetDescription::builder()
        .id(address.ip().to_string())
        .port(address.port().into())
        .set_availability_zone(zone.map(str::to_owned))
        .build()
}
