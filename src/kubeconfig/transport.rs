//! Connections to the API server, directly or through a proxy.

use hsm_supervisor::describe;
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        Client,
        connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{Config, client::Body};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::{KubeconfigError, proxy::Proxy};

const SOCKS_PORT: u16 = 1080;

/// Gives a stream that ends at the API server. It is TLS itself where the proxy is an https one.
type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub fn http_client(
    config: &Config,
    tls: &ClientConfig,
    proxy: Option<&Proxy>,
) -> Result<Client<TimeoutConnector<HttpsConnector<Route>>, Body>, KubeconfigError> {
    let mut secure = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().map_err(|_| KubeconfigError("its tls-server-name is no name".into()))?;
        secure = secure.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut connector = TimeoutConnector::new(secure.enable_http1().wrap_connector(route(tls, proxy)?));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    Ok(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
}

fn route(tls: &ClientConfig, proxy: Option<&Proxy>) -> Result<Route, KubeconfigError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(proxy) = proxy else {
        return Ok(Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    let (address, name) = (proxy.route.uri().clone(), proxy.to_string());
    let blame = move |cause: String| BoxError::from(format!("through {name}: {cause}"));
    if matches!(address.scheme_str(), Some("socks5" | "socks5h")) {
        let (host, port) = (address.host().unwrap_or_default(), address.port_u16().unwrap_or(SOCKS_PORT));
        let address = format!("socks5://{host}:{port}").parse().map_err(KubeconfigError::of)?;
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = proxy.route.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        let socks = socks.map_response(MaybeHttpsStream::Http);
        return Ok(Route::new(socks.map_err(move |error| blame(describe(&error)))));
    }
    // As for kubectl, the cluster's CA must vouch for an https proxy too.
    let secure = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tunnel = Tunnel::new(address, secure.wrap_connector(tcp));
    if let Some(header) = proxy.route.basic_auth() {
        tunnel = tunnel.with_auth(header.clone());
    }
    Ok(Route::new(tunnel.map_err(move |error| blame(describe(&error)))))
}
