//! Claims and renews the Lease.

use std::{
    convert::Infallible,
    net::IpAddr,
    time::{Duration, Instant},
};

use hsm_proto::{RandomError, random_bytes};
use hsm_supervisor::{Child, Context, Outcome, Worker};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, ResourceExt, api::PostParams};

use super::{
    leadership::{Leadership, PERIOD, Role},
    plan::{self, Observer, holder},
};
use crate::kube::{ApiError, request};

/// The Go operator's, so that an upgrade never has both acting.
pub const LEASE_NAME: &str = "64b68d60.j5t.io";
/// On the Lease: where a standby can reach the leader.
const ADDRESS_ANNOTATION: &str = "hsm.j5t.io/leader-address";

/// The five seconds short of the Lease's duration are for requests already on their way.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// Leaves time for a second try before the deadline.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(4);

/// This process, as a candidate.
#[derive(Clone)]
pub struct Candidate {
    /// Its own, so that no other request can delay a renewal.
    client: Client,
    /// No two running processes may share it.
    identity: String,
    address: Option<IpAddr>,
    outlasts: bool,
}

impl Candidate {
    /// Under its pod's name, a restarted container takes its own Lease back at once.
    pub fn new(
        client: Client,
        pod_name: Option<String>,
        address: Option<IpAddr>,
    ) -> Result<Self, RandomError> {
        let identity = match pod_name.filter(|name| !name.is_empty()) {
            Some(name) => name,
            None => format!("manager-{}", hex::encode(random_bytes::<8>()?)),
        };
        Ok(Self { client, identity, address, outlasts: false })
    }

    /// For a process that nothing would restart. It goes on after an outage, unless another has led meanwhile.
    pub fn outlasting_outages(self) -> Self {
        Self { outlasts: true, ..self }
    }
}

/// The child `lease`. Start it before all that acts, so that it lets go only after they have stopped.
pub fn lease(namespace: &str, candidate: Candidate, leadership: Leadership) -> Child<Infallible> {
    let api = Api::namespaced(candidate.client.clone(), namespace);
    Child::new("lease", move || Election {
        api: api.clone(),
        candidate: candidate.clone(),
        leadership: leadership.clone(),
        observer: Observer::default(),
        held: None,
    })
}

struct Election {
    api: Api<Lease>,
    candidate: Candidate,
    leadership: Leadership,
    observer: Observer,
    /// Our last write, which saves a read while nothing else touches the Lease.
    held: Option<Lease>,
}

impl Election {
    async fn attempt(&mut self) -> Result<(), ApiError> {
        let began = Instant::now();
        let current = match self.held.take() {
            Some(held) => Some(held),
            None => request(self.api.get_opt(LEASE_NAME)).await?,
        };
        let holder = current.as_ref().and_then(holder);
        // Another may have led and let go since, so what this process knows may be out of date.
        let was_displaced = self.leadership.has_lapsed() && holder != Some(&self.candidate.identity);
        if was_displaced
            || !self.observer.may_claim(current.as_ref(), &self.candidate.identity, Instant::now())
        {
            if let Some(holder) = holder.filter(|_| !self.leadership.is_standby()) {
                tracing::info!("standing by, since {holder} holds the Lease {LEASE_NAME}");
            }
            let leader = current.and_then(|lease| lease.annotations().get(ADDRESS_ANNOTATION)?.parse().ok());
            self.leadership.assume(Role::Standby { leader });
            return Ok(());
        }
        // The resourceVersion that it carries makes the update a compare-and-swap.
        self.held = Some(match current {
            Some(lease) => {
                request(self.api.replace(LEASE_NAME, &PostParams::default(), &self.claim(lease))).await?
            }
            None => request(self.api.create(&PostParams::default(), &self.claim(Lease::default()))).await?,
        });
        self.leadership
            .assume(Role::Leader { until: began + RENEW_DEADLINE, outlasts: self.candidate.outlasts });
        Ok(())
    }

    fn claim(&self, mut lease: Lease) -> Lease {
        let now = Some(MicroTime(k8s_openapi::jiff::Timestamp::now()));
        let renewing = holder(&lease) == Some(&self.candidate.identity);
        let spec = lease.spec.get_or_insert_default();
        if !renewing {
            spec.holder_identity = Some(self.candidate.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = plan::DURATION.as_secs().try_into().ok();
        lease.metadata.name = Some(LEASE_NAME.into());
        lease.annotations_mut().remove(ADDRESS_ANNOTATION);
        let address = self.candidate.address.map(|address| (ADDRESS_ANNOTATION.into(), address.to_string()));
        lease.annotations_mut().extend(address);
        lease
    }
}

impl Worker for Election {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        if self.leadership.is_deposed() {
            return Ok(());
        }
        let was_leader = self.leadership.is_leader();
        let outcome =
            tokio::time::timeout(ATTEMPT_LIMIT, self.attempt()).await.unwrap_or(Err(ApiError::TimedOut));
        let state = if self.leadership.is_leader() { "Leading" } else { "StandingBy" };
        if self.leadership.is_leader() && !was_leader {
            tracing::info!("leading as {}", self.candidate.identity);
        }
        let pause = match outcome {
            Ok(()) => {
                cx.report().healthy(state);
                PERIOD
            }
            // Another wrote or deleted it first: see what is there now.
            Err(error) if error.is_conflict() => PERIOD / 10,
            Err(error) => {
                cx.report().troubled(state, format!("cannot reach the Lease {LEASE_NAME}: {error}"));
                PERIOD / 2
            }
        };
        cx.wake_after("renew", pause);
        Ok(())
    }

    /// Lets a successor start at once. It comes last, as the process ends the moment that it is deposed.
    async fn stop(&mut self) {
        if let Some(mut lease) = self.held.take() {
            lease.spec.get_or_insert_default().holder_identity = None;
            let parameters = PostParams::default();
            // If this fails, the Lease expires by itself.
            let _ =
                tokio::time::timeout(ATTEMPT_LIMIT, self.api.replace(LEASE_NAME, &parameters, &lease)).await;
        }
        self.leadership.assume(Role::Unknown);
    }
}
