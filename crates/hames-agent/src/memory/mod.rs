//! Memory: Markdown notes in a git repository, which outlast sessions.
//!
//! A note comes from the person's own words or from their hand. The working model only reads notes, and
//! the model that writes them sees nothing that a tool or a page said. So neither can plant an instruction.

mod history;
mod learner;
mod library;
mod pending;
mod recall;
mod secrets;
mod words;

pub use history::Change;
pub use learner::Learner;
pub use library::{Level, Library, Note, decode, slug};
pub use pending::{Marker, Pending};
pub use recall::Recall;
pub use secrets::holds_secret;
pub use words::{Said, Trigger, Words};

/// The role of memory's requests.
pub const ROLE: &str = "memory";
