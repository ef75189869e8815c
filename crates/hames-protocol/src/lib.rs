//! What hames writes down and what it answers to: the log's events and the method table.
//!
//! Interfaces depend on this crate alone. It holds data and pure functions, and does no I/O.
//! Only what `hames::protocol` re-exports is API.

mod agents;
mod builder;
#[doc(hidden)]
pub mod claude;
mod client;
mod cost;
mod event;
#[doc(hidden)]
pub mod foreign;
mod hash;
mod item;
pub mod ledger;
pub mod methods;
mod payload;
mod rule;
pub mod schema;
pub mod wire;

pub use agents::*;
pub use client::{Client, Delta, ErrorCode, Method, Notification, RpcError};
pub use cost::{Budget, Nanos, Spend, dollars, nanos};
pub use event::{Actor, Event, EventError, FORMAT, Head};
pub use hash::Hash;
pub use item::*;
pub use payload::*;
pub use rule::{Rule, RuleKind};

/// For `skip_serializing_if`: a field at its default is left out of the log.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
