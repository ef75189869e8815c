//! What an append writes besides the events themselves: the words to search by, and the session's summary.

use std::collections::{BTreeMap, BTreeSet};

use hames_protocol::*;
use serde::Deserialize;

use crate::summary::{self, Parked};

/// Of one event. All of them together stay far below the megabyte that PostgreSQL indexes.
const MAX_WORDS: usize = 5_000;
const MAX_WORD_CHARS: usize = 32;

/// The arguments of the function `hames.append`.
#[derive(Default)]
pub struct Batch {
    pub seqs: Vec<i64>,
    pub types: Vec<String>,
    pub lines: Vec<String>,
    pub words: Vec<String>,
    pub updated: i64,
    pub folder: Option<String>,
    pub title: String,
    pub labels: Option<String>,
    pub marks: Option<Vec<String>>,
    pub is_agent: Option<bool>,
    pub in_turn: Option<bool>,
    pub unparked: Vec<i64>,
    pub parked: Vec<i64>,
}

/// Beyond these, the sum of two amounts would not fit a `bigint`.
pub fn number(value: u64) -> i64 {
    value.min(1 << 61) as i64
}

/// PostgreSQL's text cannot hold a NUL.
pub fn text(value: &str) -> String {
    value.replace('\0', "\u{fffd}")
}

/// What labels are found by: hashes, as an index takes no long values.
pub fn marks(labels: &BTreeMap<String, String>) -> Vec<String> {
    labels.iter().map(|pair| Hash::of(serde_json::json!(pair).to_string()).to_string()).collect()
}

/// Runs of letters and digits, in lower case. Nothing in them means anything to a `tsquery`.
pub fn words(text: &str) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    for word in text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()) {
        if words.len() == MAX_WORDS {
            break;
        }
        words.insert(word.chars().flat_map(char::to_lowercase).take(MAX_WORD_CHARS).collect());
    }
    words
}

/// The text that an event is found by.
pub fn searchable(session: &SessionId, event: &Event) -> Option<String> {
    summary::absorb(&mut summary::empty(session), &mut Parked::new(), event)
}

impl Batch {
    pub fn of(session: &SessionId, events: &[Event]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct About {
            call: CallId,
        }
        let (mut batch, mut summary, mut parked) = (Self::default(), summary::empty(session), Parked::new());
        for event in events {
            let found = summary::absorb(&mut summary, &mut parked, event).unwrap_or_default();
            batch.words.push(Vec::from_iter(words(&found)).join(" "));
            batch.seqs.push(number(event.seq));
            batch.types.push(text(&event.kind));
            batch.lines.push(serde_json::to_string(event)?);
            match &*event.kind {
                SessionCreated::KIND => {
                    batch.labels = Some(serde_json::to_string(&summary.labels)?);
                    batch.marks = Some(marks(&summary.labels));
                    batch.is_agent = Some(summary.labels.contains_key(AGENT_OF));
                }
                TurnStarted::KIND => batch.in_turn = Some(true),
                TurnEnded::KIND => batch.in_turn = Some(false),
                ApprovalAnswered::KIND | ToolFinished::KIND => {
                    let about = event.data.as_ref().and_then(|data| serde_json::from_str(data.get()).ok());
                    batch.unparked.extend(about.map(|About { call }| number(call)));
                }
                _ => {}
            }
        }
        Ok(Self {
            updated: number(summary.updated),
            folder: Some(text(&summary.folder.to_string_lossy())).filter(|folder| !folder.is_empty()),
            title: text(&summary.title),
            parked: parked.into_iter().map(number).collect(),
            ..batch
        })
    }
}
