//! The notes that outlast sessions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Setup;

/// Lists the notes that a session would get, and their history.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryParams {
    /// Names the project.
    pub setup: Setup,
}

/// The notes of the user and of one project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemoryListing {
    /// By level and name.
    pub notes: Vec<MemoryNote>,
    /// The changes to them, the latest first.
    pub history: Vec<MemoryCommit>,
    /// What could not be read, and why.
    pub problems: Vec<String>,
}

/// One note.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemoryNote {
    /// Its level and name, such as `user/indentation`.
    pub name: String,
    /// One line about it.
    pub description: String,
    /// All of its file, with any front matter.
    pub text: String,
}

/// One entry of the notes' history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemoryCommit {
    /// Its short hash.
    pub commit: String,
    /// When it was made, in milliseconds since the Unix epoch.
    pub time: u64,
    /// What it did.
    pub subject: String,
    /// The session or the command that it came from.
    pub source: String,
}

/// Changes the notes, as one commit.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeMemoryParams {
    /// The change.
    pub change: MemoryChange,
    /// Names the project.
    #[serde(default)]
    pub setup: Setup,
}

/// A change to the notes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum MemoryChange {
    /// Adds or replaces a note.
    Write {
        /// `user/NAME`, `project/NAME` or `agent/NAME`.
        name: String,
        /// All of its file.
        text: String,
    },
    /// Removes a note. The history keeps it.
    Forget {
        /// The note.
        name: String,
    },
    /// Takes an earlier change back.
    Revert {
        /// Its hash.
        commit: String,
    },
}
