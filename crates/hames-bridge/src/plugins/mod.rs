//! Parts that another process supplies. docs/plugin-protocol.md has the messages.
//!
//! A plugin acts only by answering a request, and by the callbacks of one that is open. Those go
//! through the kernel's own handles, so it can do nothing that a part written in Rust cannot.

mod callbacks;
mod description;
mod kinds;
mod link;
mod plugin;
mod remote;

pub use description::{Described, Description, Kind};
pub use kinds::*;
pub use plugin::{Faults, Launchers, Plugin};
pub use remote::Remote;

/// The version of the plugin protocol.
pub const VERSION: u32 = 1;

/// The error codes that only this protocol has.
mod code {
    pub const HALTED: i32 = -32010;
    pub const OVERFLOW: i32 = -32011;
    pub const MODEL_FAILED: i32 = -32012;
    pub const RETRY: i32 = -32013;
    pub const EXISTS: i32 = -32020;
    pub const STALE: i32 = -32021;
    pub const CHANGED: i32 = -32030;
}
