//! Rows that the user has not written: a package's bundle, and a session's patches. They change what the agent
//! does, and never what it may do.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Entry, Row, Table, file};

/// The built-in implementations whose settings grant nothing and start nothing outside the sandbox.
const HARMLESS: &[&str] = &["default", "prompt", "skills", "shell", "script"];

/// Rows by id, as `parts/change` takes them.
pub type Patch = Map<String, Value>;

#[derive(Clone, Debug, PartialEq)]
pub enum Author {
    Bundle { package: String, is_installed: bool },
    Patch,
}

impl Author {
    /// Whether `implementation` is a part of this package.
    pub(super) fn owns(&self, implementation: &str) -> bool {
        matches!(self, Self::Bundle { package, .. } if implementation.split_once('/').is_some_and(|(own, _)| own == package))
    }
}

impl Table {
    /// Reads a manifest: its own keys, and its rows.
    pub fn manifest<T: DeserializeOwned>(path: &Path, shown: &Path) -> Result<(T, Self), String> {
        let mut table = Self::default();
        file::parse(shown, &file::read(path)?, &mut table)?;
        if let Some(entry) =
            table.1.first().map(|(_, entry)| entry).or(table.2.first().map(|(_, entry, _)| entry))
        {
            return Err(format!(
                "{}: a package cannot set permissions, and its hooks belong in hooks/hooks.json",
                entry.origin
            ));
        }
        let rows = table.take_rows();
        Ok((table.parse("")?, rows))
    }

    pub fn patch(patch: &Patch, number: usize) -> Self {
        let mut table = Self::default();
        table.set("parts", patch.clone().into(), &format!("patch {number}"));
        table.take_rows().by(&Author::Patch)
    }

    pub fn by(mut self, author: &Author) -> Self {
        self.0.values_mut().for_each(|entry| entry.by = Some(author.clone()));
        self
    }
}

fn refusal(Entry { origin, by, .. }: &Entry, what: &str) -> String {
    let author = if *by == Some(Author::Patch) { "a patch" } else { "a package" };
    format!("{origin}: {author} cannot {what}; only your own configuration or a managed policy can")
}

pub(super) fn refuse_wildcard(key: &str, entry: &Entry) -> Result<(), String> {
    entry
        .by
        .as_ref()
        .map_or(Ok(()), |_| Err(refusal(entry, &format!("set `parts.{key}`, which stands for several rows"))))
}

impl Row {
    /// Keeps bundles and patches from the rows that the guarantees rest on. Its `use` must still be among its settings.
    pub(super) fn restrict(&mut self, is_built_in: bool) -> Result<(), String> {
        let (id, kind) = (self.id.clone(), self.kind().to_owned());
        let uses =
            self.settings.0.get("use").map(|top| Vec::from_iter(top.history().cloned())).unwrap_or_default();
        let is_guard = matches!(&*kind, "policy" | "observer");
        let mut packages = uses.iter().filter(|entry| entry.by.is_some());
        if let (true, Some(later), Some(earlier)) = (is_guard, packages.next(), packages.next()) {
            return Err(refusal(later, &format!("take `parts.{id}` from {}", earlier.origin)));
        }
        for (key, entry) in
            self.settings.0.iter().flat_map(|(key, top)| top.history().map(move |entry| (key, entry)))
        {
            let Some(author) = &entry.by else { continue };
            let brings_its_own = uses
                .iter()
                .any(|used| used.by == entry.by && author.owns(used.value.as_str().unwrap_or_default()));
            let is_allowed = match &*kind {
                "store" | "env" | "checkpoints" => false,
                "policy" | "observer" => brings_its_own && !is_built_in,
                "model" => brings_its_own,
                _ => true,
            };
            if !is_allowed {
                return Err(refusal(entry, &format!("set `parts.{id}.{key}`")));
            }
        }
        // Else a package could switch off the policy that the user has put in its row.
        let used = uses.first().and_then(|top| top.value.as_str()).unwrap_or_default();
        self.settings.0.retain(|key, entry| {
            !is_guard || key != "enabled" || entry.by.as_ref().is_none_or(|author| author.owns(used))
        });
        Ok(())
    }

    /// For the innermost implementation: without what bundles have set for parts of theirs that are not in use.
    pub(crate) fn innermost(&self) -> Result<Self, String> {
        let mut row = self.clone();
        let is_replaced =
            |author: &Author| self.beneath.iter().any(|(implementation, _)| author.owns(implementation));
        row.settings.0.retain(|_, entry| !entry.by.as_ref().is_some_and(is_replaced));
        let is_open = HARMLESS.contains(&&*self.implementation) || self.implementation.contains('/');
        match row.settings.0.iter().find(|(_, entry)| entry.by.is_some() && !is_open) {
            Some((key, entry)) => Err(refusal(entry, &format!("set `parts.{}.{key}`", self.id))),
            None => Ok(row),
        }
    }
}
