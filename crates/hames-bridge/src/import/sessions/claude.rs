//! A tree of records, each naming its parent. The conversation is the way from the last one to a root:
//! a rewind leaves a dead branch, and a compaction begins a new root.

use std::collections::{HashMap, HashSet};

use hames_protocol::claude::{our_arguments, our_tools};
use serde_json::Value;

use super::{Entry, ForeignCall, Transcript, string, text_of, time};
use crate::import::items;

/// How text begins that Claude Code puts in the person's place.
const ADDED: [&str; 6] = [
    "<system-reminder>",
    "<local-command-",
    "<bash-",
    "<task-notification>",
    "<ide_",
    "[Request interrupted",
];

struct Record {
    parent: Option<String>,
    /// One reply is stored as several records with this id, and those of parallel calls may lie off the way.
    message: String,
    time: u64,
    entries: Vec<Entry>,
}

#[derive(Default)]
pub struct Reader {
    transcript: Transcript,
    records: Vec<Record>,
    places: HashMap<String, usize>,
    last: Option<usize>,
}

impl Reader {
    pub fn take(&mut self, record: &Value) {
        let Some(uuid) = record["uuid"].as_str().filter(|_| record["isSidechain"] != true) else { return };
        if self.places.contains_key(uuid) {
            return;
        }
        let (content, mut entries) = (&record["message"]["content"], Vec::new());
        let blocks = if content.is_string() { std::slice::from_ref(content) } else { items(content) };
        for block in blocks.iter().filter(|_| record["isApiErrorMessage"] != true) {
            let text =
                block.as_str().map_or_else(|| text_of(&Value::Array(vec![block.clone()])), String::from);
            match (record["type"].as_str(), block["type"].as_str()) {
                (Some("user"), Some("tool_result")) => {
                    let result = (text_of(&block["content"]), block["is_error"] == true);
                    self.transcript.results.insert(string(&block["tool_use_id"]), result);
                }
                (Some("assistant"), Some("tool_use")) => {
                    entries.push(Entry::Reply(text, vec![translated(block)]))
                }
                _ if text.trim().is_empty() => {}
                (Some("assistant"), _) => entries.push(Entry::Reply(text, Vec::new())),
                (Some("user"), _) => entries.push(told(record, text)),
                _ => {}
            }
        }
        // What the person typed while the agent worked.
        let queued = Some(&record["attachment"]).filter(|attachment| attachment["type"] == "queued_command");
        entries.extend(queued.map(|queued| told(record, text_of(&queued["prompt"]))));
        if record["message"].is_object() || queued.is_some() {
            self.last = Some(self.records.len());
            (self.transcript.id, self.transcript.folder) =
                (string(&record["sessionId"]), string(&record["cwd"]).into());
        }
        self.places.insert(uuid.into(), self.records.len());
        let (parent, message) =
            (record["parentUuid"].as_str().map(String::from), string(&record["message"]["id"]));
        self.records.push(Record { parent, message, time: time(record), entries });
    }

    pub fn finish(mut self) -> Transcript {
        let (mut way, mut next) = (HashSet::new(), self.last);
        while let Some(at) = next.filter(|at| way.insert(*at)) {
            // Past a lost record, the one before it in the file is the best guess.
            next = self.records[at]
                .parent
                .as_ref()
                .and_then(|parent| self.places.get(parent).copied().or(at.checked_sub(1)));
        }
        let replies: HashSet<_> =
            way.iter().map(|at| self.records[*at].message.clone()).filter(|id| !id.is_empty()).collect();
        let mut open = String::new();
        for (at, Record { message, time, entries, .. }) in self.records.into_iter().enumerate() {
            for entry in entries.into_iter().filter(|_| way.contains(&at) || replies.contains(&message)) {
                if let Entry::Reply(text, mut calls) = entry {
                    self.transcript.reply(time, open == message && !open.is_empty(), &text, calls.pop());
                    open.clone_from(&message);
                } else {
                    self.transcript.entries.push((time, entry));
                }
            }
        }
        Transcript { agent: "Claude Code", ..self.transcript }
    }
}

fn told(record: &Value, text: String) -> Entry {
    let tagged =
        |tag: &str| Some(text.split_once(&format!("<{tag}>"))?.1.split_once(&format!("</{tag}>"))?.0);
    if record["isCompactSummary"] == true {
        Entry::Note("summary", text)
    } else if record["isMeta"] == true || ADDED.iter().any(|start| text.trim_start().starts_with(start)) {
        Entry::Note("note", text)
    } else if let Some(name) = tagged("command-name").filter(|_| text.starts_with("<command-")) {
        Entry::Said(format!("{name} {}", tagged("command-args").unwrap_or_default()).trim().into())
    } else {
        Entry::Said(text)
    }
}

/// A model repeats the calls that it sees, so those that have the same form in hames take its names.
fn translated(block: &Value) -> ForeignCall {
    let (id, theirs) = (string(&block["id"]), string(&block["name"]));
    match our_tools(&theirs).next().filter(|_| ["Bash", "Read", "Write", "Edit"].contains(&&*theirs)) {
        Some(ours) => ForeignCall { id, tool: ours.into(), arguments: our_arguments(ours, &block["input"]) },
        None => ForeignCall { id, tool: theirs.clone(), arguments: block["input"].clone() },
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_tangle_of_parents_ends_with_the_last_message_and_repeats_none(parents in vec(0..12usize, 1..10)) {
            let mut reader = Reader::default();
            for (at, parent) in parents.iter().enumerate() {
                let (uuid, parent) = (at.to_string(), parent.to_string());
                reader.take(&json!({"type": "user", "uuid": uuid, "parentUuid": parent, "message": {"content": uuid}}));
            }
            let entries = reader.finish().entries;
            prop_assert_eq!(&entries.last().unwrap().1, &Entry::Said((parents.len() - 1).to_string()));
            prop_assert!(entries.windows(2).all(|pair| pair[0] != pair[1]));
        }
    }
}
