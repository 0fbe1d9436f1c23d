//! What each client sends, and what it makes of a server that misbehaves.

use futures::future::join_all;
use serde_json::json;

use super::*;
use crate::app::balancer::call::LARGEST_REPLY;

const URL_KINDS: [&str; 3] = ["http", "traefik", "envoy"];

async fn client(kind: &str, server: &Scripted) -> Arc<dyn Instance> {
    let at = server.address;
    instance(match kind {
        "haproxy" => json!({kind: {"addresses": [at]}}),
        "http" => json!({kind: {"urls": [format!("http://{at}/pools/{{pool}}")]}}),
        _ => json!({kind: {"urls": [format!("http://{at}/prefix/")]}}),
    })
    .await
}

async fn assert_all_unreachable(kinds: &[&str], server: &Scripted, cause: &str) {
    join_all(kinds.iter().map(|kind| async move {
        let (client, pool) = (client(kind, server).await, pool("web"));
        let (read, ping) = tokio::join!(client.read(&pool), client.ping());
        assert_unreachable(read, cause);
        assert_unreachable(ping, cause);
    }))
    .await;
}

#[tokio::test]
async fn a_slow_reply_is_no_listing() {
    let silent = Scripted::start("").await.stalling();
    let unfinished = Scripted::start(format!("HTTP/1.1 200 OK\r\n\r\n{ONE_HEALTHY}")).await;
    let unfinished = unfinished.stalling();
    let kinds = ["http", "traefik", "envoy", "haproxy"];
    tokio::join!(
        assert_all_unreachable(&kinds, &silent, "no answer within 2s"),
        assert_all_unreachable(&kinds, &unfinished, "no answer within 2s"),
    );
}

#[tokio::test]
async fn an_oversized_reply_is_no_listing() {
    let padding = "\n".repeat(LARGEST_REPLY);
    let server = Scripted::start(format!("HTTP/1.1 200 OK\r\n\r\n{ONE_HEALTHY}{padding}")).await;
    for kind in ["http", "traefik", "envoy", "haproxy"] {
        let outcome = client(kind, &server).await.read(&pool("web")).await;
        assert_unreachable(outcome, "over 16 MiB");
    }
}

#[tokio::test]
async fn a_malformed_reply_is_no_listing() {
    for body in ["<html>", "", "[[]]", r#"{"hello": 1}"#] {
        let server = Scripted::start(http_reply("200 OK", body)).await;
        assert_all_unreachable(&URL_KINDS, &server, "malformed").await;
        assert_all_unreachable(&["haproxy"], &server, "malformed").await;
    }
}

#[tokio::test]
async fn a_reply_that_is_cut_short_is_no_listing() {
    let head = "HTTP/1.1 200 OK\r\ncontent-length: 999\r\n\r\n";
    let server = Scripted::start(format!("{head}{ONE_HEALTHY}")).await;
    assert_all_unreachable(&URL_KINDS, &server, "end of file").await;
    server.answer("\n> 1\n# be_id be_name\n");
    assert_all_unreachable(&["haproxy"], &server, "no Runtime API prompt").await;
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Scripted::start(http_reply("200 OK", ONE_HEALTHY)).await;
    let status = format!("302 Found\r\nlocation: http://{}/", elsewhere.address);
    let server = Scripted::start(http_reply(&status, ONE_HEALTHY)).await;
    assert_all_unreachable(&URL_KINDS, &server, "redirects are not followed").await;
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn an_error_status_is_no_listing() {
    let server = Scripted::start(http_reply("500 Oops", ONE_HEALTHY)).await;
    assert_all_unreachable(&URL_KINDS, &server, "HTTP 500").await;
    server.answer(http_reply("401 Unauthorized", ""));
    assert_all_unreachable(&URL_KINDS, &server, "secretRef").await;
    server.answer(http_reply("429 Too Many Requests", ""));
    let outcome = client("http", &server).await.read(&pool("web")).await;
    assert!(matches!(outcome, Err(Failure::Throttled(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_bare_404_is_an_unknown_pool_only_from_an_adapter() {
    let server = Scripted::start(http_reply("404 Not Found", "404 page not found")).await;
    assert_all_unreachable(&["traefik", "envoy"], &server, "the URL is not").await;
    let adapter = client("http", &server).await;
    let outcome = adapter.read(&pool("web")).await;
    assert!(matches!(outcome, Err(Failure::UnknownPool(_))));
    assert_eq!(adapter.ping().await, Ok(()));
}

#[tokio::test]
async fn a_pool_reaches_a_url_only_as_text() {
    let server = Scripted::start(http_reply("404 Not Found", "")).await;
    let escaped = "..%2Fa%3Fb%3Dc%26d%23%252e%5C%40e";
    let pattern = "%5E%5C.%5C.%5C%2Fa%5C%3Fb%5C%3Dc%5C%26d%5C%23%5C%252e%5C%5C%5C%40e%24";
    for (kind, path) in [
        ("http", format!("/pools/{escaped}")),
        ("traefik", format!("/prefix/api/http/services/{escaped}")),
        (
            "envoy",
            format!("/prefix/clusters?format=json&filter={pattern}"),
        ),
    ] {
        let client = client(kind, &server).await;
        client.read(&pool("../a?b=c&d#%2e\\@e")).await.unwrap_err();
        let request = server.last_request();
        assert!(request.starts_with(&format!("GET {path} ")), "{request}");
    }
}

#[tokio::test]
async fn a_pool_that_would_be_a_second_command_is_never_sent() {
    let server = Scripted::start("\n> ").await;
    let client = client("haproxy", &server).await;
    for name in ["web;show info", "web\nshow info"] {
        let outcome = client.read(&pool(name)).await;
        assert!(matches!(outcome, Err(Failure::UnknownPool(_))));
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_traefik_that_reads_no_endpoint_slices_is_called_too_old() {
    let server = Scripted::start("").await;
    let traefik = client("traefik", &server).await;
    let says = |version| http_reply("200 OK", &json!({"Version": version}).to_string());
    for old in ["2.11.24", "v3.0.4", "3.0.0-rc5"] {
        server.answer(says(old));
        let cause = format!("Traefik {old} is too old: before 3.1");
        assert_unreachable(traefik.ping().await, &cause);
    }
    for new in ["3.1.0", "3.10.2", "v4.0.0", "dev"] {
        server.answer(says(new));
        assert_eq!(traefik.ping().await, Ok(()), "{new}");
    }
}
