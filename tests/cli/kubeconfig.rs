//! The commands reach the API server as kubectl would: through a proxy, and with an OIDC login.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::pki_types::PrivateKeyDer;

use crate::support::lab::{scratch_path, setting};
use crate::support::process::{readygate_command, run};
use crate::support::*;

const API_PORT: u16 = 6443;

fn status(config: &Path, variables: &[(&str, &str)]) -> Output {
    let mut command = readygate_command();
    command.env_remove("NO_PROXY").env_remove("no_proxy");
    command.envs(variables.iter().copied());
    run(command.args(["status", "--kubeconfig"]).arg(config), "")
}

fn admin_token() -> String {
    let tokens = fs::read_to_string(format!("{}/tokens.csv", setting("LAB_CLUSTER"))).unwrap();
    tokens.split(',').next().unwrap().into()
}

/// A request's head, without the empty line.
fn head(stream: &mut impl BufRead) -> Vec<String> {
    let lines = stream.lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).collect()
}

/// A proxy that tunnels only to the API server. Returns its URL, and its count of tunnels.
fn proxy() -> (String, Arc<AtomicUsize>) {
    let (address, tunnels) = (unique_address(), Arc::<AtomicUsize>::default());
    let (listener, count) = (TcpListener::bind(address).unwrap(), tunnels.clone());
    let tunnel = move |client: TcpStream| -> io::Result<()> {
        let request = head(&mut BufReader::new(&client));
        assert_eq!(request[0], format!("CONNECT {NODE_IP}:{API_PORT} HTTP/1.1"));
        count.fetch_add(1, Ordering::Relaxed);
        let server = TcpStream::connect((NODE_IP, API_PORT))?;
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            let _ = io::copy(&mut &client, &mut &server);
            server.shutdown(Shutdown::Both)
        })
    };
    thread::spawn(move || {
        for client in listener.incoming().take(200).flatten() {
            let tunnel = tunnel.clone();
            thread::spawn(move || tunnel(client));
        }
    });
    (format!("http://{address}"), tunnels)
}

#[test]
fn a_command_uses_the_proxy_that_kubectl_would() {
    let _lab = Lab::shared();
    let (url, tunnels) = proxy();
    let was_used = || tunnels.swap(0, Ordering::Relaxed) > 0;
    let (mut cluster, user) = (
        kubeconfig::server_at(API_PORT),
        json!({"token": admin_token()}),
    );
    let plain = kubeconfig::new(cluster.clone(), user.clone());
    status(&plain, &[("HTTPS_PROXY", &url)]).ok();
    assert!(was_used());
    let exception = ("NO_PROXY", "example.com,10.244.0.0/16");
    status(&plain, &[("HTTPS_PROXY", &url), exception]).ok();
    assert!(!was_used());

    cluster["proxy-url"] = json!(url);
    status(&kubeconfig::new(cluster, user), &[exception]).ok();
    assert!(was_used());

    let refused = status(&plain, &[("HTTPS_PROXY", &url), ("NO_PROXY", "a,,b")]);
    assert!(
        refused.stderr.contains("cannot read NO_PROXY"),
        "{refused:?}"
    );
}

/// An OIDC issuer that gives `id_token` for the refresh token `renew-me`. Returns its URL and certificate.
fn issuer(id_token: String) -> (String, String) {
    let address = unique_address();
    let (listener, url) = (
        TcpListener::bind(address).unwrap(),
        format!("https://{address}"),
    );
    let identity = rcgen::generate_simple_self_signed([NODE_IP.to_string()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let tls = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key);
    let (tls, token_endpoint) = (Arc::new(tls.unwrap()), format!("{url}/token"));
    let answer = move |client: TcpStream| -> io::Result<()> {
        let connection = rustls::ServerConnection::new(tls.clone()).unwrap();
        let mut stream = BufReader::new(rustls::StreamOwned::new(connection, client));
        let length = head(&mut stream)
            .iter()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut form = String::new();
        (&mut stream)
            .take(length.unwrap_or(0))
            .read_to_string(&mut form)?;
        let body = match form.contains("refresh_token=renew-me") {
            true => json!({"id_token": id_token}).to_string(),
            false => json!({"token_endpoint": token_endpoint}).to_string(),
        };
        let (stream, length) = (stream.get_mut(), body.len());
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
        )?;
        stream.flush()
    };
    thread::spawn(move || {
        for client in listener.incoming().take(20).flatten() {
            let _ = answer(client);
        }
    });
    (url, identity.cert.pem())
}

#[test]
fn an_oidc_token_that_has_expired_is_renewed() {
    let lab = Lab::shared();
    let ns = lab.namespace("oidc");
    // A ServiceAccount's token is a JWT that the API server accepts.
    let account = format!("--serviceaccount={}:default", ns.name);
    let binding = [
        "create",
        "clusterrolebinding",
        &ns.name,
        "--clusterrole=cluster-admin",
    ];
    let binding = kubectl(&[&binding[..], &[&account, "--dry-run=client", "-ojson"]].concat());
    ns.apply_cluster_scoped(&binding.json());
    let token = ns.kubectl(&["create", "token", "default"]).ok().stdout;
    let (url, certificate) = issuer(token.trim().into());
    let roots = scratch_path("issuer.crt");
    fs::write(&roots, certificate).unwrap();

    let expired = format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));
    let login = json!({
        "idp-issuer-url": url, "client-id": "kubectl", "client-secret": "none",
        "id-token": expired, "refresh-token": "renew-me",
    });
    let user = json!({"auth-provider": {"name": "oidc", "config": login}});
    let config = kubeconfig::new(kubeconfig::server_at(API_PORT), user);
    status(&config, &[("SSL_CERT_FILE", roots.to_str().unwrap())]).ok();
}
