//! The client and the SDK together, with a script in place of the network.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use aws_config::retry::RetryConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_elasticloadbalancingv2::config::http::{HttpRequest, HttpResponse};
use aws_sdk_elasticloadbalancingv2::config::{Credentials, SharedCredentialsProvider};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};

use super::*;
use crate::app::balancer::Joining;
use crate::app::balancer::call::LARGEST_REPLY;
use crate::app::model::pool::listing::State;

const ARN: &str = "arn:aws:elasticloadbalancing:eu-west-1:111122223333:targetgroup/web/1";

type Response = (u16, String);

/// Takes a call's action and its whole form.
type Script = dyn Fn(&str, &str) -> Response + Send + Sync;

#[derive(Clone)]
struct Wire {
    script: Arc<Script>,
    actions: Arc<Mutex<Vec<String>>>,
}

impl std::fmt::Debug for Wire {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.actions.fmt(out)
    }
}

impl HttpConnector for Wire {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let form = str::from_utf8(request.body().bytes().unwrap()).unwrap();
        let action = form.split(['=', '&']).nth(1).unwrap();
        self.actions.lock().push(action.into());
        let (status, body) = (self.script)(action, form);
        let reply = HttpResponse::new(status.try_into().unwrap(), body.into());
        HttpConnectorFuture::ready(Ok(reply))
    }
}

/// A client, and the actions that it has called.
async fn scripted(
    script: impl Fn(&str, &str) -> Response + Send + Sync + 'static,
) -> (Aws, Arc<Mutex<Vec<String>>>) {
    let wire = Wire {
        script: Arc::new(script),
        actions: Arc::default(),
    };
    let actions = wire.actions.clone();
    let credentials = Credentials::new("key", "secret", None, None, "test");
    let shared = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("eu-west-1"))
        .retry_config(RetryConfig::disabled())
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .http_client(http_client_fn(move |_, _| {
            SharedHttpConnector::new(wire.clone())
        }))
        .build();
    let aws = Aws {
        elb: Elb::with(&AwsSpec::default(), &shared).await,
        arns: Mutex::default(),
        recent: Mutex::default(),
    };
    (aws, actions)
}

fn done(action: &str, result: &str) -> Response {
    let result = format!("<{action}Result>{result}</{action}Result>");
    (
        200,
        format!("<{action}Response>{result}</{action}Response>"),
    )
}

fn healthy(pods: &[u8]) -> Response {
    let member = |n| {
        format!(
            "<member><Target><Id>10.0.0.{n}</Id><Port>80</Port></Target>\
             <TargetHealth><State>healthy</State></TargetHealth></member>"
        )
    };
    let members: String = pods.iter().map(member).collect();
    let result = format!("<TargetHealthDescriptions>{members}</TargetHealthDescriptions>");
    done("DescribeTargetHealth", &result)
}

fn error(status: u16, code: &str, message: &str) -> Response {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    let id = "<RequestId>f00d</RequestId>";
    (
        status,
        format!("<ErrorResponse>{error}{id}</ErrorResponse>"),
    )
}

fn pod(n: u8) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, n], 80))
}

fn order(join: impl IntoIterator<Item = u8>, leave: &[u8]) -> Order {
    Order {
        join: join.into_iter().map(|n| (pod(n), Joining::New)).collect(),
        leave: leave.iter().copied().map(pod).collect(),
    }
}

fn pool() -> Pool {
    Pool {
        name: ARN.into(),
        zones: BTreeSet::new(),
    }
}

fn leader() -> Fence {
    let fence = Fence::default();
    fence.hold_until(std::time::Instant::now() + Duration::from_secs(600));
    fence
}

async fn read(answer: Response) -> Result<Listing, Failure> {
    let (aws, _) = scripted(move |_, _| answer.clone()).await;
    aws.read(&pool()).await
}

