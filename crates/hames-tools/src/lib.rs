//! The built-in tools. They reach files and processes only through the session's `Env`.
//!
//! Their errors are written for a weak model: each says what a second try needs.

mod apply_patch;
mod ask_user;
mod code;
mod discovery;
mod edit;
mod history;
mod job;
mod lsp;
mod parts;
mod paths;
mod read;
mod saving;
mod script;
mod search;
mod seen;
mod shell;
mod text;
mod todo;
pub mod web;
mod write;

pub use apply_patch::ApplyPatch;
pub use ask_user::AskUser;
pub use code::Code;
pub use discovery::{ToolCall, ToolSearch};
pub use edit::Edit;
use hames_kernel::parts::ToolError;
use hames_protocol::Content;
pub use history::History;
pub use job::JobControl;
pub use lsp::{LanguageServers, Launch};
pub use parts::OwnParts;
pub use read::Read;
pub use script::{Script, ScriptSettings};
pub use search::{Glob, Grep};
pub use shell::Shell;
pub use todo::Todo;
pub use write::Write;

type Output = Result<Vec<Content>, ToolError>;

fn said(text: impl Into<String>) -> Output {
    Ok(vec![Content::text(text)])
}
