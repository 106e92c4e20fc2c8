//! Which proxy leads to a cluster, by the rules of Go's `httpproxy`. The libraries' own rules differ from those.

use std::{fmt, net::IpAddr};

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ipnet::IpNet;

use super::KubeconfigError;

#[derive(Clone)]
pub struct Proxy {
    /// Its address and its credentials, apart.
    pub route: Intercept,
    /// The setting that names it.
    setting: &'static str,
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy {} of {}", self.route.uri(), self.setting)
    }
}

impl Proxy {
    /// The kubeconfig's `proxy_url` holds whatever `NO_PROXY` says.
    pub fn choose(
        server: &Uri,
        proxy_url: Option<String>,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, KubeconfigError> {
        let variable = |name: &str| {
            [name, &name.to_lowercase()].into_iter().filter_map(&environment).find(|value| !value.is_empty())
        };
        let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        let (url, setting) = match (proxy_url, variable(name)) {
            (Some(url), _) => (url, "the kubeconfig's proxy-url"),
            (None, Some(url)) if !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => (url, name),
            _ => return Ok(None),
        };
        let route = Matcher::builder().all(url).build().intercept(server);
        match route.filter(|route| !matches!(route.uri().scheme_str(), Some("socks4" | "socks4a"))) {
            Some(route) => Ok(Some(Self { route, setting })),
            None => Err(KubeconfigError(format!("{setting} must be an http, https or socks5 URL"))),
        }
    }
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let address = host.parse::<IpAddr>().ok();
    let covers = |entry: &str| {
        if let Ok(range) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| range.contains(&address));
        }
        let (name, only_port) = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err()) {
            Some((name, only_port)) => (name.trim_matches(['[', ']']), Some(only_port)),
            None => (entry, None),
        };
        let name_matches = match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
            (Some(address), _) => name.parse() == Ok(address),
            (None, Some(parent)) => host.ends_with(&format!(".{parent}")),
            (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        };
        entry == "*" || (name_matches && only_port.is_none_or(|only| only.parse() == Ok(port)))
    };
    host == "localhost"
        || address.is_some_and(|address| address.to_canonical().is_loopback())
        || no_proxy.to_lowercase().split(',').map(str::trim).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_means_to_kubectl() {
        for (server, no_proxy, exempt) in [
            ("127.0.0.1:6443", "", true),
            ("[::1]:6443", "", true),
            ("localhost", "", true),
            ("k8s.example.com", "", false),
            ("k8s.example.com", ",other, EXAMPLE.com ,", true),
            ("k8s.example.com", "ample.com", false),
            ("k8s.example.com", "*.example.com", true),
            ("example.com", ".example.com", false),
            ("k8s.example.com", "example.com:443", true),
            ("k8s.example.com:6443", "example.com:443", false),
            ("192.0.2.1:6443", "other,*", true),
            ("192.0.2.1:6443", "192.0.2.0/24", true),
            ("192.0.2.1:6443", "192.0.2.1:6443", true),
            ("192.0.2.1:6443", "2.1,192.0.2.1:443,198.51.100.0/24", false),
            ("[2001:db8::1]:6443", "2001:db8::1", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("[2001:db8::1]:6443", "2001:db8::/32", true),
        ] {
            let server = format!("https://{server}").parse().unwrap();
            assert_eq!(is_exempt(&server, no_proxy), exempt, "{server} under {no_proxy:?}");
        }
    }

    #[test]
    fn the_kubeconfig_comes_before_the_environment() {
        let choose = |proxy_url: Option<&str>, variables: &[(&str, &str)]| {
            let lookup =
                |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, v)| v.to_string());
            let server = Uri::from_static("https://k8s.example.com");
            match Proxy::choose(&server, proxy_url.map(Into::into), lookup) {
                Ok(proxy) => proxy.map(|proxy| proxy.route.uri().to_string()).unwrap_or_default(),
                Err(error) => error.to_string(),
            }
        };
        assert_eq!(choose(Some("socks5://a:1"), &[("HTTPS_PROXY", "b"), ("NO_PROXY", "*")]), "socks5://a:1/");
        assert_eq!(choose(None, &[("HTTPS_PROXY", ""), ("https_proxy", "user:canary@b:2")]), "http://b:2/");
        assert_eq!(choose(None, &[("HTTP_PROXY", "b"), ("ALL_PROXY", "b")]), "");
        assert_eq!(choose(None, &[("HTTPS_PROXY", "ftp://b"), ("no_proxy", "example.com")]), "");
        assert!(choose(None, &[("HTTPS_PROXY", "ftp://b")]).contains("HTTPS_PROXY must be"));
    }
}
