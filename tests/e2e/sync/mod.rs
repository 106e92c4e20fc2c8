//! Secrets from the token, to the token, and on to their consumers.
//!
//! One operator serves several cases, each an `async fn` with names of its own, since starting one costs more
//! than most cases do.

mod following;
mod support;
