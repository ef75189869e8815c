//! Finds and reads the sessions of Claude Code and Codex, as each would send them to its model now.

mod claude;
mod codex;
mod log;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::bytes::Regex;
use serde_json::Value;

use super::{files, stem};

const MAX_BYTES: u64 = 1 << 30;

/// Another agent's conversation.
#[derive(Debug, Default)]
pub struct Transcript {
    /// That agent's name.
    pub agent: &'static str,
    /// Its id for the session.
    pub id: String,
    /// Where it worked.
    pub folder: PathBuf,
    /// The numbers of the lines that are not JSON.
    pub broken_lines: Vec<usize>,
    /// Each with its time, in milliseconds since 1970.
    entries: Vec<(u64, Entry)>,
    /// By call, with whether it failed.
    results: HashMap<String, (String, bool)>,
}

#[derive(Debug, PartialEq)]
enum Entry {
    /// The person's own words.
    Said(String),
    /// Anything else that the model was told, with a name for it.
    Note(&'static str, String),
    Reply(String, Vec<ForeignCall>),
}

#[derive(Debug, PartialEq)]
struct ForeignCall {
    id: String,
    tool: String,
    arguments: Value,
}

impl Transcript {
    /// Reads a session of either agent.
    pub fn read(path: &Path) -> Result<Self, String> {
        let (mut broken_lines, mut codex, mut claude) =
            (Vec::new(), codex::Reader::default(), claude::Reader::default());
        for (line, number) in lines(path)?.zip(1..) {
            let line = line.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            match record(&line) {
                Ok(record) if record["payload"].is_object() => codex.take(&record),
                Ok(record) => claude.take(&record),
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(_) => broken_lines.push(number),
            }
        }
        let read = [codex.transcript, claude.finish()].into_iter().find(|read| !read.entries.is_empty());
        let read =
            read.ok_or_else(|| format!("{} holds no conversation of Claude Code or Codex", path.display()))?;
        Ok(Self { broken_lines, ..read })
    }

    /// The first line that the person wrote. A bare command such as `/clear` says least.
    pub fn title(&self) -> &str {
        let said = self
            .entries
            .iter()
            .filter_map(|(_, entry)| if let Entry::Said(text) = entry { Some(text) } else { None })
            .min_by_key(|text| text.starts_with('/') && !text.contains(' '));
        let line = said.and_then(|text| text.trim().lines().next()).unwrap_or_default();
        &line[..line.floor_char_boundary(80)]
    }

    /// Adds a piece of a reply: to the last one, if `continues`.
    fn reply(&mut self, time: u64, continues: bool, text: &str, call: Option<ForeignCall>) {
        match self.entries.last_mut() {
            _ if text.trim().is_empty() && call.is_none() => {}
            Some((_, Entry::Reply(said, calls))) if continues => {
                said.extend([if said.is_empty() || text.is_empty() { "" } else { "\n\n" }, text]);
                calls.extend(call);
            }
            _ => self.entries.push((time, Entry::Reply(text.into(), Vec::from_iter(call)))),
        }
    }
}

fn lines(path: &Path) -> Result<impl Iterator<Item = std::io::Result<Vec<u8>>>, String> {
    if path.metadata().is_ok_and(|file| file.len() > MAX_BYTES || !file.is_file()) {
        return Err(format!("{} is not a file of at most {} GB", path.display(), MAX_BYTES >> 30));
    }
    let file = File::open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file.take(MAX_BYTES)))
        .split(b'\n'))
}

/// JavaScript cuts a long text in the middle of a character, and writes the half that is left as an escape.
fn record(line: &[u8]) -> serde_json::Result<Value> {
    static HALF: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\ud[89a-f][0-9a-f]{2}").expect("the pattern is valid"));
    serde_json::from_slice(line).or_else(|_| serde_json::from_slice(&HALF.replace_all(line, &br"\ufffd"[..])))
}

fn time(record: &Value) -> u64 {
    let time = record["timestamp"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
    time.and_then(|time| time.as_millisecond().try_into().ok()).unwrap_or(0)
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// A text, or a list of blocks.
fn text_of(content: &Value) -> String {
    let text = |block: &Value| match block["type"].as_str() {
        Some(kind @ ("image" | "input_image" | "document")) => Some(format!("[{kind} left out]")),
        _ => block["text"].as_str().map(String::from),
    };
    let blocks = super::items(content).iter().filter_map(text);
    content.as_str().map_or_else(|| blocks.collect::<Vec<_>>().join("\n\n"), String::from)
}

/// The files of the sessions whose id starts with `id`, or without one of those that worked in `project`. The latest first.
pub fn find(project: &Path, user: &[(&'static str, PathBuf)], id: Option<&str>) -> Vec<PathBuf> {
    let folders =
        |parent: PathBuf| fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut all = Vec::new();
    for (agent, own) in user {
        if *agent == ".claude" {
            let ours = super::claude::kept_for(project, own).to_string_lossy().into_owned();
            let near = folders(own.join("projects"))
                .filter(|folder| id.is_some() || folder.to_string_lossy().starts_with(&ours));
            all.extend(
                near.flat_map(|folder| files(&folder, "jsonl"))
                    .filter(|path| !stem(path).starts_with("agent-")),
            );
        } else if *agent == ".codex" {
            let days = folders(own.join("sessions")).flat_map(folders).flat_map(folders);
            all.extend(days.flat_map(|day| files(&day, "jsonl")));
        }
    }
    // Both end a file's name with the session's UUID.
    let has_id = |path: &Path, id: &str| {
        let name = stem(path);
        name.get(name.len().saturating_sub(36)..)
            .is_some_and(|own| own.starts_with(&id.trim().to_lowercase()))
    };
    all.retain(|path| id.map_or_else(|| worked_in(path, project).unwrap_or(false), |id| has_id(path, id)));
    all.sort_by_cached_key(|path| std::cmp::Reverse(changed(path)));
    all
}

/// When a session's file was last written, in milliseconds since 1970.
pub fn changed(path: &Path) -> u64 {
    let since = path
        .metadata()
        .and_then(|file| file.modified())
        .ok()
        .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    since.map_or(0, |since| since.as_millis() as u64)
}

/// Whether a person, and not another agent, began it in `project`.
fn worked_in(path: &Path, project: &Path) -> Option<bool> {
    let mut records =
        lines(path).ok()?.take(50).filter_map(|line| serde_json::from_slice::<Value>(&line.ok()?).ok());
    records.find_map(|record| {
        let folder = Path::new(record["cwd"].as_str().or(record["payload"]["cwd"].as_str())?);
        let is_child = !record["payload"]["source"]["subagent"].is_null();
        Some(!is_child && folder.canonicalize().as_deref().unwrap_or(folder).starts_with(project))
    })
}
