//! Publishes the PIN, or why there is none.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hsm_crds::reasons;
use hsm_proto::Pin;
use hsm_supervisor::{Child, Context, Outcome, Published, Retry, Subscription, Worker};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::{
    kube::{ApiError, Key, request},
    shared::PoolObjects,
};

/// For a Secret in a namespace that is not watched.
const POLL_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default, PartialEq)]
pub enum SecretPin {
    #[default]
    NotReadYet,
    /// Why, and what to do.
    Unavailable(String),
    Read(Pin),
}

impl SecretPin {
    pub fn pin(&self) -> Option<&Pin> {
        if let Self::Read(pin) = self { Some(pin) } else { None }
    }
}

pub fn reader(pool: PoolObjects, pin: Arc<Published<SecretPin>>) -> Child<Infallible> {
    Child::new("pin", move || Reader {
        pool: pool.clone(),
        pin: pin.clone(),
        read: None,
        retry: Retry::default(),
        _inputs: Vec::new(),
    })
    .stop_within(Duration::ZERO)
}

struct Reader {
    pool: PoolObjects,
    pin: Arc<Published<SecretPin>>,
    /// The Secret, its key and its resourceVersion as last read.
    read: Option<(Key, String, Option<String>)>,
    retry: Retry,
    _inputs: Vec<Subscription>,
}

impl Worker for Reader {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let cluster = &self.pool.cluster;
        self._inputs = vec![self.pool.subscribe_device(cx.waker())];
        let Some(device) = self.pool.device() else { return Ok(()) };
        let Some(reference) = device.spec.pkcs11_settings().pin_secret else {
            self.read = None;
            self.publish(
                SecretPin::Unavailable("the HSMDevice names no PIN; set spec.pkcs11.pinSecret".into()),
                cx,
            );
            return Ok(());
        };
        let secret = Key::new(reference.namespace_or(&cluster.settings.namespace), &reference.name);
        self._inputs.push(cluster.caches.secrets.subscribe(secret.clone(), cx.waker()));
        let version =
            cluster.caches.secrets.get(&secret).and_then(|secret| secret.metadata.resource_version.clone());
        let source = (secret.clone(), reference.key.clone(), version);
        if !cluster.settings.watches(&secret.namespace) {
            cx.wake_after("poll", POLL_INTERVAL);
        } else if self.read.as_ref() == Some(&source) {
            return Ok(());
        }
        let pin = match self.fetch(&secret, &reference.key).await {
            Ok(pin) => {
                self.read = Some(source);
                self.retry.succeeded(cx);
                pin
            }
            Err(error) => {
                self.retry.failed(cx);
                SecretPin::Unavailable(format!("cannot read the PIN Secret {secret}: {error}"))
            }
        };
        self.publish(pin, cx);
        Ok(())
    }
}

impl Reader {
    async fn fetch(&self, secret: &Key, key: &str) -> Result<SecretPin, ApiError> {
        let api = Api::<Secret>::namespaced(self.pool.cluster.client.clone(), &secret.namespace);
        let Some(found) = request(api.get_opt(&secret.name)).await? else {
            return Ok(SecretPin::Unavailable(format!(
                "the PIN Secret {secret} does not exist; create it with the key {key}"
            )));
        };
        let mut values: std::collections::BTreeMap<_, _> = found
            .data
            .into_iter()
            .flatten()
            .map(|(key, value)| (key, hsm_proto::Value::new(value.0)))
            .collect();
        Ok(match values.remove(key).map(|saved| hsm_secrets::pin::read(saved.expose())) {
            Some(Ok(pin)) if !pin.is_empty() => SecretPin::Read(pin),
            Some(Err(cause)) => {
                SecretPin::Unavailable(format!("the key {key} of the PIN Secret {secret}: {cause}"))
            }
            _ => SecretPin::Unavailable(format!(
                "the PIN Secret {secret} has nothing under the key {key}; put the PIN there"
            )),
        })
    }

    fn publish(&self, pin: SecretPin, cx: &Context) {
        match &pin {
            SecretPin::Unavailable(problem) => cx.report().troubled(reasons::PIN_UNAVAILABLE, problem),
            _ => cx.report().healthy("Read"),
        }
        self.pin.set(pin);
    }
}
