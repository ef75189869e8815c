//! The errors that a server has published, and which of them are news.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

const ERROR: u64 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub line: u64,
    pub message: String,
}

#[derive(Default)]
struct File {
    now: Vec<Finding>,
    /// The messages that were there before the agent's edits, or that it has been told. Lines move, so they do not count.
    known: Vec<String>,
    /// How many edits there had been when it was opened, unless it was opened for one.
    opened_after: Option<u64>,
    version: u64,
    is_awaited: bool,
}

impl File {
    fn unknown(&self) -> Vec<Finding> {
        let mut known = tally(self.known.iter());
        self.now.iter().filter(|found| !take(&mut known, &found.message)).cloned().collect()
    }

    /// Forgets the errors that are gone, so that one which comes back is news.
    fn forget_mended(&mut self) {
        let mut left = tally(self.now.iter().map(|found| &found.message));
        self.known.retain(|message| take(&mut left, message));
    }
}

fn tally<'a>(messages: impl Iterator<Item = &'a String>) -> BTreeMap<&'a str, u32> {
    let mut counts = BTreeMap::new();
    messages.for_each(|message| *counts.entry(message.as_str()).or_default() += 1);
    counts
}

fn take(counts: &mut BTreeMap<&str, u32>, message: &str) -> bool {
    counts.get_mut(message).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
}

#[derive(Default)]
pub struct Findings {
    files: BTreeMap<PathBuf, File>,
    edits: u64,
}

impl Findings {
    /// Notes that the server is sent new text of a file, and returns that text's version.
    pub fn sent(&mut self, path: &Path, is_edit: bool) -> u64 {
        self.edits += u64::from(is_edit);
        let file = self.files.entry(path.into()).or_default();
        // Not sooner, as a server may answer in several parts.
        file.forget_mended();
        (file.opened_after, file.is_awaited) = ((!is_edit).then_some(self.edits), true);
        file.version += 1;
        file.version
    }

    /// Takes the parameters of `textDocument/publishDiagnostics`.
    pub fn published(&mut self, path: PathBuf, params: &Value) {
        let file = self.files.entry(path).or_default();
        if params["version"].as_u64().is_some_and(|version| (1..file.version).contains(&version)) {
            return;
        }
        let errors = params["diagnostics"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|found| found["severity"].as_u64().unwrap_or(ERROR) == ERROR);
        file.now = errors
            .map(|found| Finding {
                line: found["range"]["start"]["line"].as_u64().unwrap_or(0).saturating_add(1),
                message: found["message"]
                    .as_str()
                    .unwrap_or_default()
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" "),
            })
            .collect();
        file.is_awaited = false;
        if self.edits == 0 || file.opened_after == Some(self.edits) {
            file.known = file.now.iter().map(|found| found.message.clone()).collect();
        }
    }

    /// Whether the server has yet to speak of some text that it was sent.
    pub fn are_awaited(&self) -> bool {
        self.files.values().any(|file| file.is_awaited)
    }

    /// Some servers say nothing when nothing changed.
    pub fn stop_awaiting(&mut self) {
        self.files.values_mut().for_each(|file| file.is_awaited = false);
    }

    /// The errors that are not known, which they then are.
    pub fn take_news(&mut self) -> Vec<(PathBuf, Finding)> {
        let mut news = Vec::new();
        for (path, file) in self.files.iter_mut().filter(|(_, file)| !file.is_awaited) {
            let fresh = file.unknown();
            file.known.extend(fresh.iter().map(|found| found.message.clone()));
            news.extend(fresh.into_iter().map(|found| (path.clone(), found)));
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn news(findings: &mut Findings, path: &str, version: Option<u64>, messages: &[&str]) -> Vec<String> {
        let all: Vec<_> = messages
            .iter()
            .map(|message| json!({"message": message, "severity": if *message == "hint" { 4 } else { 1 }}))
            .collect();
        findings.published(path.into(), &json!({"version": version, "diagnostics": all}));
        findings.take_news().into_iter().map(|(_, found)| found.message).collect()
    }

    #[test]
    fn an_error_is_news_once_and_only_if_an_edit_came_before_it() {
        let (findings, file, none) = (&mut Findings::default(), Path::new("a"), [""; 0]);
        findings.sent(file, false);
        assert_eq!(news(findings, "a", Some(1), &["old"]), none);
        findings.sent(file, true);
        assert_eq!(news(findings, "a", Some(1), &["stale"]), none);
        assert_eq!(news(findings, "a", Some(2), &[]), none);
        assert_eq!(news(findings, "a", Some(2), &["old", "new", "hint", "old"]), ["new", "old"]);
        assert_eq!(news(findings, "a", None, &["old", "new", "old"]), none);
        assert_eq!(news(findings, "caller", None, &["broken"]), ["broken"]);
        findings.sent(Path::new("b"), false);
        assert_eq!(news(findings, "b", None, &["was there"]), none);
        findings.sent(file, true);
        assert_eq!(news(findings, "a", None, &["old"]), none);
        findings.sent(file, true);
        assert_eq!(news(findings, "a", None, &["old", "new"]), ["new"]);
    }
}
