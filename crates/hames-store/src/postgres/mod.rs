//! The store on PostgreSQL, which any number of processes on any number of machines can share.

mod bus;
mod database;
mod follow;
mod keeper;
mod rows;
mod store;

#[doc(hidden)]
pub use bus::{Heard, Listener};
pub use database::{Database, Options};
pub use store::PostgresStore;
