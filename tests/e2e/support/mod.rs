//! What the tests share, beyond the harness.

mod caller;
mod lab;
mod leaks;
mod objects;
mod run;

pub use self::{caller::*, lab::*, leaks::*, objects::*, run::*};
