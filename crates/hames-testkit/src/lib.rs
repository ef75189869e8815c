//! A scripted model on loopback, for tests that drive the built binary.

mod apis;
mod script;
mod server;

pub use apis::{Wire, validate};
pub use script::{Answer, Received};
pub use server::ScriptedModel;
