//! Issues and renews the certificates, and hands them to those who dial and serve.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use hsm_proto::tls::{Dialer, Identity};
use hsm_supervisor::{Child, Context, Outcome, Retry, Worker};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use rustls::ClientConfig;
use time::OffsetDateTime;
use tokio::sync::watch;
use zeroize::Zeroizing;

use super::{
    authority::Side,
    expiry::{Expiries, Expiry, LONGEST_WAIT},
    plan::{self, CertificateError, Leaf, Step, TlsSettings, field},
};
use crate::{
    kube::{ApiError, Cache, put},
    shared::Cluster,
    tree::{lease::Leadership, watch::watch_as},
};

/// The certificate of the REST API and the metrics, in PEM.
#[derive(PartialEq, Eq)]
pub struct ApiCertificate {
    pub certificate: String,
    pub key: Zeroizing<String>,
    pub ca: String,
}

/// The actor's settings, and what it hands to those who dial and serve.
pub struct Certificates {
    settings: TlsSettings,
    client: watch::Sender<Option<Arc<ClientConfig>>>,
    api: watch::Sender<Option<Arc<ApiCertificate>>>,
}

impl Certificates {
    pub fn new(settings: TlsSettings) -> Arc<Self> {
        Arc::new(Self { settings, client: watch::Sender::default(), api: watch::Sender::default() })
    }

    /// The Secret that agents and discovery mount, unless they serve plaintext.
    pub fn server_secret(&self) -> Option<&str> {
        self.settings.leaves.iter().find(|leaf| leaf.side == Side::Server).map(|leaf| &*leaf.secret)
    }

    pub fn dialer(&self) -> Dialer {
        self.server_secret().map_or(Dialer::Plaintext, |_| Dialer::Mutual(self.client.subscribe()))
    }

    /// None until it has been issued.
    pub fn api(&self) -> watch::Receiver<Option<Arc<ApiCertificate>>> {
        self.api.subscribe()
    }

    /// The child `certificates`. It runs on every manager, and writes only on the leader.
    pub fn child(
        self: Arc<Self>,
        cluster: Cluster,
        leadership: Leadership,
        expiries: Expiries,
    ) -> Child<Infallible> {
        Child::new("certificates", move || Keeper {
            certificates: self.clone(),
            cluster: cluster.clone(),
            leadership: leadership.clone(),
            expiries: expiries.clone(),
            secrets: BTreeMap::new(),
            retry: Retry::default().named("renew"),
        })
    }
}

struct Keeper {
    certificates: Arc<Certificates>,
    cluster: Cluster,
    leadership: Leadership,
    expiries: Expiries,
    secrets: BTreeMap<String, Cache<Secret>>,
    retry: Retry,
}

impl Keeper {
    /// Says when the next renewal is due.
    async fn reconcile(&self) -> Result<Option<OffsetDateTime>, CertificateError> {
        let (settings, now) = (&self.certificates.settings, OffsetDateTime::now_utc());
        let ours: Vec<_> = settings.leaves.iter().filter(|leaf| !leaf.external).collect();
        let mut due = Vec::new();
        if self.leadership.is_leader() && !ours.is_empty() {
            let ca = plan::authority(&settings.ca_secret, self.read(&settings.ca_secret), now)?;
            self.perform(&ca).await?;
            due.extend(ca.renew_at);
            for leaf in ours {
                let step = plan::leaf(leaf, self.read(&leaf.secret), &ca.secret, settings, now)?;
                self.perform(&step).await?;
                due.extend(step.renew_at);
            }
        }
        Ok(due.into_iter().min())
    }

    fn read(&self, name: &str) -> Option<Secret> {
        self.secrets.get(name)?.get(&self.cluster.home_key(name)).map(Arc::unwrap_or_clone)
    }

    async fn perform(&self, step: &Step) -> Result<(), ApiError> {
        let name = step.secret.name_any();
        if step.write
            && let Some(cache) = self.secrets.get(&name)
        {
            let mut secret = step.secret.clone();
            secret.metadata.namespace = Some(self.cluster.settings.namespace.clone());
            put(&self.cluster.client, cache, &secret).await?;
            tracing::info!("issued a certificate into the Secret {name}");
        }
        Ok(())
    }

