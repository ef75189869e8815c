//! What several commands use.

pub mod aside;
pub mod browser;
pub mod far;
pub mod files;
pub mod host;
pub mod logs;
pub mod output;
pub mod piped;
pub mod signals;
pub mod transcript;
