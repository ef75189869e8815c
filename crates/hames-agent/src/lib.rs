//! What makes the kernel a coding agent: the default loop, compaction, the prompt, instructions, skills, memory and agents.

mod answer;
mod commands;
mod compaction;
mod driver;
mod goal;
mod instructions;
mod loop_guard;
pub mod memory;
mod prompt;
mod review;
mod skills;
mod sources;
pub mod team;

pub use answer::AnswerSchema;
pub use commands::Commands;
pub use compaction::{HandOff, ProviderSide, SUMMARY};
pub use driver::DefaultDriver;
pub use goal::Goal;
pub use instructions::Instructions;
pub use prompt::{Environment, SystemPrompt};
pub use skills::{SkillTool, Skills};
pub use sources::{Packaged, Places};
