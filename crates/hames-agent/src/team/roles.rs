//! Roles: Markdown files that say what an agent is for. They can only take rights away.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use hames_kernel::parts::{Context, ContextRequest, Decision, Policy, PolicyRequest};
use hames_kernel::rules::wildcard;
use hames_kernel::{Role, nearest};
use hames_protocol::methods::{Loaded, Mode};
use hames_protocol::{Actor, Fragment, claude};

use crate::skills::template;
use crate::sources::front_matter::{self, FrontMatter};
use crate::sources::{Owner, Places, files};

pub const GENERAL: &str = "general";
const BUILT_IN: [(&str, &str); 4] = [
    (GENERAL, include_str!("roles/general.md")),
    ("explore", include_str!("roles/explore.md")),
    ("plan", include_str!("roles/plan.md")),
    ("review", include_str!("roles/review.md")),
];
const MAX_BYTES: usize = 64 << 10;
const MAX_DESCRIPTION: usize = 240;
/// Beyond these, only the names are listed.
const MAX_DESCRIBED: usize = 16;

/// The roles that a session can give.
pub struct Roles {
    all: Vec<Role>,
    pub(super) listed: Vec<Loaded>,
}

/// Our names for the tools in a list, which may have Claude Code's. `Bash(git *)` names a part of a tool, which a role cannot.
fn tools(head: &FrontMatter, key: &str, takes_parts: bool) -> Vec<String> {
    let named = head.list(key).into_iter().flat_map(|item| match item.split_once('(') {
        Some((tool, _)) => Vec::from_iter(takes_parts.then(|| tool.trim().to_owned())),
        None => item.split_whitespace().filter(|name| !name.ends_with(')')).map(String::from).collect(),
    });
    let ours = |name: String| {
        let server = name.starts_with("mcp__").then(|| format!("{name}__*"));
        Vec::from_iter(claude::our_tools(&name).map(String::from).chain(server).chain([name.clone()]))
    };
    named.flat_map(ours).collect()
}

fn parse(name: &str, text: &str) -> Result<Role, String> {
    let (head, body) = front_matter::split(text).ok_or(crate::skills::UNCLOSED)?;
    let said = |key: &str| Some(head.text(key)).filter(|text| !text.is_empty());
    let mode =
        match head.word("mode").or(head.word("permissionMode")).map(|mode| mode.to_lowercase()).as_deref() {
            Some("plan") => Some(Mode::Plan),
            Some("ask") => Some(Mode::Ask),
            // Claude Code's and OpenCode's other words would only widen, or say something else.
            None
            | Some(
                "auto" | "full" | "default" | "acceptedits" | "dontask" | "bypasspermissions" | "subagent"
                | "all" | "primary",
            ) => None,
            Some(other) => return Err(format!("its mode is {other:?}; use plan or ask, or leave it out")),
        };
    let description = said("description")
        .ok_or("it needs a `description` in its front matter, which says when to use it")?;
    Ok(Role {
        name: head.word("name").unwrap_or(name.into()).to_lowercase(),
        description: description[..description.floor_char_boundary(MAX_DESCRIPTION)].replace('\n', " "),
        prompt: format!("{body}{}", template::tool_names(body)),
        model: head.word("model").filter(|model| !model.eq_ignore_ascii_case("inherit")),
        tools: said("tools").map(|_| tools(&head, "tools", false)),
        without: tools(&head, "disallowedTools", true),
        worktree: head.word("isolation").is_some_and(|word| word.eq_ignore_ascii_case("worktree")),
        is_projects: false,
        mode,
    })
}

impl Roles {
    /// The workers, then the user's and the plugins' files, the project's, and the built-in roles. The first of a name counts.
    pub fn find(places: &Places, workers: &[(String, String)]) -> Self {
        let worker = |(name, description): &(String, String)| Role {
            name: name.clone(),
            description: description.clone(),
            ..Role::default()
        };
        let mut roles = Self { all: workers.iter().map(worker).collect(), listed: Vec::new() };
        let is_read = |agent: &str| matches!(agent, ".hames" | ".claude") && !places.only_packages;
        for (_, folder) in places.user_folders().iter().filter(|(agent, _)| is_read(agent)) {
            roles.read(places, &folder.join("agents"), Owner::User, "");
        }
        for package in &places.packages {
            package
                .agents
                .iter()
                .for_each(|path| roles.read(places, path, Owner::User, &format!("{}:", package.name)));
        }
        for folder in places.standing_folders().iter().rev().filter(|_| !places.only_packages) {
            [".hames/agents", ".claude/agents"]
                .iter()
                .for_each(|inner| roles.read(places, &folder.join(inner), Owner::Project, ""));
        }
        let built_in = BUILT_IN.iter().filter_map(|(name, text)| parse(name, text).ok());
        let built_in =
            Vec::from_iter(built_in.filter(|role| roles.all.iter().all(|other| other.name != role.name)));
        roles.all.extend(built_in);
        roles
    }

