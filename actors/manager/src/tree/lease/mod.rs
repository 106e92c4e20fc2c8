//! Leader election on a Lease, by compare-and-swap.
//!
//! A leader may act for [`TERM`] from the moment it *began* its last successful renewal. The others wait
//! [`plan::DURATION`] from the moment they *saw* it, so the two never overlap.

mod plan;

use std::{
    convert::Infallible,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use hsm_proto::{RandomError, random_bytes};
use hsm_supervisor::{Child, Context, Outcome, Waker, Worker};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, ResourceExt, api::PostParams};

use self::plan::{Observer, holder};
use crate::kube::{ApiError, request};
use hsm_supervisor::{Published, Subscription};

/// The Go operator's, so that an upgrade never has both acting.
pub const LEASE_NAME: &str = "64b68d60.j5t.io";
/// On the Lease: where a standby can reach the leader.
const ADDRESS_ANNOTATION: &str = "hsm.j5t.io/leader-address";

/// The five seconds short of the Lease's duration are for requests already on their way.
const TERM: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(2);
/// Lets a term hold a second try.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(4);

/// This process, as a candidate.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// No two running processes may share it.
    identity: String,
    address: Option<IpAddr>,
}

impl Candidate {
    /// Under its pod's name, a restarted container takes its own Lease back at once.
    pub fn new(pod_name: Option<String>, address: Option<IpAddr>) -> Result<Self, RandomError> {
        let identity = match pod_name.filter(|name| !name.is_empty()) {
            Some(name) => name,
            None => format!("manager-{}", hex::encode(random_bytes::<8>()?)),
        };
        Ok(Self { identity, address })
    }
}

#[derive(Clone, Default, PartialEq)]
enum Role {
    #[default]
    Unknown,
    /// No election is held.
    Alone,
    Leader {
        until: Instant,
    },
    Standby {
        leader: Option<IpAddr>,
    },
    /// It led, and never will again: what it had in hand may be out of date.
    Deposed,
}

impl Role {
    fn is_over(&self) -> bool {
        matches!(self, Self::Deposed) || matches!(self, Self::Leader { until } if Instant::now() >= *until)
    }
}

/// Whether this process may act.
#[derive(Clone, Default)]
pub struct Leadership(Arc<Published<Role>>);

impl Leadership {
    /// For a process that has no rivals.
    pub fn alone() -> Self {
        let leadership = Self::default();
        leadership.0.set(Role::Alone);
        leadership
    }

    /// Reads the clock, so it is right even in the first instant after this process was frozen.
    pub fn is_leader(&self) -> bool {
        self.0.read(|role| match role {
            Role::Alone => true,
            Role::Leader { until } => Instant::now() < *until,
            Role::Unknown | Role::Standby { .. } | Role::Deposed => false,
        })
    }

    /// Whether it led and may no longer act. The process must then end.
    pub fn is_deposed(&self) -> bool {
        self.0.read(Role::is_over)
    }

    pub async fn deposed(&self) {
        while !self.is_deposed() {
            let left = self.term_end().map_or(PERIOD, |end| end.saturating_duration_since(Instant::now()));
            self.0.wait_for(left, |role| role.is_over().then_some(())).await;
        }
    }

    /// The address of the replica that leads, while this one stands by.
    pub fn leader_address(&self) -> Option<IpAddr> {
        self.0.read(|role| if let Role::Standby { leader } = role { *leader } else { None })
    }

    pub fn subscribe(&self, waker: Waker) -> Subscription {
        self.0.subscribe(waker)
    }

    fn assume(&self, next: Role) {
        self.0.update(|role| {
            let (led, leads) = (matches!(role, Role::Leader { .. }), matches!(next, Role::Leader { .. }));
            let next = if role.is_over() || (led && !leads) { Role::Deposed } else { next };
            // A renewal is no news.
            let before = std::mem::replace(role, next);
            before != *role && !(led && matches!(role, Role::Leader { .. }))
        });
    }

    fn term_end(&self) -> Option<Instant> {
        self.0.read(|role| if let Role::Leader { until } = role { Some(*until) } else { None })
    }
}

/// The child `lease`. Start it before all that acts, so that it lets go only after they have stopped.
pub fn lease(api: Api<Lease>, candidate: Candidate, leadership: Leadership) -> Child<Infallible> {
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
        if !self.observer.may_claim(current.as_ref(), &self.candidate.identity, Instant::now()) {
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
        self.leadership.assume(Role::Leader { until: began + TERM });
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
            // Failing that, it runs out.
            let _ =
                tokio::time::timeout(ATTEMPT_LIMIT, self.api.replace(LEASE_NAME, &parameters, &lease)).await;
        }
        self.leadership.assume(Role::Unknown);
    }
}
