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
mod compose;
mod config;
mod factories;
#[doc(hidden)]
pub mod packages;
pub mod parts;
pub mod protocol;
mod runtime;
mod service;

pub use agent::{Agent, Session};
pub use compose::Part;
pub use compose::wiring::Wiring;
pub use config::Row;
pub use hames_kernel::{CallContext, Halt, Turn, conformance};
pub use runtime::{Host, Runtime};
#[doc(hidden)]
pub use service::inspect::Sandbox;
