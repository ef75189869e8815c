//! What every API needs of a conversation: legal calls and ids, and no blank pieces.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_kernel::parts::Request;
use hames_protocol::{Call, CallResult, Content, Item, ModelProfile};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::dialect::Dialect;

/// Said for the user where an API needs a user's turn and the conversation has none.
pub const FILLER: &str = "(continue)";

pub enum Piece {
    Text(String),
    Image { media_type: String, base64: String },
}

/// The pieces that can be sent. A picture that cannot be becomes a note.
pub fn pieces<'a>(
    profile: &ModelProfile,
    request: &Request,
    content: impl IntoIterator<Item = &'a Content>,
) -> Vec<Piece> {
    let vision = profile.flag("vision", true);
    let piece = |piece: &'a Content| {
        let Content::Image(image) = piece else {
            return Some(piece.to_text()).filter(|text| !text.trim().is_empty()).map(Piece::Text);
        };
        let why = if vision { "its file is lost" } else { "this model cannot see images" };
        Some(match request.images.get(&image.blob).filter(|_| vision) {
            Some(bytes) => {
                Piece::Image { media_type: image.media_type.clone(), base64: BASE64_STANDARD.encode(bytes) }
            }
            None => Piece::Text(format!("[image {} left out: {why}]", image.name)),
        })
    };
    content.into_iter().filter_map(piece).collect()
}

/// A result's text, which is never blank, and its pictures.
pub fn result(
    profile: &ModelProfile,
    request: &Request,
    result: Option<&CallResult>,
) -> (String, Vec<Piece>) {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for piece in pieces(profile, request, result.into_iter().flat_map(|result| &result.content)) {
        match piece {
            Piece::Text(text) => texts.push(text),
            image => images.push(image),
        }
    }
    let silence = if images.is_empty() { "(no output)" } else { "(see the image)" };
    (if texts.is_empty() { silence.into() } else { texts.join("\n\n") }, images)
}

pub fn is_identifier(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// A past call's name and arguments. Servers check both, so one malformed call would fail every later request.
pub fn invocation(call: &Call) -> (&str, &str) {
    let is_object = call.arguments.trim_start().starts_with('{')
        && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
    (
        if is_identifier(&call.name, 64) { &call.name } else { "invalid_name" },
        if is_object { &call.arguments } else { "{}" },
    )
}

/// The same, for APIs that take arguments as an object.
pub fn parsed_invocation(call: &Call) -> (&str, Value) {
    let (name, arguments) = invocation(call);
    (name, serde_json::from_str(arguments).unwrap_or_else(|_| json!({})))
}

/// Gives each call of one request an id that depends only on it and on the calls before it.
pub struct CallIds {
    legal: fn(&str) -> bool,
    used: HashSet<String>,
}

impl CallIds {
    pub fn new(profile: &ModelProfile, legal: fn(&str) -> bool) -> Self {
        let nine = |id: &str| id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Self { legal: if profile.choice("call_ids") == "nine" { nine } else { legal }, used: HashSet::new() }
    }

    /// A provider gets its own id back. Any other, or a repeated one, is replaced by nine
    /// alphanumerics, which suits the strictest of them.
    pub fn next(&mut self, call: &Call, own: bool) -> String {
        let given = Some(call.provider_id.clone()).filter(|id| own && (self.legal)(id));
        let made = (0..).map(|round: u64| format!("h{:08}", call.id + round * 10_000_000));
        given.into_iter().chain(made).find(|id| self.used.insert(id.clone())).unwrap_or_default()
    }
}

/// Like `json!`, but it moves its values in instead of copying them.
pub fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().collect()
}

/// What a provider compacted, only the same model and account can read.
pub fn unreadable_compaction(profile: &ModelProfile, request: &Request) -> Option<String> {
    let is_foreign = |item: &Item| matches!(item, Item::Step { reply, .. } if reply.is_blank() && reply.raw.as_ref().is_none_or(|raw| raw.origin != profile.origin()));
    request.items.iter().take(2).any(|item| is_foreign(item)).then(|| {
        format!("{} cannot read what another model compacted; it has your messages, and the history tool for the rest", profile.model)
    })
}
