//! What makes the kernel a coding agent: the default loop, compaction, the prompt and the project's instructions.

mod answer;
mod commands;
mod compaction;
mod driver;
mod instructions;
mod loop_guard;
mod prompt;
mod review;

pub use answer::AnswerSchema;
pub use commands::Commands;
pub use compaction::{HandOff, ProviderSide, SUMMARY};
pub use driver::DefaultDriver;
pub use instructions::Instructions;
pub use prompt::{Environment, SystemPrompt};
