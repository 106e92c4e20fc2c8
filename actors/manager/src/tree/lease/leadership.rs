//! Whether this process may act, as the election has left it.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use hsm_supervisor::{Published, Subscription, Waker};

/// Between two looks at the Lease.
pub(super) const PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Unknown,
    /// No election is held.
    Alone,
    Leader {
        until: Instant,
        /// Past `until` it holds its writes back and tries on, where another would end.
        outlasts: bool,
    },
    Standby {
        leader: Option<IpAddr>,
    },
    /// It led, and never will again: what it knows may be out of date.
    Deposed,
}

impl Role {
    fn is_over(&self) -> bool {
        matches!(self, Self::Deposed)
            || matches!(self, Self::Leader { until, outlasts: false } if Instant::now() >= *until)
    }

    fn has_lapsed(&self) -> bool {
        matches!(self, Self::Leader { until, outlasts: true } if Instant::now() >= *until)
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
            Role::Leader { .. } => !role.is_over(),
            Role::Unknown | Role::Standby { .. } | Role::Deposed => false,
        })
    }

    /// Whether it has seen that another leads.
    pub fn is_standby(&self) -> bool {
        self.0.read(|role| matches!(role, Role::Standby { .. }))
    }

    /// Whether it outlasts outages, and cannot tell just now if it still leads.
    pub(super) fn has_lapsed(&self) -> bool {
        self.0.read(Role::has_lapsed)
    }

    /// Waits out a lapse, which ends in a renewal or with being deposed.
    pub async fn settled(&self) {
        while self.has_lapsed() {
            self.0.wait_for(PERIOD, |role| (!role.has_lapsed()).then_some(())).await;
        }
    }

    /// Whether it led and may no longer act. The process must then end.
    pub fn is_deposed(&self) -> bool {
        self.0.read(Role::is_over)
    }

    pub async fn deposed(&self) {
        while !self.is_deposed() {
            let left = self.deadline().map_or(PERIOD, |end| end.saturating_duration_since(Instant::now()));
            self.0.wait_for(left, |role| role.is_over().then_some(())).await;
        }
    }

    /// The address of the manager that leads, while this one stands by.
    pub fn leader_address(&self) -> Option<IpAddr> {
        self.0.read(|role| if let Role::Standby { leader } = role { *leader } else { None })
    }

    pub fn subscribe(&self, waker: Waker) -> Subscription {
        self.0.subscribe(waker)
    }

    pub(super) fn assume(&self, next: Role) {
        self.0.update(|role| {
            let (led, leads) = (matches!(role, Role::Leader { .. }), matches!(next, Role::Leader { .. }));
            let next = if role.is_over() || (led && !leads) { Role::Deposed } else { next };
            // A timely renewal wakes nobody.
            let before = std::mem::replace(role, next);
            before.has_lapsed() || (before != *role && !(led && matches!(role, Role::Leader { .. })))
        });
    }

    fn deadline(&self) -> Option<Instant> {
        self.0
            .read(|role| if let Role::Leader { until, outlasts: false } = role { Some(*until) } else { None })
    }
}