    /// Starts to use a certificate, whoever issued it. An unusable one leaves the previous one in use.
    fn adopt(&self, leaf: &Leaf) -> Result<(), CertificateError> {
        let secret =
            self.read(&leaf.secret).ok_or_else(|| CertificateError::NotIssued(leaf.secret.clone()))?;
        let [certificate, key, ca] = ["tls.crt", "tls.key", "ca.crt"].map(|key| field(&secret, key));
        let config = Identity::from_pem(certificate.as_bytes(), key.as_bytes(), ca.as_bytes())
            .and_then(Identity::into_client)
            .map_err(|cause| CertificateError::Unusable { secret: leaf.secret.clone(), cause })?;
        match leaf.side {
            Side::Server => {}
            Side::Client => drop(self.certificates.client.send_replace(Some(config))),
            Side::Api(_) => {
                let (certificate, key, ca) = (certificate.into(), key.to_owned().into(), ca.into());
                let latest = Some(Arc::new(ApiCertificate { certificate, key, ca }));
                self.certificates.api.send_if_modified(|api| std::mem::replace(api, latest) != *api);
            }
        }
        Ok(())
    }

    /// Publishes when each certificate ends. Gives the state and the message for those that are near it, if any is.
    fn check_expiry(&self, cx: &mut Context) -> Option<(&'static str, String)> {
        let (settings, now) = (&self.certificates.settings, Timestamp::now());
        let (mut troubles, mut wait) = (Vec::new(), LONGEST_WAIT);
        for name in self.secrets.keys() {
            let Some(secret) = self.read(name) else { continue };
            let [chain, authorities] = ["tls.crt", "ca.crt"].map(|key| field(&secret, key).as_bytes());
            let Some(expiry) = Expiry::of(chain, authorities, settings.renew_before) else { continue };
            self.expiries.modify(|all| all.insert(name.clone(), expiry));
            wait = wait.min(expiry.next_change(now));
            if let Some((state, what)) = expiry.trouble(now) {
                let remedy = plan::remedy(&secret, settings);
                troubles.push((
                    expiry,
                    state,
                    format!("the certificate in the Secret {name} {what}; {remedy}"),
                ));
            }
        }
        cx.wake_after("expiry", wait);
        troubles.sort();
        let messages: Vec<_> = troubles.iter().map(|(.., message)| message.as_str()).collect();
        troubles.first().map(|(_, state, _)| (*state, messages.join("\n")))
    }
}

impl Worker for Keeper {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let TlsSettings { ca_secret, leaves, .. } = &self.certificates.settings;
        cx.keep([self.leadership.subscribe(cx.waker())]);
        for name in leaves.iter().map(|leaf| &leaf.secret).chain([ca_secret]) {
            let cache = Cache::default();
            cx.spawn(watch_as(name, &cache, self.cluster.at_home().named(name))).await;
            cx.keep([cache.subscribe_all(cx.waker())]);
            self.secrets.insert(name.clone(), cache);
        }
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        if !self.secrets.values().all(Cache::is_listed) {
            return Ok(());
        }
        let issued = self.reconcile().await;
        let mut unusable = None;
        for leaf in &self.certificates.settings.leaves {
            unusable = unusable.or(self.adopt(leaf).err());
        }
        let ending = self.check_expiry(cx);
        match issued {
            Ok(due) => {
                self.retry.reset();
                match ending.or(unusable.map(|problem| ("Waiting", problem.to_string()))) {
                    Some((state, problem)) => cx.report().troubled(state, problem),
                    None => cx.report().healthy("Valid"),
                }
                let wait = due.map(|due| (due - OffsetDateTime::now_utc()).try_into().unwrap_or_default());
                cx.wake_after(
                    "renew",
                    wait.unwrap_or(LONGEST_WAIT).clamp(Duration::from_secs(1), LONGEST_WAIT),
                );
            }
            Err(error) => {
                match ending {
                    Some((state, problem)) => cx.report().troubled(state, format!("{problem}\n{error}")),
                    None => cx.report().troubled("Failing", error.to_string()),
                }
                self.retry.failed(cx);
            }
        }
        Ok(())
    }
}
