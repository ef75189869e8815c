//! What makes the kernel a coding agent: the default loop, its prompt and the project's instructions.

mod answer;
mod driver;
mod instructions;
mod prompt;

pub use answer::AnswerSchema;
pub use driver::DefaultDriver;
pub use instructions::Instructions;
pub use prompt::{Environment, SystemPrompt};