#[tokio::test(start_paused = true)]
async fn a_broken_reply_is_never_a_listing() {
    let (_, whole) = healthy(&[1, 2]);
    assert_eq!(read((200, whole.clone())).await.unwrap().iter().count(), 2);
    let first_member = whole.split_inclusive("</member>").next().unwrap();
    for body in [
        String::new(),
        "<html></html>".into(),
        done("DescribeTargetHealth", "").1,
        first_member.into(),
        whole.replacen("</member>", "</other>", 1),
    ] {
        let malformed = Failure::Unreachable("the reply from AWS is malformed".into());
        assert_eq!(read((200, body.clone())).await, Err(malformed), "{body}");
    }
    let oversized = read((200, whole + &" ".repeat(LARGEST_REPLY))).await;
    assert!(matches!(oversized, Err(Failure::Unreachable(words)) if words.contains("MiB")));
}

#[tokio::test(start_paused = true)]
async fn a_broken_error_is_not_believed() {
    for body in [
        "<ErrorResponse><Error><Code>TargetGroupNotFound",
        "<ErrorResponse><Error><Code>TargetGroupNotFoundId>f00d</RequestId></ErrorResponse>",
    ] {
        let words = "DescribeTargetHealth answered HTTP 400".into();
        let failure = read((400, body.into())).await;
        assert_eq!(failure, Err(Failure::Unreachable(words)), "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_names_its_cause_and_nothing_that_changes() {
    for (answer, words) in [
        (
            error(403, "ExpiredToken", "at 12:00"),
            "the AWS credentials have expired (ExpiredToken)",
        ),
        (
            error(
                403,
                "SignatureDoesNotMatch",
                "20260101T120000Z is too early",
            ),
            "the AWS credentials or this node's clock are wrong (SignatureDoesNotMatch)",
        ),
        (
            error(403, "AccessDenied", "not\nauthorized"),
            "AWS denied DescribeTargetHealth: AccessDenied: not authorized",
        ),
        (
            error(500, "HealthUnavailable", "trace f00d"),
            "DescribeTargetHealth failed: HealthUnavailable",
        ),
        (
            (302, String::new()),
            "DescribeTargetHealth answered HTTP 302",
        ),
    ] {
        assert_eq!(read(answer).await, Err(Failure::Unreachable(words.into())));
    }
    let unknown = format!("target group {ARN} does not exist (TargetGroupNotFound)");
    let failure = read(error(400, "TargetGroupNotFound", "")).await;
    assert_eq!(failure, Err(Failure::UnknownPool(unknown)));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_call_queues_again_twice() {
    let (aws, actions) = scripted(|_, _| error(400, "Throttling", "Rate exceeded")).await;
    let failure = aws.read(&pool()).await;
    assert!(matches!(failure, Err(Failure::Throttled(_))), "{failure:?}");
    assert_eq!(actions.lock().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_lease_lost_while_a_write_waits_for_its_turn_stops_it() {
    let (aws, actions) = scripted(|_, _| healthy(&[1])).await;
    let (pool, order, fence) = (pool(), order([2], &[1]), leader());
    // On this one thread, the read's end and the write's wait come before the next wake-up here.
    let lose_the_lease = async {
        while aws.recent.lock().is_empty() {
            tokio::task::yield_now().await;
        }
        fence.give_up();
    };
    let (outcome, ()) = tokio::join!(aws.converge(&pool, &order, &fence), lose_the_lease);
    let words = "this replica does not hold the Lease".into();
    assert_eq!(outcome, Err(Failure::Unreachable(words)));
    assert_eq!(*actions.lock(), ["DescribeTargetHealth"]);
}

#[tokio::test(start_paused = true)]
async fn one_invalid_target_stops_no_other_of_a_full_batch() {
    let (aws, _) = scripted(|action, form| match action {
        "DescribeTargetHealth" => healthy(&[]),
        _ if form.contains("Id=10.0.0.77&") => error(400, "InvalidTarget", "not valid"),
        _ => done(action, ""),
    })
    .await;
    let (order, fence) = (order(1..=200, &[]), leader());
    let listing = aws.converge(&pool(), &order, &fence).await.unwrap();
    let refused = listing.get(pod(77)).unwrap();
    assert_eq!(refused.state, State::Refused);
    assert_eq!(refused.words, "InvalidTarget: not valid");
    let registered = listing.iter().filter(|(_, h)| h.state == State::Initial);
    assert_eq!(registered.count(), 199);
}

#[tokio::test(start_paused = true)]
async fn a_denied_removal_is_reported_and_the_additions_are_still_made() {
    let (aws, actions) = scripted(|action, _| match action {
        "DescribeTargetHealth" => healthy(&[1]),
        "DeregisterTargets" => error(403, "AccessDenied", "no"),
        _ => done(action, ""),
    })
    .await;
    let outcome = aws.converge(&pool(), &order([2], &[1]), &leader()).await;
    let words = "AWS denied DeregisterTargets: AccessDenied: no".into();
    assert_eq!(outcome, Err(Failure::Unreachable(words)));
    assert_eq!(actions.lock().last().unwrap(), "RegisterTargets");
}

#[tokio::test(start_paused = true)]
async fn the_read_for_a_new_removal_does_not_wait_for_a_round_of_polls() {
    let (aws, actions) = scripted(|_, _| healthy(&[])).await;
    let (pool, order, fence) = (pool(), order([], &[1]), leader());
    let calls_until_done = async |previous| {
        let polls = futures::future::join_all((0..6).map(|_| aws.read(&pool)));
        let removal = async {
            let call = Call {
                previous,
                ..Call::converge(&pool, &order, &fence)
            };
            aws.poll(&call).await.result.unwrap();
            actions.lock().len()
        };
        actions.lock().clear();
        tokio::join!(biased; polls, removal).1
    };
    assert!(calls_until_done(None).await <= 3);
    assert_eq!(
        calls_until_done(Some(&order)).await,
        7,
        "the same order again waits its turn"
    );
}

#[tokio::test(start_paused = true)]
async fn a_namespace_with_many_groups_delays_another_by_a_call_or_two() {
    let (aws, actions) = scripted(|_, _| healthy(&[])).await;
    let pool = pool();
    let read = async |namespace: &str| {
        let call = Call {
            namespace: namespace.into(),
            ..Call::read(&pool)
        };
        aws.poll(&call).await.result.unwrap();
        actions.lock().len()
    };
    let crowd = futures::future::join_all((0..25).map(|_| read("crowd")));
    let (_, neighbour) = tokio::join!(biased; crowd, read("neighbour"));
    assert!(neighbour <= 3, "it was call {neighbour}");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_kept_of_a_group_that_is_no_longer_used() {
    let (aws, _) = scripted(|action, _| match action {
        "DescribeTargetGroups" => {
            let group = format!("<member><TargetGroupArn>{ARN}</TargetGroupArn></member>");
            done(action, &format!("<TargetGroups>{group}</TargetGroups>"))
        }
        "DescribeTargetHealth" => healthy(&[]),
        _ => done(action, ""),
    })
    .await;
    let named = Pool {
        name: "web".into(),
        ..pool()
    };
    aws.converge(&named, &order([1], &[2]), &leader())
        .await
        .unwrap();
    let kept = || (aws.arns.lock().len(), aws.recent.lock().len());
    assert_eq!(kept(), (1, 1));
    tokio::time::advance(ARN_MEMORY).await;
    aws.read(&pool()).await.unwrap();
    assert_eq!(kept(), (0, 0));
}

#[tokio::test]
async fn an_unhealthy_target_that_drains_is_still_registered() {
    let (aws, actions) = scripted(|action, _| match action {
        "DescribeTargetHealth" => {
            let (status, body) = healthy(&[1]);
            (status, body.replace("healthy", "unhealthy.draining"))
        }
        _ => done(action, ""),
    })
    .await;
    let (fence, pool) = (
        Fence::default(),
        Pool {
            name: ARN.into(),
            ..Pool::default()
        },
    );
    fence.hold_until(std::time::Instant::now() + Duration::from_secs(600));

    let listing = aws.converge(&pool, &order([1], &[]), &fence).await.unwrap();
    assert_eq!(listing.get(pod(1)).unwrap().state, State::Unhealthy);
    assert_eq!(*actions.lock(), ["DescribeTargetHealth"]);
    aws.converge(&pool, &order([], &[1]), &fence).await.unwrap();
    assert_eq!(actions.lock().last().unwrap(), "DeregisterTargets");
}
