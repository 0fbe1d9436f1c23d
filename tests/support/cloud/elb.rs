//! A scripted Elastic Load Balancing and STS, for the states, errors and limits that moto lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use crate::support::{Reply, Request, Server, seconds};

/// State, reason and description.
pub type Health = [&'static str; 3];

pub const HEALTHY: Health = ["healthy", "", ""];
pub const INITIAL: Health = [
    "initial",
    "Elb.InitialHealthChecking",
    "Initial health checks in progress",
];
pub const DRAINING: Health = [
    "draining",
    "Target.DeregistrationInProgress",
    "Target deregistration is in progress",
];

/// The access key that `AssumeRole` hands out.
pub const ROLE_KEY: &str = "ASIAROLE";

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    /// The access key that signed it.
    pub key: String,
    pub action: String,
    /// The group's name, whether the call gave that or the ARN.
    pub group: String,
    /// Each with the zone that was sent for it.
    pub targets: BTreeMap<SocketAddr, Option<String>>,
    pub form: BTreeMap<String, String>,
    pub throttled: bool,
}

type Objection = Box<dyn Fn(&Call) -> Option<Reply> + Send>;

#[derive(Default)]
pub struct Account {
    pub groups: BTreeMap<String, BTreeMap<SocketAddr, Health>>,
    /// Addresses that need the zone `all`. No other may have it.
    pub outside_vpc: BTreeSet<SocketAddr>,
    /// Calls in any one second.
    pub limit: Option<usize>,
    pub calls: Vec<Call>,
    objection: Option<Objection>,
}

pub struct Elb {
    server: Server,
    account: Arc<Mutex<Account>>,
}

impl Elb {
    pub fn start() -> Self {
        let account = Arc::<Mutex<Account>>::default();
        let shared = account.clone();
        let server = Server::start(move |request| shared.lock().answer(request));
        Self { server, account }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock()
    }

    /// Returns the ARN.
    pub fn create_group(&self, name: &str) -> String {
        self.account().groups.entry(name.into()).or_default();
        arn(name)
    }

    pub fn set(&self, group: &str, target: SocketAddr, health: Health) {
        let groups = &mut self.account().groups;
        groups
            .entry(group.into())
            .or_default()
            .insert(target, health);
    }

    pub fn health(&self, group: &str, target: SocketAddr) -> Option<Health> {
        self.account().groups.get(group)?.get(&target).copied()
    }

    /// From now on, a reply from `objection` stands in for the usual one.
    pub fn object(&self, objection: impl Fn(&Call) -> Option<Reply> + Send + 'static) {
        self.account().objection = Some(Box::new(objection));
    }

    pub fn calls(&self, action: &str) -> Vec<Call> {
        let calls = &self.account().calls;
        calls
            .iter()
            .filter(|call| call.action == action)
            .cloned()
            .collect()
    }
}

pub fn arn(name: &str) -> String {
    format!(
        "arn:aws:elasticloadbalancing:eu-west-1:111122223333:targetgroup/{name}/0123456789abcdef"
    )
}

pub fn error(status: u16, code: &str, message: &str) -> Reply {
    let error = format!(
        "<Error><Type>Sender</Type><Code>{code}</Code><Message>{message}</Message></Error>"
    );
    let body = format!("<ErrorResponse>{error}<RequestId>request-7</RequestId></ErrorResponse>");
    Reply::text(status, body).header("x-amzn-RequestId", "request-7")
}

fn parse(request: &Request) -> Call {
    let form = url::form_urlencoded::parse(request.body.as_bytes());
    let form: BTreeMap<String, String> = form.into_owned().collect();
    let target = |n| {
        let field = |name| form.get(&format!("Targets.member.{n}.{name}"));
        let address = SocketAddr::new(field("Id")?.parse().ok()?, field("Port")?.parse().ok()?);
        Some((address, field("AvailabilityZone").cloned()))
    };
    let by_arn = form
        .get("TargetGroupArn")
        .and_then(|arn| arn.split('/').nth(1));
    let by_name = form.get("Names.member.1").map(String::as_str);
    let signature = request.header("authorization").unwrap_or_default();
    Call {
        at: Instant::now(),
        key: signature
            .split(['=', '/'])
            .nth(1)
            .unwrap_or_default()
            .into(),
        action: form.get("Action").cloned().unwrap_or_default(),
        group: by_arn.or(by_name).unwrap_or_default().into(),
        targets: (1..).map_while(target).collect(),
        throttled: false,
        form,
    }
}

