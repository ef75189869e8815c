//! Serves the method table. Every interface, `hames exec` included, is a client of it.
//!
//! A [`Connection`] is one client's view of a [`Server`]. The [`transport`]s only carry its messages.

mod composer;
mod connection;
mod cost;
mod errors;
mod host;
mod peer;
mod record;
mod server;
mod sessions;
mod subscription;
mod tokens;
pub mod transport;
mod turns;
mod work;

pub use composer::{Composed, Composer, Modes, SharedSetup};
pub use connection::Connection;
#[doc(hidden)]
pub use peer::Peer;
pub use server::{Server, ServerOptions};
