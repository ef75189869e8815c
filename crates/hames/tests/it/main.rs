//! Tests of the built binary against a scripted model, and of the library through its protocol.
#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

mod apis;
mod budget;
mod compaction;
mod cost;
mod crashes;
mod driver;
mod edits;
mod exec;
mod harness;
mod images;
mod kernel;
mod project;
mod providers;
mod retries;
mod routing;
mod secrets;
mod sessions;
mod shell;
mod tools;
