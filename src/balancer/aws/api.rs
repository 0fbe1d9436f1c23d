//! The four calls to Elastic Load Balancing: paced, bounded in time and size, and fenced.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Instant;

use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_elasticloadbalancingv2::config::Builder;
use aws_sdk_elasticloadbalancingv2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_elasticloadbalancingv2::types::{TargetDescription, TargetTypeEnum};

use super::fault::Fault;
use super::guard::{Fenced, WholeReply};
use super::health::{self, Target};
use super::plan::{Batch, Change};
use crate::api::balancer::AwsSpec;
use crate::balancer::cloud::pace::{Lane, Pace};
use crate::balancer::cloud::session::Session;
use crate::balancer::cloud::{ATTEMPTS, DEADLINE};
use crate::fence::Fence;

/// The lowest limit that AWS has published for an account.
const CALLS_A_SECOND: f64 = 10.0;

/// Elastic Load Balancing in one region, under one identity.
pub struct Api {
    spec: AwsSpec,
    client: Session<Client>,
    pace: Pace,
}

impl Api {
    pub fn new(spec: &AwsSpec) -> Self {
        Self {
            spec: spec.clone(),
            client: Session::default(),
            pace: Pace::new(CALLS_A_SECOND),
        }
    }

    /// Uses `shared` instead of the environment.
    #[cfg(test)]
    pub async fn with(spec: &AwsSpec, shared: &SdkConfig) -> Self {
        let api = Self::new(spec);
        api.client.get(client_from(spec, shared)).await;
        api
    }

    /// The cheapest call that proves the endpoint and the credentials.
    pub async fn ping(&self) -> Result<(), Fault> {
        let send = |client: Client| client.describe_target_groups().page_size(1).send();
        self.call("DescribeTargetGroups", Lane::Read, send).await?;
        Ok(())
    }

    /// The ARN of the target group called `name`.
    pub async fn arn_of(&self, name: &str, lane: Lane) -> Result<String, Fault> {
        let send = |client: Client| client.describe_target_groups().names(name).send();
        let reply = self.call("DescribeTargetGroups", lane, send).await?;
        let [group] = reply.target_groups() else {
            return Err(Fault::Malformed);
        };
        let arn = group.target_group_arn().ok_or(Fault::Malformed)?;
        match group.target_type() {
            Some(TargetTypeEnum::Ip) | None => Ok(arn.to_owned()),
            Some(_) => Err(Fault::NotForAddresses),
        }
    }

    /// Every target of a group.
    pub async fn targets(&self, arn: &str, lane: Lane) -> Result<Vec<Target>, Fault> {
        let send = |client: Client| client.describe_target_health().target_group_arn(arn).send();
        let reply = self.call("DescribeTargetHealth", lane, send).await?;
        health::targets(&reply.target_health_descriptions.ok_or(Fault::Malformed)?)
    }

    /// Registers or deregisters a batch. AWS does all of it or none.
    pub async fn write(&self, arn: &str, batch: &Batch, fence: &Fence) -> Result<(), Fault> {
        let targets = || Some(batch.targets().map(describe).collect());
        let fenced = || Fenced(fence.clone());
        match batch.change {
            Change::Register => {
                let send = |client: Client| {
                    let call = client.register_targets().target_group_arn(arn);
                    let call = call.set_targets(targets()).customize();
                    call.interceptor(fenced()).send()
                };
                self.call("RegisterTargets", Lane::Write, send).await?;
            }
            Change::Deregister => {
                let send = |client: Client| {
                    let call = client.deregister_targets().target_group_arn(arn);
                    let call = call.set_targets(targets()).customize();
                    call.interceptor(fenced()).send()
                };
                self.call("DeregisterTargets", Lane::Write, send).await?;
            }
        }
        Ok(())
    }

    async fn call<T, E, F>(
        &self,
        action: &'static str,
        lane: Lane,
        send: impl Fn(Client) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: Error + ProvideErrorMetadata + 'static,
    {
        for _ in 0..ATTEMPTS {
            let turn = self.pace.turn(lane).await;
            // The SDK's futures are tens of kilobytes, which every waiting pool would carry.
            let attempt = Box::pin(async { send(self.client.get(client(&self.spec)).await).await });
            let outcome = match tokio::time::timeout(DEADLINE, attempt).await {
                Ok(outcome) => outcome.map_err(|error| Fault::of(action, &error)),
                Err(_) => Err(Fault::slow(action)),
            };
            match outcome {
                Err(Fault::Throttled(_)) => {
                    self.pace.throttled(turn);
                    continue;
                }
                Err(Fault::Credentials(_)) => self.client.distrust(Instant::now()),
                _ => self.pace.accepted(),
            }
            return outcome;
        }
        Err(Fault::Throttled(action))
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
