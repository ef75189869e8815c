//! Serves the method table. Every interface, `hames exec` included, is a client of it.

mod connection;
mod cost;
mod sessions;

pub use connection::Connection;
pub use sessions::{Composed, Composer, Server};
