//! How notes reach the model: the index, those that fit a prompt, and a tool for the rest.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::parts::{Context, ContextRequest, Moment, Tool, ToolError};
use hames_kernel::{CallContext, Turn, shorten};
use hames_protocol::methods::{CommandListing, Loaded};
use hames_protocol::{Aside, Content, Effects, Fragment, Item, RequestSettings, Scope, ToolSpec};
use serde_json::{Value, json};

use super::{Library, Note, Pending, ROLE, Trigger};

const MAX_RECALLED: usize = 3;
const MAX_RECALLED_BYTES: usize = 4_000;
const MAX_PROMPT_BYTES: usize = 2_000;
const MAX_OFFERED: usize = 100;
const MAX_OUTPUT: u64 = 1_000;
/// The score of two words that no other note has.
const CLEAR_MATCH: usize = 200;
const COMMON: &str = "about also always been does from have into just make more never only please should some that \
                      them then there they this user using want what when which will with would your and are but can for how not the use was you";

/// Puts memory in a session's context. It is also the tool `memory`, which only reads.
pub struct Recall {
    /// The notes.
    pub library: Library,
    /// The most that the index takes.
    pub index_bytes: usize,
    /// A model of its own chooses further notes for each prompt.
    pub asks: bool,
    /// Where this session's messages are marked, if they are learned from.
    pub pending: Option<Pending>,
    /// A person is there to be told what was learned.
    pub is_attended: bool,
    /// What they are told before the first request is spent on learning that they did not ask for.
    pub warning: Option<(Trigger, String)>,
}

/// How much of a note is in the index.
#[derive(Clone, Copy, PartialEq)]
enum Shown {
    Not,
    Described,
    Whole,
}

fn line(note: &Note, shown: Shown) -> String {
    match shown {
        Shown::Not => String::new(),
        Shown::Described => format!("- {}: {} […]\n", note.id, note.description),
        Shown::Whole => format!("- {}: {}\n", note.id, note.text.replace('\n', "\n  ")),
    }
}

/// First a line for as many notes as fit, then the whole text of as many. The latest come first.
fn fit(notes: &[Note], mut room: usize) -> Vec<Shown> {
    let (mut shown, mut order) = (vec![Shown::Not; notes.len()], Vec::from_iter(0..notes.len()));
    order.sort_by_key(|at| Reverse(notes[*at].changed));
    for wanted in [Shown::Described, Shown::Whole] {
        for &at in &order {
            let wanted = if notes[at].text == notes[at].description { Shown::Whole } else { wanted };
            if let Some(left) =
                (room + line(&notes[at], shown[at]).len()).checked_sub(line(&notes[at], wanted).len())
            {
                (room, shown[at]) = (left, wanted);
            }
        }
    }
    shown
}

fn stems(text: &str) -> BTreeSet<String> {
    let text = text.to_lowercase();
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 2);
    let rare = words.filter(|word| !COMMON.split(' ').any(|common| common == *word));
    rare.map(|word| word.trim_end_matches('s').chars().take(6).collect()).collect()
}

/// The notes with their scores, the best first. A shared word counts for less the more notes have it.
pub(super) fn by_relevance<'a>(notes: &'a [Note], query: &str) -> Vec<(usize, &'a Note)> {
    let mut scored = Vec::from_iter(notes.iter().map(|note| (0, note)));
    let words = |note: &Note| {
        let name = note.id.split_once('/').unwrap_or_default().1;
        stems(&format!("{name} {} {}", note.description, shorten(&note.text, MAX_RECALLED_BYTES)))
    };
    let all: Vec<_> = notes.iter().map(words).collect();
    for stem in stems(query) {
        let holders = Vec::from_iter((0..notes.len()).filter(|at| all[*at].contains(&stem)));
        holders.iter().for_each(|at| scored[*at].0 += 100 / holders.len());
    }
    scored.sort_by_key(|(score, note)| Reverse((*score, note.changed)));
    scored
}

fn recalled(note: &Note) -> Fragment {
    Fragment::new(format!("memory {}", note.id), shorten(&note.text, MAX_RECALLED_BYTES))
}

/// The side query. The turn does not wait for it, and what it finds goes with the next request.
async fn choose(turn: Turn, prompt: String, notes: Vec<Note>) {
    let list: String = notes.iter().map(|note| format!("{}: {}\n", note.id, note.description)).collect();
    let text =
        format!("{}\n<notes>\n{list}</notes>\n<prompt>\n{prompt}\n</prompt>", include_str!("recall.md"));
    let aside = Aside::new(ROLE.into(), Scope::Nothing, vec![Content::text(text)]);
    let settings = RequestSettings { max_output: Some(MAX_OUTPUT), ..RequestSettings::default() };
    let Ok(reply) = turn.aside(aside, settings).await else { return };
    let is_named = |note: &&Note| {
        let goes_on = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '-' || c == '_');
        reply.text.split(&note.id).skip(1).any(|rest| !goes_on(rest))
    };
    for note in notes.iter().filter(is_named).take(MAX_RECALLED) {
        let _unless_the_session_is_closed = turn.inject(recalled(note)).await;
    }
}

