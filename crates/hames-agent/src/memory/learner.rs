//! The driver of a session that learns from another: it extracts notes, then fits each in with those that are kept.

use hames_kernel::parts::{Driver, ModelErrorKind};
use hames_kernel::{Halt, Turn, shorten};
use hames_protocol::{Aside, Content, RequestSettings, Scope, SessionId};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::recall::by_relevance;
use super::secrets::redact;
use super::{Change, Level, Library, Note, ROLE, Said, Trigger, holds_secret, slug};

/// The middle of a longer message is most likely pasted.
const MAX_MESSAGE_BYTES: usize = 2_000;
const MAX_SHOWN_BYTES: usize = 10_000;
const MAX_NEW_NOTES: usize = 6;
const MAX_NEW_NOTE_BYTES: usize = 600;
const MAX_OUTPUT: u64 = 3_000;

/// Learns from one session. Its answer has a line for each change.
pub struct Learner {
    library: Library,
    /// The session.
    pub source: SessionId,
    said: Vec<Said>,
    changes: Mutex<Vec<String>>,
}

struct Candidate {
    id: String,
    text: String,
    quote: String,
}

#[async_trait::async_trait]
impl Driver for Learner {
    async fn run(&self, turn: &Turn) -> Result<String, Halt> {
        turn.take_steers().await?;
        for candidate in self.extract(turn).await? {
            if let Some((verb, change)) = self.consolidate(turn, candidate).await? {
                let (subject, source) = (format!("{verb} {}", change.id), format!("session {}", self.source));
                self.library.commit(&[change], &subject, &source).await.map_err(Halt::Failed)?;
                self.changes.lock().push(subject);
            }
        }
        Ok(self.changes().join("\n"))
    }
}

impl Learner {
    /// One that changes `library` by what the person said in the session `source`.
    pub fn new(library: Library, source: SessionId, said: Vec<Said>) -> Self {
        Self { library, source, said, changes: Mutex::default() }
    }

    /// A line for each change so far. They stand even if its turn then fails.
    pub fn changes(&self) -> Vec<String> {
        self.changes.lock().clone()
    }

    async fn extract(&self, turn: &Turn) -> Result<Vec<Candidate>, Halt> {
        let messages = fitting(&self.said);
        let levels: Vec<_> = self.library.levels.iter().map(|(level, _)| level.to_string()).collect();
        let role = self.library.levels.iter().find(|(level, _)| *level == Level::Agent).map(|(_, folder)| {
            format!(
                " Or \"agent\" if it is about how to act in the role {}.",
                folder.trim_start_matches("agents/")
            )
        });
        let task = include_str!("extract.md").replace("{agent}", &role.unwrap_or_default());
        let shown: String = messages.iter().map(|text| format!("\n<message>\n{text}\n</message>")).collect();
        let text = json!({"type": "string"});
        let note = object(
            json!({"quote": text, "text": text, "name": text, "level": {"type": "string", "enum": levels}}),
        );
        // Without a most, a small model may repeat a note until its output is used up.
        let schema = object(json!({"notes": {"type": "array", "items": note, "maxItems": MAX_NEW_NOTES}}));
        let reply =
            ask(turn, format!("{task}\nThese are the user's messages from one session:\n{shown}"), schema)
                .await?;
        let notes = reply["notes"].as_array().ok_or_else(|| {
            Halt::Failed(
                "the model's reply held no list of notes; set roles.memory to a stronger model".into(),
            )
        })?;
        let spoken: Vec<_> = messages.iter().map(|text| bare(text)).collect();
        let candidate = |note: &Value| {
            let [quote, text, name, level] =
                ["quote", "text", "name", "level"].map(|key| note[key].as_str().unwrap_or_default().trim());
            // A note that the person's words do not back was made up.
            let is_backed =
                bare(quote).len() >= 8 && spoken.iter().any(|message| message.contains(&bare(quote)));
            let is_fit =
                (1..=MAX_NEW_NOTE_BYTES).contains(&text.len()) && ![text, name].into_iter().any(holds_secret);
            let level = levels
                .iter()
                .find(|known| known.eq_ignore_ascii_case(level))
                .unwrap_or(&levels[Level::Project as usize]);
            (is_backed && is_fit).then(|| Candidate {
                id: format!("{level}/{}", slug(name)),
                text: text.into(),
                quote: quote.into(),
            })
        };
        let mut found: Vec<_> = notes.iter().filter_map(candidate).collect();
        // What the person asked to have kept does not depend on the model's judgement.
        for wish in messages.iter().filter_map(|message| message.strip_prefix("/remember ")) {
            let whole = bare(&format!("remember {wish}"));
            if !found.iter().any(|note| whole.contains(&bare(&note.quote))) {
                let name = wish.split_whitespace().take(4).collect::<Vec<_>>().join(" ");
                found.extend(candidate(
                    &json!({"quote": format!("/remember {wish}"), "text": wish, "name": name}),
                ));
            }
        }
        found.truncate(MAX_NEW_NOTES);
        Ok(found)
    }

