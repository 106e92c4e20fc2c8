//! Turns a tenant's kubeconfig into a client's settings.
//!
//! kube would run a program, read a file or use a proxy on a kubeconfig's word. So the settings are built
//! afresh from the few fields that do none of that. No error quotes the kubeconfig.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Config;
use kube::config::{AuthInfo, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use secrecy::ExposeSecret;

use crate::shared::HubServer;

const MAX_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KubeconfigError {
    #[error("it is not a kubeconfig in YAML or JSON")]
    Malformed,
    #[error("it is over 256 KiB; make one with `kubectl config view --minify --flatten`")]
    TooLarge,
    #[error("it has no {0}; make one with `kubectl config view --minify --flatten`")]
    Incomplete(&'static str),
    #[error("it uses {0}, which is refused; give a token or a client certificate, and the CA, inline")]
    Refused(&'static str),
    #[error("its token has a space, a line break or a control character; remove it")]
    BadToken,
    #[error("its server is not an https:// URL")]
    NotHttps,
    #[error("its server is not among the operator's --allowed-hub-servers; ask the installer to add it")]
    ServerNotAllowed,
}

pub fn settings(kubeconfig: &[u8], allowed: &[HubServer]) -> Result<Config, KubeconfigError> {
    use KubeconfigError::*;
    if kubeconfig.len() > MAX_BYTES {
        return Err(TooLarge);
    }
    let text = str::from_utf8(kubeconfig).map_err(|_| Malformed)?;
    let Kubeconfig { contexts, clusters, auth_infos, current_context, .. } =
        Kubeconfig::from_yaml(text).map_err(|_| Malformed)?;
    let current = current_context.filter(|name| !name.is_empty());
    let only = contexts.len() == 1;
    let context =
        contexts.into_iter().find(|context| current.as_ref().map_or(only, |name| *name == context.name));
    let context = context.and_then(|context| context.context).ok_or(Incomplete("current context"))?;
    let cluster =
        clusters.into_iter().find(|cluster| cluster.name == context.cluster).and_then(|named| named.cluster);
    let cluster = cluster.ok_or(Incomplete("cluster for its context"))?;
    let user = auth_infos
        .into_iter()
        .find(|user| Some(&user.name) == context.user.as_ref())
        .and_then(|named| named.auth_info);
    let user = user.ok_or(Incomplete("user for its context"))?;

    let is_set = |field: &Option<String>| field.as_ref().is_some_and(|text| !text.is_empty());
    let refused = [
        ("an exec plugin", user.exec.is_some()),
        ("an auth provider", user.auth_provider.is_some()),
        ("a proxy", is_set(&cluster.proxy_url)),
        ("the file reference tokenFile", is_set(&user.token_file)),
        ("the file reference client-certificate", is_set(&user.client_certificate)),
        ("the file reference client-key", is_set(&user.client_key)),
        ("the file reference certificate-authority", is_set(&cluster.certificate_authority)),
        ("insecure-skip-tls-verify", cluster.insecure_skip_tls_verify == Some(true)),
        ("impersonation", is_set(&user.impersonate) || user.impersonate_groups.is_some()),
        ("a password", user.password.is_some()),
    ];
    if let Some((what, _)) = refused.into_iter().find(|(_, used)| *used) {
        return Err(Refused(what));
    }
    let server: HubServer = cluster.server.ok_or(Incomplete("server"))?.parse().map_err(|_| NotHttps)?;
    if !allowed.contains(&server) {
        return Err(ServerNotAllowed);
    }

    let AuthInfo { token, client_certificate_data, client_key_data, .. } = user;
    // kube panics on a token that cannot be a header.
    if token.as_ref().is_some_and(|token| !token.expose_secret().bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err(BadToken);
    }
    let mut config = Config::new(server.0);
    config.auth_info = AuthInfo { token, client_certificate_data, client_key_data, ..AuthInfo::default() };
    config.root_cert = cluster.certificate_authority_data.as_deref().map(certificates).transpose()?;
    config.tls_server_name = cluster.tls_server_name;
    // A failure should reach the status, and the watch has its own backoff.
    config.default_retry = false;
    Ok(config)
}

fn certificates(encoded: &str) -> Result<Vec<Vec<u8>>, KubeconfigError> {
    let pem = BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>()).unwrap_or_default();
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(&pem).map_while(Result::ok).map(|der| der.to_vec()).collect();
    if found.is_empty() {
        Err(KubeconfigError::Incomplete("certificate in its certificate-authority-data"))
    } else {
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(mut cluster: Value, user: Value) -> Result<String, KubeconfigError> {
        cluster.as_object_mut().unwrap().entry("server").or_insert(json!("https://hub.example"));
        let kubeconfig = json!({
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        });
        let allowed =
            ["https://hub.example:443/", "https://proxy.example/clusters/a"].map(|url| url.parse().unwrap());
        settings(kubeconfig.to_string().as_bytes(), &allowed).map(|config| config.cluster_url.to_string())
    }

    #[test]
    fn whatever_would_act_on_the_operators_machine_is_refused() {
        for user in [
            json!({"exec": {"command": "true"}}),
            json!({"auth-provider": {"name": "gcp", "config": {}}}),
            json!({"tokenFile": "token"}),
            json!({"client-certificate": "tls.crt"}),
            json!({"client-key": "tls.key"}),
        ] {
            assert!(matches!(read(json!({}), user.clone()), Err(KubeconfigError::Refused(_))), "{user}");
        }
        for cluster in [
            json!({"proxy-url": "http://proxy.example"}),
            json!({"certificate-authority": "ca.crt"}),
            json!({"insecure-skip-tls-verify": true}),
        ] {
            assert!(
                matches!(read(cluster.clone(), json!({})), Err(KubeconfigError::Refused(_))),
                "{cluster}"
            );
        }
    }

    #[test]
    fn only_an_allowed_server_is_used() {
        use KubeconfigError::{NotHttps, ServerNotAllowed};
        for (server, expected) in [
            ("https://HUB.example", Ok("https://hub.example:443/")),
            ("https://proxy.example/clusters/a/", Ok("https://proxy.example:443/clusters/a")),
            ("https://proxy.example/clusters/a/../b", Err(ServerNotAllowed)),
            ("https://hub.example:6443", Err(ServerNotAllowed)),
            ("https://hub.example.other.example", Err(ServerNotAllowed)),
            ("https://hub.example@other.example", Err(NotHttps)),
            ("https://hub.example:99999", Err(NotHttps)),
            ("http://hub.example", Err(NotHttps)),
        ] {
            assert_eq!(
                read(json!({"server": server}), json!({"token": "t"})),
                expected.map(str::to_owned),
                "{server}"
            );
        }
    }

    #[test]
    fn a_file_saved_on_windows_is_read() {
        let file = "\u{feff}clusters:\r\n- name: c\r\n  cluster:\r\n    server: https://hub.example\r\n\
                    users:\r\n- name: u\r\n  user:\r\n    token: t\r\n\
                    contexts:\r\n- name: x\r\n  context: {cluster: c, user: u}\r\n";
        let config = settings(file.as_bytes(), &["https://hub.example".parse().unwrap()]).unwrap();
        assert_eq!(config.auth_info.token.unwrap().expose_secret(), "t");
    }

    #[test]
    fn an_error_does_not_quote_the_file() {
        assert_eq!(settings(b"users: canary", &[]).err(), Some(KubeconfigError::Malformed));
    }
}