impl Account {
    fn answer(&mut self, request: &Request) -> Reply {
        let mut call = parse(request);
        let recent = self
            .calls
            .iter()
            .rev()
            .take_while(|c| call.at < c.at + seconds(1));
        let used = recent.filter(|c| !c.throttled).count();
        call.throttled = self.limit.is_some_and(|limit| used >= limit);
        self.calls.push(call.clone());
        if call.throttled {
            return error(400, "Throttling", "Rate exceeded");
        }
        if let Some(reply) = self.objection.as_ref().and_then(|object| object(&call)) {
            return reply;
        }
        let action = &call.action;
        match self.perform(&call) {
            Ok(result) => Reply::text(
                200,
                format!(
                    "<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
                ),
            ),
            Err(reply) => reply,
        }
    }

    fn perform(&mut self, call: &Call) -> Result<String, Reply> {
        if call.action == "AssumeRole" {
            return Ok(format!(
                "<Credentials><AccessKeyId>{ROLE_KEY}</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>\
                 <SessionToken>token</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration></Credentials>"
            ));
        }
        if call.action == "DescribeTargetGroups" && call.group.is_empty() {
            return Ok("<TargetGroups/>".into());
        }
        let unknown = || {
            error(
                400,
                "TargetGroupNotFound",
                "One or more target groups not found",
            )
        };
        let group = self.groups.get_mut(&call.group).ok_or_else(unknown)?;
        for (target, zone) in &call.targets {
            let ip = target.ip();
            let complaint = match (self.outside_vpc.contains(target), zone.as_deref()) {
                (true, None) => format!(
                    "The Availability Zone is required for IP address '{ip}' because it is not in the VPC"
                ),
                (false, Some("all")) => format!(
                    "The IP address '{ip}' is within the VPC, and cannot have its Availability Zone overridden to 'all'"
                ),
                _ => continue,
            };
            return Err(error(400, "ValidationError", &complaint));
        }
        let health = match &*call.action {
            "RegisterTargets" => INITIAL,
            "DeregisterTargets" => DRAINING,
            "DescribeTargetGroups" => {
                let arn = arn(&call.group);
                let group =
                    format!("<TargetGroupArn>{arn}</TargetGroupArn><TargetType>ip</TargetType>");
                return Ok(format!(
                    "<TargetGroups><member>{group}</member></TargetGroups>"
                ));
            }
            "DescribeTargetHealth" => {
                let describe =
                    |(target, health)| member(target, health, self.outside_vpc.contains(target));
                let members: String = group.iter().map(describe).collect();
                return Ok(format!(
                    "<TargetHealthDescriptions>{members}</TargetHealthDescriptions>"
                ));
            }
            other => return Err(error(400, "InvalidAction", other)),
        };
        group.extend(call.targets.keys().map(|target| (*target, health)));
        Ok(String::new())
    }
}

fn member(target: &SocketAddr, health: &Health, outside_vpc: bool) -> String {
    let (ip, port) = (target.ip(), target.port());
    let zone = if outside_vpc { "all" } else { "eu-west-1a" };
    let fields = ["State", "Reason", "Description"].iter().zip(health);
    let fields = fields.filter(|(_, text)| !text.is_empty());
    let health: String = fields
        .map(|(tag, text)| format!("<{tag}>{text}</{tag}>"))
        .collect();
    format!(
        "<member><Target><Id>{ip}</Id><Port>{port}</Port><AvailabilityZone>{zone}</AvailabilityZone></Target>\
         <TargetHealth>{health}</TargetHealth></member>"
    )
}
