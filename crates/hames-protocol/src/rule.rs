//! Rules and grants, which are written alike: `kind(pattern)`.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a [`Rule`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RuleKind {
    /// Calls of a tool, by its name.
    Tool,
    /// Commands that start with these words.
    Command,
    /// Such commands, run outside the sandbox.
    Unsandboxed,
    /// Reading a file, or anything in a folder.
    Read,
    /// Changing it.
    Write,
    /// Connecting to a host.
    Host,
    /// Connecting to a port of this machine.
    Port,
    /// Connecting to a Unix socket.
    Socket,
}

const KINDS: [(&str, RuleKind); 8] = [
    ("tool", RuleKind::Tool),
    ("command", RuleKind::Command),
    ("unsandboxed", RuleKind::Unsandboxed),
    ("read", RuleKind::Read),
    ("write", RuleKind::Write),
    ("host", RuleKind::Host),
    ("port", RuleKind::Port),
    ("socket", RuleKind::Socket),
];

/// Something that may be allowed, asked about or denied, such as `host(example.com)`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    /// What it is about.
    pub kind: RuleKind,
    /// Which of those. A bare `unsandboxed` has none.
    pub pattern: String,
}

impl Rule {
    /// A rule.
    pub fn new(kind: RuleKind, pattern: impl ToString) -> Self {
        Self { kind, pattern: pattern.to_string() }
    }

    /// The path that it names, if it is about one.
    pub fn path(&self) -> Option<&Path> {
        matches!(self.kind, RuleKind::Read | RuleKind::Write | RuleKind::Socket)
            .then(|| Path::new(&self.pattern))
    }

    /// Several rules, as they are shown.
    pub fn list(rules: &[Self]) -> String {
        rules.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.trim().strip_suffix(')').and_then(|text| text.split_once('('));
        let (name, pattern) =
            parts.map_or((text.trim(), ""), |(name, pattern)| (name.trim(), pattern.trim()));
        let Some((_, kind)) = KINDS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
            let kinds = KINDS.map(|(name, _)| name).join(", ");
            return Err(format!(
                "{text:?} is not a rule such as command(git push) or host(example.com); the kinds are {kinds}"
            ));
        };
        let fault = match kind {
            RuleKind::Unsandboxed => None,
            _ if pattern.is_empty() => Some("needs a pattern in brackets; * stands for anything"),
            RuleKind::Port if pattern != "*" && !pattern.parse::<u16>().is_ok_and(|port| port > 0) => {
                Some("needs a port's number")
            }
            RuleKind::Host
                if pattern.contains("://")
                    || !pattern
                        .bytes()
                        .all(|byte| byte.is_ascii_alphanumeric() || b".-_*:[]/".contains(&byte)) =>
            {
                Some("needs a host such as example.com, *.example.com, example.com:8443 or 10.0.0.0/8")
            }
            _ => None,
        };
        match fault {
            Some(fault) => Err(format!("{text:?} {fault}")),
            None if kind == RuleKind::Host => Ok(Self::new(kind, pattern.to_lowercase())),
            None => Ok(Self::new(kind, pattern)),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KINDS.iter().find(|(_, kind)| *kind == self.kind).map_or("", |(name, _)| name))?;
        if self.pattern.is_empty() { Ok(()) } else { write!(f, "({})", self.pattern) }
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}
