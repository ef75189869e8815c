//! Each part trait, carried out by a plugin.

mod context;
mod driver;
mod env;
mod model;
mod observer;
mod policy;
mod store;
mod tool;

use std::sync::Arc;

pub use context::{RemoteCommand, RemoteContext};
pub use env::RemoteEnv;
pub use model::RemoteModel;
pub use observer::RemoteObserver;
pub use policy::RemotePolicy;
pub use store::{RemoteStore, Scans};
pub use tool::RemoteTool;

use super::Remote;

/// A plugin's driver, compactor or worker, and the one that it wraps.
pub struct Wrapping<T: ?Sized>(pub Remote, pub Option<Arc<T>>);
