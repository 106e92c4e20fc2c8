//! Supervision trees on ractor: restarts, backoff, timers and snapshots.
