//! The things that a transcript is made of.

use hames_protocol::methods::{Approval, Loaded, Status, Untrusted};
use serde::Deserialize;

use super::call::ShownCall;

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Deserialize)]
pub struct Todo {
    pub text: String,
    /// `pending`, `in_progress` or `done`.
    pub status: String,
}

#[derive(Clone)]
pub enum Entry {
    /// With the folder.
    Welcome(String),
    /// With the turn that it began, if it did.
    Said {
        text: String,
        turn: Option<u64>,
    },
    Thought {
        text: String,
        seconds: u64,
    },
    /// More of the reply that is arriving.
    Piece(String),
    /// All of it.
    Reply(String),
    /// No more of it will come.
    BrokenOff,
    Call(Box<ShownCall>),
    /// With the change that it would make.
    Asked(Box<Approval>, String),
    Todos(Vec<Todo>),
    Note(Level, String),
    /// A line, and the text that it stands for.
    Folded(String, String),
    Worked {
        seconds: u64,
        files: usize,
        lines: (u64, u64),
    },
    Diff(String),
    /// A title, and rows of a name and a text.
    Report(String, Vec<(String, String)>),
    Context(Box<Status>),
    Loaded(Vec<Loaded>),
    Untrusted(Box<Untrusted>),
}

/// The conversation as a Markdown file.
pub fn export(entries: &[Entry]) -> String {
    let fenced = |language: &str, text: &str| {
        let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(2) + 1);
        if text.is_empty() {
            String::new()
        } else {
            format!("\n\n{fence}{language}\n{}\n{fence}", text.trim_end())
        }
    };
    let part = |entry: &Entry| {
        Some(match entry {
            Entry::Said { text, .. } => format!("## You\n\n{}\n\n## hames", text.trim()),
            Entry::Reply(text) => text.trim().into(),
            Entry::Call(call) => {
                let (verb, subject) = call.title();
                format!(
                    "**{verb}**{}{}{}",
                    fenced("", &subject),
                    fenced("diff", &call.diff),
                    fenced("", &call.output)
                )
            }
            Entry::Todos(todos) => {
                let line = |todo: &Todo| {
                    format!("- [{}] {}", if todo.status == "done" { 'x' } else { ' ' }, todo.text)
                };
                todos.iter().map(line).collect::<Vec<_>>().join("\n")
            }
            Entry::Note(_, text) | Entry::Folded(text, _) => format!("> {}", text.replace('\n', "\n> ")),
            _ => return None,
        })
    };
    entries.iter().filter_map(part).collect::<Vec<_>>().join("\n\n") + "\n"
}
