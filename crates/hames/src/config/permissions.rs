//! The `[permissions]` lists, with their paths made real.

use std::fs;
use std::path::{Component, Path, PathBuf};

use hames_protocol::{Rule, RuleKind};
use serde::Deserialize;
use serde_json::Value;

use super::Table;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

impl Effect {
    pub(super) fn of_key(key: &str) -> Option<Self> {
        [Self::Allow, Self::Ask, Self::Deny]
            .into_iter()
            .find(|effect| key.strip_prefix("permissions.") == Some(effect.name()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

/// A rule, and where it was written.
#[derive(Clone, Debug)]
pub struct Written {
    pub effect: Effect,
    pub rule: Rule,
    pub origin: String,
    /// It is translated from another agent's file.
    pub is_foreign: bool,
}

/// The rule with a real path: `~` is the home folder, and a relative path begins in the project.
pub fn absolute(rule: &Rule, project: &Path, home: Option<&Path>) -> Result<Rule, String> {
    if matches!(rule.kind, RuleKind::Command | RuleKind::Unsandboxed) {
        hames_policy::check_pattern(&rule.pattern)?;
    }
    let Some(written) = rule.path() else { return Ok(rule.clone()) };
    if rule.pattern.starts_with('$') {
        return Err(format!("{rule}: variables are not expanded; write ~ or the whole path"));
    }
    let whole = match written.strip_prefix("~") {
        Ok(rest) => home.ok_or_else(|| format!("{rule} needs HOME to be set"))?.join(rest),
        Err(_) if rule.pattern == "*" => "/".into(),
        Err(_) => project.join(written),
    };
    let mut real = PathBuf::new();
    for part in whole.components() {
        match part {
            Component::ParentDir => drop(real.pop()),
            part => real.push(part),
        }
        real = fs::canonicalize(&real).unwrap_or(real);
    }
    Ok(Rule::new(
        rule.kind,
        format!("{}{}", real.display(), if rule.pattern.ends_with('/') { "/" } else { "" }),
    ))
}

impl Table {
    pub fn rules(&self, project: &Path, home: Option<&Path>) -> Result<Vec<Written>, String> {
        let mut all = Vec::new();
        for (effect, entry) in &self.1 {
            for text in
                entry.value.as_array().map_or(std::slice::from_ref(&entry.value), Vec::<Value>::as_slice)
            {
                let rule = Rule::deserialize(text)
                    .map_err(|error| error.to_string())
                    .and_then(|rule| absolute(&rule, project, home));
                let rule =
                    rule.map_err(|why| format!("{}: `permissions.{}`: {why}", entry.origin, effect.name()))?;
                all.push(Written { effect: *effect, rule, origin: entry.origin.clone(), is_foreign: false });
            }
        }
        Ok(all)
    }
}