    fn read(&mut self, places: &Places, place: &Path, owner: Owner, prefix: &str) {
        for path in if place.is_file() { vec![PathBuf::from(place)] } else { files(place, &["md"]) } {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let role = places
                .read(&path, owner, MAX_BYTES)
                .and_then(|file| parse(&stem, &file.text))
                .and_then(|role| {
                    let role = Role {
                        name: format!("{prefix}{}", role.name),
                        is_projects: owner == Owner::Project,
                        ..role
                    };
                    if self.all.iter().any(|other| other.name == role.name) {
                        Err(format!("there is a role {} already", role.name))
                    } else {
                        Ok(role)
                    }
                });
            let (name, note) = role.as_ref().map_or_else(
                |why| (stem.to_string(), why.clone()),
                |role| (role.name.clone(), String::new()),
            );
            self.listed.push(Loaded {
                kind: "agent".into(),
                name,
                origin: places.shown(&path),
                note,
                skipped: role.is_err(),
            });
            self.all.extend(role);
        }
    }

    /// Whether the user has set up any.
    pub fn has_own(&self) -> bool {
        self.all.len() > BUILT_IN.len() || self.listed.iter().any(|row| !row.skipped)
    }

    pub(super) fn named(&self, name: &str) -> Result<&Role, String> {
        let name = name.to_lowercase().replace("general-purpose", GENERAL);
        let in_a_plugin =
            || self.all.iter().find(|role| role.name.split_once(':').is_some_and(|(_, own)| own == name));
        self.all.iter().find(|role| role.name == name).or_else(in_a_plugin).ok_or_else(|| {
            let names = Vec::from_iter(self.all.iter().map(|role| role.name.as_str()));
            let hint = nearest(&name, names.iter().copied()).map_or_else(
                || format!("there are {}", names.join(", ")),
                |near| format!("did you mean `{near}`?"),
            );
            format!("there is no role `{name}`; {hint}")
        })
    }

    pub(super) fn lines(&self) -> String {
        let line = |(at, role): (usize, &Role)| {
            if at < MAX_DESCRIBED {
                format!("\n- {}: {}", role.name, role.description)
            } else {
                format!("\n- {}", role.name)
            }
        };
        self.all.iter().enumerate().map(line).collect()
    }
}

/// Tells an agent its role, and holds it to that role's tools.
pub struct Narrowing(pub Role);

impl Narrowing {
    /// Whether the role has this tool.
    pub fn admits(&self, tool: &str) -> bool {
        let names = |patterns: &[String]| patterns.iter().any(|pattern| wildcard(pattern, tool));
        // These two only lead to others, which are judged themselves.
        matches!(tool, "tool_search" | "tool_call")
            || (self.0.tools.as_deref().is_none_or(names) && !names(&self.0.without))
    }
}

#[async_trait]
impl Policy for Narrowing {
    async fn check(&self, call: &PolicyRequest<'_>) -> Result<Decision, String> {
        // The set-up and the check are not the agent's own doing.
        Ok(if call.caller == Actor::Driver || self.admits(call.tool) {
            Decision::Allow
        } else {
            Decision::Deny(format!("the role {} does not have the tool {}.", self.0.name, call.tool))
        })
    }
}

#[async_trait]
impl Context for Narrowing {
    async fn fragments(&self, _: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        Ok(vec![Fragment::new(
            "role",
            format!("{}\n{}", include_str!("texts/report.md").trim_end(), self.0.prompt).trim_end(),
        )])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claude_codes_keys_narrow_and_never_widen() {
        let head = "---\nname: Tester\ndescription: Tests\ntools: Read, Edit, Bash(git *), mcp__shop\ndisallowedTools: MultiEdit\nmodel: inherit # or another\npermissionMode: bypassPermissions\n---\nTest.";
        let role = Narrowing(parse("file", head).unwrap());
        assert_eq!((&*role.0.name, role.0.mode, &role.0.model), ("tester", None, &None));
        assert_eq!(
            ["read", "edit", "shell", "write", "mcp__shop__buy"].map(|tool| role.admits(tool)),
            [true, false, false, false, true]
        );
        assert!(BUILT_IN.iter().all(|(name, text)| parse(name, text).is_ok()));
    }
}
