//! hames is an agent runtime: a coding agent, an execution layer for other products, and a set of
//! parts that its user can replace.
//!
//! [`Agent`] is the short way to an agent with tools of your own.
//!
//! This crate is the only place where parts are wired together. A [`Runtime`] holds the
//! implementations that configuration rows can name, and hands out a [`Client`](protocol::Client)
//! of the method table. It reads neither `$HOME` nor the environment: a [`Host`] and each
//! session's [`Setup`](protocol::methods::Setup) say all that it knows.
//!
//! # What keeps working
//!
//! All that is documented here does, in every later release. Hidden items and the `hames-*` crates are not API.
//! A struct that derives `Default` may gain fields, so make it with `..Default::default()` and match it with `..`.
//! Any other type that may grow is `#[non_exhaustive]`.

mod agent;
mod assembly;
mod audit;
mod builtins;
mod cell;
mod compose;
mod config;
mod credentials;
mod delegating;
mod environment;
mod factories;
mod handover;
mod inspect;
mod kept;
mod listing;
mod notes;
#[doc(hidden)]
pub mod packages;
pub mod parts;
mod plugged;
pub mod protocol;
mod record;
mod routing;
mod runtime;
mod schema;
mod service;
mod telemetry;
mod trust;
mod wiring;

pub use agent::{Agent, Session};
pub use compose::Part;
pub use config::Row;
pub use hames_kernel::{CallContext, Halt, Turn, conformance};
#[doc(hidden)]
pub use inspect::Sandbox;
pub use runtime::{Host, Runtime};
pub use wiring::Wiring;
