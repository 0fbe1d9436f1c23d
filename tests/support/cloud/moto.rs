//! moto's server: an imitation of AWS that this project did not write.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use url::form_urlencoded::Serializer;

use crate::support::{Process, http, seconds, unique_port, wait_until};

/// Not moto's default account, so only a caller that assumed a role here finds the groups.
const ACCOUNT: &str = "111122223333";

pub struct Moto {
    address: SocketAddr,
    _process: Process,
}

impl Moto {
    pub fn start() -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, unique_port()));
        let process = Process::start(
            Command::new(super::tool("moto/bin/moto_server"))
                .args(["--host", "127.0.0.1", "--port", &address.port().to_string()])
                .env("AWS_EC2_METADATA_DISABLED", "true")
                .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false"),
        );
        wait_until("moto", || http::get(address, "/moto-api/").is_ok());
        Self {
            address,
            _process: process,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the ARN.
    pub fn create_group(&self, name: &str) -> String {
        let vpc = self.call("ec2", "CreateVpc", &[("CidrBlock", "10.244.0.0/16")]);
        let vpc = texts(&vpc, "vpcId").next().unwrap();
        let group = [
            ("Name", name),
            ("TargetType", "ip"),
            ("Protocol", "HTTP"),
            ("Port", "80"),
            ("VpcId", vpc),
        ];
        let reply = self.elb("CreateTargetGroup", &group);
        texts(&reply, "TargetGroupArn").next().unwrap().into()
    }

    pub fn delete_group(&self, arn: &str) {
        self.elb("DeleteTargetGroup", &[("TargetGroupArn", arn)]);
    }

    pub fn register(&self, arn: &str, target: SocketAddr) {
        let (ip, port) = (target.ip().to_string(), target.port().to_string());
        let form = [
            ("TargetGroupArn", arn),
            ("Targets.member.1.Id", &ip),
            ("Targets.member.1.Port", &port),
        ];
        self.elb("RegisterTargets", &form);
    }

    pub fn targets(&self, arn: &str) -> BTreeSet<SocketAddr> {
        let reply = self.elb("DescribeTargetHealth", &[("TargetGroupArn", arn)]);
        let targets = texts(&reply, "Id").zip(texts(&reply, "Port"));
        let address = |(ip, port)| format!("{ip}:{port}").parse().unwrap();
        targets.map(address).collect()
    }

    fn elb(&self, action: &str, form: &[(&str, &str)]) -> String {
        self.call("elasticloadbalancing", action, form)
    }

    /// moto takes the service and the region from the signature, and does not check it.
    fn call(&self, service: &str, action: &str, form: &[(&str, &str)]) -> String {
        let version = if service == "ec2" {
            "2016-11-15"
        } else {
            "2015-12-01"
        };
        let body = Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", version)])
            .extend_pairs(form)
            .finish();
        let signature = format!(
            "AWS4-HMAC-SHA256 Credential=test/20260101/eu-west-1/{service}/aws4_request, \
             SignedHeaders=host, Signature=0"
        );
        let headers = [
            ("Authorization", &*signature),
            ("Content-Type", "application/x-www-form-urlencoded"),
            ("x-moto-account-id", ACCOUNT),
        ];
        let sent = http::send(
            self.address,
            "POST",
            "/",
            &headers,
            body.as_bytes(),
            seconds(120),
        );
        let reply = sent.and_then(http::receive).unwrap();
        assert_eq!(reply.status, 200, "{action}: {}", reply.body);
        reply.body
    }
}

/// The text of each element called `tag`.
fn texts<'a>(xml: &'a str, tag: &'a str) -> impl Iterator<Item = &'a str> {
    let text = move |piece: &'a str| piece.strip_prefix(tag)?.strip_prefix('>');
    xml.split('<').filter_map(text)
}
