//! Reads and merges kubeconfig files by kubectl's rules.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use kube::{
    Config,
    config::{self, KubeConfigOptions, Kubeconfig},
};
use secrecy::{ExposeSecret, SecretString};

use super::KubeconfigError;

/// Only a file that is named by a flag must exist.
pub fn read(named: Option<&Path>) -> Result<Kubeconfig, KubeconfigError> {
    let mut merged = Kubeconfig::default();
    for path in named.map_or_else(usual_paths, |path| vec![path.into()]) {
        let failed = |cause: String| KubeconfigError(format!("{}: {cause}", path.display()));
        let file = match Kubeconfig::read_from(&path) {
            Ok(file) => file,
            Err(config::KubeconfigError::ReadConfig(error, _)) => match (error.kind(), named) {
                (ErrorKind::NotFound, None) => continue,
                _ => return Err(failed(error.to_string())),
            },
            // The parser's own words quote the lines around the fault, which may hold a token.
            Err(config::KubeconfigError::Parse(error)) => {
                let line = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
                return Err(failed(format!(
                    "it is no kubeconfig{line}; `kubectl config view --raw` names the fault, or prints a clean copy"
                )));
            }
            Err(error) => return Err(failed(error.to_string())),
        };
        merged = merged.merge(tidy(file)).map_err(|error| failed(error.to_string()))?;
    }
    Ok(merged)
}

fn usual_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        None => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube").join("config"))),
    }
}

/// To kubectl an empty field is an absent one, and base64 may have line breaks.
fn tidy(mut file: Kubeconfig) -> Kubeconfig {
    fn text(field: &mut Option<String>) {
        field.take_if(|text| text.is_empty());
    }
    // kube has already put the file's directory in front of an empty path.
    fn path(field: &mut Option<String>) {
        field.take_if(|path| path.is_empty() || path.ends_with(std::path::is_separator));
    }
    fn base64(field: &mut Option<String>) {
        field.iter_mut().for_each(|text| text.retain(|c| !c.is_ascii_whitespace()));
        text(field);
    }
    fn secret(field: &mut Option<SecretString>, clean: fn(&mut Option<String>)) {
        let mut exposed = field.as_ref().map(|secret| secret.expose_secret().trim().to_owned());
        clean(&mut exposed);
        *field = exposed.map(Into::into);
    }
    [&mut file.current_context, &mut file.kind, &mut file.api_version].into_iter().for_each(text);
    for context in file.contexts.iter_mut().filter_map(|named| named.context.as_mut()) {
        text(&mut context.namespace);
    }
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        [&mut cluster.server, &mut cluster.proxy_url, &mut cluster.tls_server_name]
            .into_iter()
            .for_each(text);
        path(&mut cluster.certificate_authority);
        base64(&mut cluster.certificate_authority_data);
    }
    for user in file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        [&mut user.username, &mut user.impersonate, &mut user.impersonate_uid].into_iter().for_each(text);
        [&mut user.token_file, &mut user.client_certificate, &mut user.client_key].into_iter().for_each(path);
        base64(&mut user.client_certificate_data);
        secret(&mut user.client_key_data, base64);
        secret(&mut user.token, text);
    }
    file
}

/// The settings of one context, and its cluster's `proxy-url`.
pub async fn select(
    file: Kubeconfig,
    context: Option<&str>,
) -> Result<(Config, Option<String>), KubeconfigError> {
    let name = context.or(file.current_context.as_deref());
    let Some(chosen) = file.contexts.iter().find(|named| Some(&*named.name) == name) else {
        let lack = name.map_or("no current context".into(), |name| format!("no context {name}"));
        return Err(KubeconfigError(format!("it has {lack}; see `kubectl config get-contexts`")));
    };
    let cluster = chosen.context.as_ref().map(|context| &context.cluster);
    let cluster = file.clusters.iter().find(|named| Some(&named.name) == cluster);
    let proxy_url = cluster.and_then(|named| named.cluster.as_ref()?.proxy_url.clone());
    let options = KubeConfigOptions { context: Some(chosen.name.clone()), ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(file, &options).await.map_err(|error| match error {
        config::KubeconfigError::ParseProxyUrl(_) => KubeconfigError(
            "its proxy-url, or HTTPS_PROXY, is no URL; percent-encode the user and the password in it".into(),
        ),
        config::KubeconfigError::LoadClusterOfContext(cluster) => KubeconfigError(format!(
            "its context {} names the cluster {cluster}, which it lacks; see `kubectl config get-clusters`",
            options.context.as_deref().unwrap_or_default()
        )),
        other => KubeconfigError::of(other),
    })?;
    if !matches!(config.cluster_url.scheme_str(), Some("https" | "http")) {
        return Err(KubeconfigError("its server must begin with https:// or http://".into()));
    }
    Ok((config, proxy_url))
}
