//! Hooks: the user's own commands, addresses and MCP tools, called at points of a session.
//!
//! They speak Claude Code's JSON, or Cursor's if they are listed under an event of Cursor's.

mod answer;
mod calls;
mod definition;
mod dispatch;
mod events;
mod input;
mod part;
mod run;
mod scripts;

pub use definition::{Hook, Source};
pub use dispatch::{Hooks, Session};
pub use events::mentions_guard;
pub use run::{Post, Runner};
pub use scripts::{FOLDERS, Script};
