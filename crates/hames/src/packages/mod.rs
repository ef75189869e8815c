//! Packages of parts, skills, commands, hooks and servers. Each runs from a copy in the cache, which is named by its
//! hash and which the agent cannot reach, so what the user has trusted is what runs.

mod cache;
mod contents;
mod finding;
mod listing;
mod lock;
mod running;
mod sdk;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use cache::Cache;
use contents::Contents;
use hames_bridge::plugins::{Description, Plugin};
use hames_protocol::{Hash, Rule, RuleKind};
pub(crate) use listing::Listing;
pub use lock::{Lock, Pin};
use serde::Deserialize;

use crate::config::{Author, Table};

/// The file that makes a folder a plugin of hames's own kind.
pub const MANIFEST: &str = "hames-plugin.toml";
/// The `entry` of a session of `hames plugin test`.
pub const TEST: &str = "plugin-test";
const TRUSTED: &str = "trusted";
const MAX_NAME_BYTES: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub description: String,
    /// Starts the process that serves its parts.
    pub command: Vec<String>,
    rights: Vec<Rule>,
    /// Credentials that it gets.
    variables: Vec<String>,
}

/// Why a session has a package.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    Installed,
    /// By `--plugin` or the key `plugins`.
    Named,
    /// By the managed policy with this number.
    Managed(usize),
}

pub struct Package {
    pub manifest: Manifest,
    pub hash: Hash,
    /// Its place in the cache, with `files` and the marks about them.
    entry: PathBuf,
    /// Stands for `files` in messages.
    pub(crate) shown: PathBuf,
    /// Its writable folder, which all of its versions share.
    data: PathBuf,
    rows: Table,
    pub(crate) contents: Contents,
    pub(crate) standing: Standing,
    description: OnceLock<Result<Description, String>>,
    plugin: OnceLock<Arc<Plugin>>,
}

pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(format!(
        "{name:?} cannot be a plugin's name; use up to {MAX_NAME_BYTES} letters, digits, dots, - and _, such as \"my-plugin\""
    ))
}

impl Manifest {
    /// A package without any manifest is called `otherwise`.
    fn read(root: &Path, shown: &Path, otherwise: &str) -> Result<(Self, Table), String> {
        let (path, place) = (root.join(MANIFEST), shown.join(MANIFEST));
        let (mut manifest, rows): (Self, _) =
            if path.exists() { Table::manifest(&path, &place)? } else { Default::default() };
        let claudes = contents::claudes_manifest(root, shown)?;
        for (own, key) in [
            (&mut manifest.name, "name"),
            (&mut manifest.version, "version"),
            (&mut manifest.description, "description"),
        ] {
            if own.is_empty() {
                *own = claudes[key].as_str().unwrap_or(if key == "name" { otherwise } else { "" }).into();
            }
        }
        check_name(&manifest.name).map_err(|why| format!("{}: {why}", shown.display()))?;
        match manifest.rights.iter().find(|right| matches!(right.kind, RuleKind::Command | RuleKind::Tool)) {
            Some(right) => Err(format!(
                "{}: {right} is not a right of a plugin; those are read, write, host, port, socket and unsandboxed",
                place.display()
            )),
            None => Ok((manifest, rows)),
        }
    }
}

impl Package {
    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    pub fn root(&self) -> PathBuf {
        self.entry.join("files")
    }

    pub(crate) fn bundle(&self) -> Table {
        self.rows.clone().by(&Author::Bundle {
            package: self.name().into(),
            is_installed: self.standing == Standing::Installed,
        })
    }

    /// The rows that its bundle gives a `use`.
    pub fn own_rows(&self) -> Vec<String> {
        self.rows.whole().filter_map(|(key, _)| key.strip_suffix(".use").map(String::from)).collect()
    }

    /// Where `hames plugin test` has its program's standard error.
    pub fn test_log(&self) -> PathBuf {
        self.data.join("test-stderr.log")
    }

    /// What its hooks, servers and skills may refer to.
    pub(crate) fn variables(&self) -> Vec<(String, String)> {
        contents::variables(&self.root(), &self.data)
    }

    fn mark(&self, name: &str, is_set: bool) -> Result<(), String> {
        let path = self.entry.join(name);
        let done = if is_set {
            fs::write(&path, "")
        } else if path.exists() {
            fs::remove_file(&path)
        } else {
            Ok(())
        };
        done.map_err(|error| format!("cannot write {}: {error}", path.display()))
    }

    pub fn is_trusted(&self) -> bool {
        self.entry.join(TRUSTED).exists()
    }

    pub fn set_trusted(&self, is_trusted: bool) -> Result<(), String> {
        self.mark(TRUSTED, is_trusted)
    }

    pub(crate) fn has_passed(&self, part: &str) -> bool {
        self.entry.join(format!("passed-{}", Hash::of(part))).exists()
    }

    /// Records how a store or an environment did in its conformance suite.
    pub fn set_passed(&self, part: &str, has_passed: bool) -> Result<(), String> {
        self.mark(&format!("passed-{}", Hash::of(part)), has_passed)
    }

    /// All that trust in it allows, for a person to read. Making this runs nothing.
    pub fn summary(&self) -> String {
        let Manifest { name, version, description, command, rights, variables } = &self.manifest;
        let mut lines = vec![
            format!("{name} {version}").trim().into(),
            description.replace('\n', " "),
            format!("files: {}", self.root().display()),
            format!("SHA-256: {}", self.hash),
        ];
        if !command.is_empty() {
            let is_free = rights.iter().any(|right| right.kind == RuleKind::Unsandboxed);
            let how = if is_free {
                "OUTSIDE THE SANDBOX, with all of your rights"
            } else {
                "in a sandbox that can read your files, except credentials"
            };
            lines.push(format!("runs {command:?} {how}"));
        }
        lines.extend(rights.iter().map(|right| format!("right: {right}")));
        lines.extend(variables.iter().map(|name| format!("gets the variable {name:?}")));
        lines.extend(self.rows.whole().map(|(key, value)| format!("sets {key:?} = {value}")));
        lines.extend(self.contents.summary(&self.root()));
        lines.retain(|line| !line.is_empty());
        crate::compose::trust::visible(&lines.join("\n  "))
    }
}
