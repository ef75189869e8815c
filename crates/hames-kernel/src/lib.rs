//! The kernel owns the guarantees; every behaviour is a replaceable part.
//!
//! - The log is the truth: [`State`] is a fold over its events, and requests are built from that.
//! - Intent before effect: a call runs only after `tool.started` is durable, and [`repair`] closes
//!   what a crash left open.
//! - One gate: every call passes the same pipeline, whoever makes it.
//! - One budget: every attempt first reserves its worst case through the store.
//! - Prompts only grow: an item that a request has carried changes only by a logged compaction or repair.
//!
//! There is no HTTP, file or process code here. Those arrive through the traits in [`parts`].
//! Only what the crate `hames` re-exports is API.

mod approval;
pub mod arguments;
mod budget;
mod call;
mod clip;
mod compaction;
pub mod conformance;
mod context;
mod declared;
mod delegation;
mod drive;
mod editor;
mod fork;
mod gate;
mod inbox;
mod journal;
mod lineup;
pub mod nested;
mod opening;
pub mod parts;
mod picture;
mod relay;
mod repair;
mod replay;
mod request;
mod restore;
pub mod rules;
mod sample;
mod secrets;
mod session;
mod state;
mod status;
mod toolbox;
mod tree;
mod turn;
mod wake;
mod window;

pub use approval::NOBODY_THERE;
pub use budget::DAILY_BUDGET;
pub use call::CallContext;
pub use clip::{Clip, shorten};
pub use declared::{Declared, describe_call, read_result};
pub use delegation::{Delegation, Role, TreeLimits};
pub use fork::fork;
pub use inbox::Submission;
pub use journal::Subscription;
pub use lineup::{Assembler, Lineup, change_parts, next_rows, preview_parts};
pub use opening::Opening;
pub use repair::{Cause, repair};
pub use replay::replay;
#[doc(hidden)]
pub use replay::{end_of, glance};
pub use request::transcribe;
pub use secrets::Secrets;
pub use session::{Session, SessionError, new_session_id};
pub use state::{State, TurnState};
pub use toolbox::{Exposure, Toolbox, nearest};
pub use turn::{Halt, Turn};
pub use window::{Fill, item_tokens, tokens};