#[async_trait]
impl Context for Recall {
    async fn fragments(&self, _: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        let notes = self.library.read().0;
        let shown = fit(&notes, self.index_bytes);
        let mut text = include_str!("index.md").to_owned();
        // The narrower level outranks the wider, and a correction that was only added outranks what it corrects.
        let mut ranked = Vec::from_iter(notes.iter().zip(&shown));
        ranked.sort_by_key(|(note, _)| (note.level as usize, note.changed));
        text.extend(ranked.into_iter().map(|(note, shown)| line(note, *shown)));
        if shown.iter().any(|shown| *shown != Shown::Whole) {
            text += "There is more than this. The tool `memory` reads a note by its name, or searches all by words.";
        }
        Ok(Vec::from_iter((!notes.is_empty()).then(|| Fragment::new("memory", text))))
    }

    async fn at(&self, moment: Moment, turn: &Turn) {
        if let Some(pending) = self.pending.as_ref().filter(|_| self.is_attended && moment == Moment::Start) {
            for line in pending.take_news().lines() {
                turn.notify(&format!("memory: {line}")).await;
            }
        }
    }

    async fn with_input(&self, input: &[Content], turn: &Turn) -> Result<Vec<Fragment>, String> {
        if let Some((trigger, warning)) = &self.warning
            && trigger.is_in(&Content::join(input))
        {
            turn.notify(warning).await;
        }
        let notes = self.library.read().0;
        let shown = fit(&notes, self.index_bytes);
        if shown.iter().all(|shown| *shown == Shown::Whole) {
            return Ok(Vec::new());
        }
        let (prompt, history) = (shorten(&Content::join(input), MAX_PROMPT_BYTES), turn.history());
        let is_new = |note: &Note| {
            let piece = Content::Fragment(recalled(note));
            let holds =
                |item: &Arc<Item>| matches!(&**item, Item::User { content } if content.contains(&piece));
            notes.iter().zip(&shown).any(|(other, shown)| other.id == note.id && *shown != Shown::Whole)
                && !history.iter().any(holds)
        };
        let open: Vec<_> = by_relevance(&notes, &prompt)
            .into_iter()
            .filter(|(_, note)| is_new(note))
            .take(MAX_OFFERED)
            .collect();
        let (clear, rest) =
            open.split_at(open.iter().take(MAX_RECALLED).filter(|(score, _)| *score >= CLEAR_MATCH).count());
        if self.asks && !rest.is_empty() {
            tokio::spawn(choose(
                turn.clone(),
                prompt,
                rest.iter().map(|(_, note)| (*note).clone()).collect(),
            ));
        }
        Ok(clear.iter().map(|(_, note)| recalled(note)).collect())
    }

    fn commands(&self) -> Vec<CommandListing> {
        let (description, hint) = ("Keep a wish or a fact for later sessions".into(), "what to keep".into());
        Vec::from_iter(
            self.pending.is_some().then(|| CommandListing::new("remember".into(), description).hint(hint)),
        )
    }

    async fn expand(&self, name: &str, arguments: &str) -> Option<Result<String, String>> {
        (name == "remember" && self.pending.is_some()).then(|| match arguments {
            "" => Err("say what to keep, as in: /remember I indent with tabs".into()),
            _ => Ok(format!(
                "From now on: {arguments}\n\nThis is saved for later sessions when this one ends, so change no file for it. Confirm it in one line."
            )),
        })
    }

    async fn loaded(&self) -> Vec<Loaded> {
        let (notes, skipped) = self.library.read();
        let row = |name: String, origin: &std::path::Path, note: String, skipped| Loaded {
            kind: "memory".into(),
            name,
            origin: origin.display().to_string(),
            note,
            skipped,
        };
        let kept = notes.iter().zip(fit(&notes, self.index_bytes)).map(|(note, shown)| {
            let how = if shown == Shown::Whole { "" } else { " (read when it fits the prompt)" };
            row(note.id.clone(), &note.path, format!("{}{how}", note.description), false)
        });
        let failure = self
            .pending
            .iter()
            .filter_map(|pending| Some(row("learning".into(), &pending.0, pending.failure()?, true)));
        let skipped = skipped.into_iter().map(|(path, why)| {
            row(path.file_name().unwrap_or_default().to_string_lossy().into(), &path, why, true)
        });
        kept.chain(skipped).chain(failure).collect()
    }
}

#[async_trait]
impl Tool for Recall {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(
            "memory".into(),
            "Read notes from the user's earlier sessions. The query is a note's name, or words to look for."
                .into(),
            json!({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}),
        )
    }

    async fn effects(&self, arguments: &Value, _: &CallContext) -> Result<Effects, ToolError> {
        let usage = || {
            ToolError::new(r#"Wrong arguments. Call memory again with {"query": <a note's name, or words>}."#)
        };
        arguments["query"]
            .as_str()
            .map(|_| Effects { replayable: true, ..Effects::default() })
            .ok_or_else(usage)
    }

    async fn run(&self, arguments: &Value, _: &CallContext) -> Result<Vec<Content>, ToolError> {
        let query = arguments["query"].as_str().unwrap_or_default();
        if let Ok(note) = self.library.find(query) {
            return Ok(vec![Content::text(note.text)]);
        }
        let notes = self.library.read().0;
        let found =
            by_relevance(&notes, query).into_iter().take(MAX_RECALLED).filter(|(score, _)| *score > 0);
        let found: Vec<_> = found.map(|(_, note)| Content::Fragment(recalled(note))).collect();
        Ok(if found.is_empty() { vec![Content::text("No note has any of these words.")] } else { found })
    }
}
