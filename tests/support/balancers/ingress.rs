//! A real Traefik and a real Envoy on the node, each for one namespace.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::lab::{scratch_path, unique_address};
use crate::support::namespace::Namespace;
use crate::support::process::{Output, Process, run};
use crate::support::server::{Reply, Server};
use crate::support::wait::wait_until;
use crate::support::{api, http};

/// Envoy's admin interface refuses the HTTP/1.0 of [`http`].
fn fetch(admin: SocketAddr, path: &str) -> Output {
    let url = format!("http://{admin}{path}");
    run(Command::new("curl").args(["-fsS", "-m", "10", &url]), "")
}

fn launch(command: &mut Command, admin: SocketAddr, path: &str) -> Process {
    let mut process = Process::start(command);
    wait_until(&format!("{admin}{path}"), || {
        assert!(process.is_running(), "{command:?} ended");
        fetch(admin, path).succeeded()
    });
    process
}

/// It reads the namespace's routes from the cluster.
pub struct Traefik {
    pub web: SocketAddr,
    pub api: SocketAddr,
    pub provider: &'static str,
    namespace: String,
    process: Option<Process>,
}

impl Traefik {
    /// It has its addresses, and does not run yet.
    pub fn new(namespace: &Namespace) -> Self {
        Self {
            web: unique_address(),
            api: unique_address(),
            provider: "kubernetesIngress",
            namespace: namespace.name.clone(),
            process: None,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.api)
    }

    /// Starts or restarts it. After each change that it loads, it takes no other for `throttle`.
    pub fn start(&mut self, throttle: &str) {
        self.stop();
        let mut command = Command::new("traefik");
        command.args([
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
            "--api.insecure",
            &format!("--entryPoints.traefik.address={}", self.api),
            &format!("--entryPoints.web.address={}", self.web),
            &format!("--providers.providersThrottleDuration={throttle}"),
            &format!(
                "--providers.{}.endpoint=http://{}",
                self.provider,
                api::PROXY
            ),
            &format!(
                "--providers.{}.namespaces={}",
                self.provider, self.namespace
            ),
        ]);
        self.process = Some(launch(&mut command, self.api, "/api/version"));
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Whether any of its services has this server.
    pub fn has(&self, server: SocketAddr) -> bool {
        let services = http::get(self.api, "/api/http/services").unwrap();
        services.body.contains(&format!("http://{server}"))
    }
}

/// It routes to the cluster in `docs/examples/envoy-cluster.yaml`.
pub struct Envoy {
    pub web: SocketAddr,
    pub admin: SocketAddr,
    _process: Process,
    _control_plane: Server,
}

impl Envoy {
    /// Its name means something else in a URL and in a regular expression.
    pub const EMPTY_CLUSTER: &str = "outbound|80||a.b+c/(d&e%2F";

    /// Like any control plane, this one passes on the ready endpoints of `service`, and no others.
    pub fn start(namespace: &Namespace, service: &str) -> Self {
        let (web, admin, pool) = (unique_address(), unique_address(), namespace.pool("web"));
        let (name, service, cluster) = (namespace.name.clone(), service.to_owned(), pool.clone());
        let control_plane =
            Server::start(move |_| Reply::json(200, &assignment(&name, &service, &cluster)));

        let eds = "{api_config_source: {api_type: REST, transport_api_version: V3, \
            cluster_names: [xds], refresh_delay: 0.3s, request_timeout: 10s}}";
        let cluster = namespace.example("envoy-cluster.yaml", &[("{ads: {}}", eds)]);
        let cluster: Value = serde_saphyr::from_str(&cluster).unwrap();
        let xds = json!({"name": "xds", "load_assignment": {
            "cluster_name": "xds",
            "endpoints": [{"lb_endpoints": [endpoint(control_plane.address)]}],
        }});
        let odd = json!({"name": Self::EMPTY_CLUSTER, "load_assignment": {"cluster_name": "odd"}});
        let listener = listener(web, json!({"route": {"cluster": pool}}));
        let bootstrap = json!({
            "node": {"id": "lab", "cluster": "lab"},
            "admin": {"address": socket(admin)},
            "static_resources": {"clusters": [xds, odd, cluster], "listeners": [listener]},
        });
        let config = scratch_path("envoy.json");
        fs::write(&config, bootstrap.to_string()).unwrap();
        let mut command = Command::new("envoy");
        command.args([
            "--disable-hot-restart",
            "--concurrency",
            "1",
            "-l",
            "warn",
            "-c",
        ]);
        Self {
            web,
            admin,
            _process: launch(command.arg(config), admin, "/ready"),
            _control_plane: control_plane,
        }
    }

    /// One of its counters, by the end of its name.
    pub fn counter(&self, name: &str) -> u64 {
        let stats = fetch(self.admin, &format!("/stats?filter={name}$")).ok();
        let value = |line: &str| line.rsplit(' ').next()?.parse::<u64>().ok();
        stats.stdout.lines().filter_map(value).sum()
    }
}

pub fn socket(address: SocketAddr) -> Value {
    json!({"socket_address": {"address": address.ip(), "port_value": address.port()}})
}

fn endpoint(address: SocketAddr) -> Value {
    json!({"endpoint": {"address": socket(address)}, "health_status": "HEALTHY"})
}

fn assignment(namespace: &str, service: &str, cluster: &str) -> Value {
    let selector = format!("kubernetes.io/service-name={service}");
    let mut endpoints = Vec::new();
    for slice in api::list(namespace, "endpointslices", &selector) {
        let listed = slice["endpoints"].as_array().into_iter().flatten();
        for ready in listed.filter(|one| one["conditions"]["ready"] == true) {
            let ip = ready["addresses"][0].as_str().unwrap();
            let address = format!("{ip}:{}", slice["ports"][0]["port"]);
            endpoints.push(endpoint(address.parse().unwrap()));
        }
    }
    json!({"resources": [{
        "@type": "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
        "cluster_name": cluster, "endpoints": [{"lb_endpoints": endpoints}],
    }]})
}

/// It takes the route's action for every request. It retries nothing, so every failure reaches the client.
pub fn listener(address: SocketAddr, mut route: Value) -> Value {
    let filters = "type.googleapis.com/envoy.extensions.filters";
    route["match"] = json!({"prefix": "/"});
    let manager = json!({
        "@type": format!("{filters}.network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "web",
        "http_protocol_options": {"accept_http_10": true},
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
        "http_filters": [{
            "name": "router", "typed_config": {"@type": format!("{filters}.http.router.v3.Router")},
        }],
    });
    json!({
        "address": socket(address),
        "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
    })
}
