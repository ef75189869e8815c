//! Tests of the built binary against a scripted model, and of the library through its protocol.
#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

mod crashes;
mod edits;
mod exec;
mod harness;
mod images;
mod kernel;
mod project;
mod retries;
mod secrets;
mod sessions;
mod shell;
mod tools;
