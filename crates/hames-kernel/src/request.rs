//! Derives a request from the state.

use std::sync::Arc;

use hames_protocol::{Aside, Content, Item, RequestSettings, Scope};

use crate::parts::Request;
use crate::window::item_tokens;
use crate::{State, shorten};

/// The request that `request.started` stands for, without its pictures' bytes, and our count of its tokens.
pub(crate) fn derive(state: &State, settings: &RequestSettings, aside: Option<&Aside>) -> (Request, u64) {
    let mut request =
        Request { settings: settings.clone(), cache_key: state.cache_key.clone(), ..Request::default() };
    let (mut said, mut fixed) = (aside.map(|aside| aside.content.clone()).unwrap_or_default(), 0);
    match aside.map_or(Scope::Conversation, |aside| aside.scope) {
        Scope::Conversation => {
            (request.prompt, request.items) =
                (state.prompt.clone().unwrap_or_default(), state.history.clone());
            fixed = state.prompt_tokens.0 + state.prompt_tokens.1;
        }
        Scope::Transcript { from, to, longest } => {
            let items = state.history.iter().take(to).skip(from).map(|item| transcribe(item, longest));
            said.insert(
                0,
                Content::text(format!(
                    "<transcript>\n{}\n</transcript>",
                    items.collect::<Vec<_>>().join("\n\n")
                )),
            );
        }
        _ => {}
    }
    request.items.extend((!said.is_empty()).then(|| Arc::new(Item::User { content: said })));
    let own = fixed + request.items.iter().map(|item| item_tokens(item)).sum::<u64>();
    (request, own)
}

/// An item as plain text, in which each piece has at most `longest` bytes.
pub fn transcribe(item: &Item, longest: usize) -> String {
    let lines: Vec<_> = match item {
        Item::User { content } => {
            content.iter().map(|piece| format!("[user] {}", shorten(&piece.to_text(), longest))).collect()
        }
        Item::Step { reply, results } => {
            let calls = reply.calls.iter().zip(results).map(|(call, result)| {
                let result = Content::join(result.iter().flat_map(|result| &result.content));
                format!(
                    "[call] {} {}\n[result] {}",
                    call.name,
                    shorten(&call.arguments, longest),
                    shorten(&result, longest)
                )
            });
            (!reply.text.trim().is_empty())
                .then(|| format!("[assistant] {}", shorten(&reply.text, longest)))
                .into_iter()
                .chain(calls)
                .collect()
        }
    };
    lines.join("\n")
}
