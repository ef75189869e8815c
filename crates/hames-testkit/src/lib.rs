//! A scripted model on loopback, for tests that drive the built binary.

mod chat;
mod script;
mod server;

pub use script::{Answer, Received};
pub use server::ScriptedModel;
