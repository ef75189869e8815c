//! Picks a person's own words out of a log. Nothing else is ever learned from: no reply, no result of a
//! tool, no fragment, no attachment and no command's text.

use hames_protocol::{Actor, Content, Event, Hash, InputKind, Payload};
use serde_json::Value;

const WISHES: &str = "remember,forget,always,never,prefer,from now on,in future,in the future,going forward,\
                      next time,no longer,every time,by default";
const CORRECTIONS: &str = "actually,instead,anymore,any more,changed my mind,correction,switched to";

/// What a session must hold before a request is spent on learning from it.
#[derive(Clone, Copy, PartialEq)]
pub enum Trigger {
    /// Any message.
    Anything,
    /// A message that sounds like a lasting wish.
    Wish,
    /// That, or one that sounds like a correction.
    WishOrCorrection,
}

impl Trigger {
    pub(super) fn is_in(self, text: &str) -> bool {
        let text = text.to_lowercase();
        let starts_a_word = |(at, _)| !text[..at].ends_with(char::is_alphanumeric);
        let has = |cues: &str| cues.split(',').any(|cue| text.match_indices(cue).any(starts_a_word));
        self == Self::Anything || has(WISHES) || (self == Self::WishOrCorrection && has(CORRECTIONS))
    }
}

/// One message.
#[derive(Clone, Debug, PartialEq)]
pub struct Said {
    /// The event that holds it.
    pub seq: u64,
    input: u64,
    pub(super) text: String,
}

/// A fold over a session's events.
#[derive(Default)]
pub struct Words {
    /// The messages so far.
    pub said: Vec<Said>,
    /// What follows a prompt may have come through a pipe.
    is_piped: bool,
    is_in_turn: bool,
    /// The hash of each command's text, and what the person typed for it.
    commands: Vec<(Value, String)>,
}

impl Words {
    pub(super) fn new(is_piped: bool) -> Self {
        Self { is_piped, ..Self::default() }
    }

    /// Takes the next event.
    pub fn add(&mut self, event: &Event) {
        // Most events are large, and of no interest.
        if !["input.", "turn.", "state.", "session."].iter().any(|kind| event.kind.starts_with(kind)) {
            return;
        }
        match event.payload().ok().flatten() {
            Some(Payload::SessionCreated(created)) => self.is_piped |= created.entry == "exec",
            Some(Payload::TurnStarted(_)) => self.is_in_turn = true,
            Some(Payload::TurnEnded(_)) => self.is_in_turn = false,
            Some(Payload::InputWithdrawn(withdrawn)) => {
                self.said.retain(|said| said.input != withdrawn.input)
            }
            Some(Payload::StateSet(set)) => self.commands.extend(set.values.get("command").map(|command| {
                (command["text"].clone(), command["typed"].as_str().unwrap_or_default().to_owned())
            })),
            Some(Payload::Input(input))
                if event.actor == Actor::User.as_str()
                    && input.kind != InputKind::Inject
                    && !(self.is_piped && self.is_in_turn) =>
            {
                let pieces = input.content.iter().take(if self.is_piped { 1 } else { usize::MAX });
                let text = pieces.filter_map(|piece| self.typed(piece)).collect::<Vec<_>>().join("\n");
                if !text.trim().is_empty() {
                    self.said.push(Said { seq: event.seq, input: input.id, text });
                }
            }
            _ => {}
        }
    }

    fn typed<'a>(&'a self, piece: &'a Content) -> Option<&'a str> {
        let Content::Text { text } = piece else { return None };
        let hash = Hash::of(text).to_string();
        let command = self.commands.iter().rfind(|(expanded, _)| *expanded == hash);
        // An editor's attachments arrive as marked text.
        command.map(|(_, typed)| &**typed).or(text.split("<context name=").next())
    }
}