    async fn consolidate(&self, turn: &Turn, new: Candidate) -> Result<Option<(&'static str, Change)>, Halt> {
        let (notes, Candidate { id, text, quote }) = (self.library.read().0, new);
        if notes.iter().any(|note| bare(&note.text) == bare(&text)) {
            return Ok(None);
        }
        // Only a note that is shown whole may be rewritten.
        let (mut shown, mut room) = (Vec::<&Note>::new(), MAX_SHOWN_BYTES);
        for (_, note) in by_relevance(&notes, &format!("{id} {text} {quote}")) {
            if let Some(left) =
                room.checked_sub(note.id.len() + note.text.len() + 30).filter(|_| !holds_secret(&note.text))
            {
                room = left;
                shown.push(note);
            }
        }
        if !shown.is_empty() {
            let kept: String = shown
                .iter()
                .map(|note| format!("\n<kept name={:?}>\n{}\n</kept>", note.id, note.text))
                .collect();
            let case = format!(
                "{}{kept}\n\n<new name={id:?}>\n{text}\nThe user said: {quote}\n</new>",
                include_str!("consolidate.md")
            );
            let names: Vec<_> = shown.iter().map(|note| &*note.id).chain(["none"]).collect();
            let schema = object(json!({
                "same_topic": {"type": "string", "enum": names},
                "action": {"type": "string", "enum": ["update", "skip", "forget", "add"]},
                "text": {"type": "string"},
            }));
            let reply = ask(turn, case, schema).await?;
            let merged = reply["text"]
                .as_str()
                .map(str::trim)
                .filter(|merged| !merged.is_empty() && !holds_secret(merged));
            match (shown.iter().find(|note| reply["same_topic"] == note.id), reply["action"].as_str(), merged)
            {
                (Some(_), Some("skip"), _) => return Ok(None),
                (Some(old), Some("forget"), _) => {
                    return Ok(Some(("Forget", Change { id: old.id.clone(), text: None })));
                }
                // One that comes back unchanged has not taken the new note in, and may be about something else.
                (Some(old), Some("update"), Some(merged)) if bare(merged) != bare(&old.text) => {
                    return Ok(Some((
                        "Update",
                        Change { id: old.id.clone(), text: Some(rewritten(old, merged)) },
                    )));
                }
                _ => {}
            }
        }
        let is_free = |id: &String| !self.library.path(id).is_ok_and(|path| path.exists());
        let id = [id.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{id}-{number}")))
            .find(is_free)
            .unwrap_or(id);
        Ok(Some(("Remember", Change { id, text: Some(text + "\n") })))
    }
}

/// A description that a person wrote for a longer note stays.
fn rewritten(old: &Note, text: &str) -> String {
    match text.contains('\n') && !old.text.trim_start_matches(['#', ' ']).starts_with(&old.description) {
        true => format!("---\ndescription: {}\n---\n{text}\n", old.description),
        false => format!("{text}\n"),
    }
}

/// The messages to show, in their order. If not all fit, those with a cue are kept, and then the latest.
fn fitting(said: &[Said]) -> Vec<String> {
    let (mut ranked, mut room) = (Vec::from_iter(said.iter().rev()), MAX_SHOWN_BYTES);
    ranked.sort_by_cached_key(|said| !Trigger::WishOrCorrection.is_in(&said.text));
    let fits = |said: &Said| {
        let text = shorten(&redact(&said.text), MAX_MESSAGE_BYTES);
        room = room.checked_sub(text.len() + 20)?;
        Some((said.seq, text))
    };
    ranked.into_iter().filter_map(fits).collect::<std::collections::BTreeMap<_, _>>().into_values().collect()
}

/// Models change case and punctuation as they quote.
fn bare(text: &str) -> String {
    text.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}

fn object(properties: Value) -> Value {
    let required =
        Vec::from_iter(properties.as_object().into_iter().flat_map(|properties| properties.keys()));
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

/// The JSON object in the reply, or null.
async fn ask(turn: &Turn, text: String, schema: Value) -> Result<Value, Halt> {
    let aside = Aside::new(ROLE.into(), Scope::Nothing, vec![Content::text(text)]);
    let plain = RequestSettings { max_output: Some(MAX_OUTPUT), ..RequestSettings::default() };
    let reply = match turn
        .aside(aside.clone(), RequestSettings { output_schema: Some(schema), ..plain.clone() })
        .await
    {
        // Not every provider can hold a reply to a schema.
        Err(Halt::Model(error)) if error.kind == ModelErrorKind::Rejected => turn.aside(aside, plain).await?,
        other => other?,
    };
    let found =
        reply.text.find('{').zip(reply.text.rfind('}')).and_then(|(start, end)| reply.text.get(start..=end));
    Ok(found.and_then(|found| serde_json::from_str(found).ok()).unwrap_or_default())
}
