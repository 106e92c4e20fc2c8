//! Secrets from the token, to the token, and on to their consumers.
//!
//! One operator serves several cases, each an `async fn` with names of its own, since starting one costs more
//! than most cases do.

mod adoption;
mod driver;
mod fan_out;
mod folders;
mod following;
mod generators;
mod hub_proxy;
mod immutables;
mod ip_families;
mod long_names;
mod orphans;
mod outages;
mod pushes;
mod reloads;
mod replica_probing;
mod replicas;
mod services;
mod shaping;
mod switches;
mod targets;
