//! Two ways to shorten a conversation. Both keep the user's own words and the todo list verbatim.

mod kept;
mod summary;

use async_trait::async_trait;
use hames_kernel::parts::{CompactRequest, Compactor};
use hames_kernel::{Halt, Turn};
use hames_protocol::{Aside, Content, Fragment, Item, RequestSettings, Scope};

use crate::review::todos;

/// The name of the fragment that holds the summary, and of the role that writes it.
pub const SUMMARY: &str = "summary";

/// Shares of the room, in percent. A third stays free, so that the next compaction is far off.
const WORDS: u64 = 30;
const LATEST: u64 = 22;
const SUMMARY_SHARE: u64 = 15;
/// In a large window, more than this many tokens of either would only cost money.
const MOST_KEPT: u64 = 24_000;
const LONGEST_SUMMARY: u64 = 4_000;
/// However short a conversation is, there is room for a first message and a few sentences.
const LEAST_KEPT: u64 = 300;

const INTRODUCTION: &str = "Earlier steps were replaced by this summary. The user's messages above are verbatim, and are done unless it says \
                            otherwise. Go on with the latest request. The history tool searches all that was removed.";

fn share(room: u64, percent: u64) -> u64 {
    (room.saturating_mul(percent) / 100).clamp(LEAST_KEPT, MOST_KEPT)
}

fn todo_list(turn: &Turn) -> Option<Content> {
    Some(todos(turn, |_| true))
        .filter(|list| !list.is_empty())
        .map(|list| Content::Fragment(Fragment::new("todo list", list)))
}

/// Has a model write a hand-off summary of all but the latest steps.
pub struct HandOff;

#[async_trait]
impl Compactor for HandOff {
    async fn compact(&self, turn: &Turn, request: &CompactRequest<'_>) -> Result<Vec<Item>, Halt> {
        let (start, latest) = kept::latest(request.history, share(request.room, LATEST));
        let summary =
            summary::write(turn, request, start, share(request.room, SUMMARY_SHARE).min(LONGEST_SUMMARY))
                .await?;
        let mut content = kept::words(&request.history[..start], share(request.room, WORDS));
        content.push(Content::Fragment(Fragment::new(SUMMARY, format!("{INTRODUCTION}\n\n{summary}"))));
        content.extend(todo_list(turn));
        Ok([Item::User { content }].into_iter().chain(latest).collect())
    }
}

/// Has the provider compact, which keeps the model's reasoning. Where it cannot, a hand-off summary is written.
pub struct ProviderSide;

#[async_trait]
impl Compactor for ProviderSide {
    async fn compact(&self, turn: &Turn, request: &CompactRequest<'_>) -> Result<Vec<Item>, Halt> {
        // The result is readable only by the model that made it, and takes no focus.
        if request.focus.is_empty() && turn.can_compact_natively() {
            let aside = Aside::new("compaction".into(), Scope::Conversation, Vec::new());
            match turn.aside(aside, RequestSettings { compact: true, ..RequestSettings::default() }).await {
                Ok(reply) if reply.raw.is_some() && reply.calls.is_empty() => {
                    let note = Fragment::new(
                        "compacted",
                        "The conversation was compacted. Go on with the latest request. The history tool searches all that was removed.",
                    );
                    let after = todo_list(turn).into_iter().chain([Content::Fragment(note)]).collect();
                    let words = kept::words(request.history, share(request.room, WORDS));
                    return Ok(vec![
                        Item::User { content: words },
                        Item::Step { reply, results: Vec::new() },
                        Item::User { content: after },
                    ]);
                }
                Ok(_) | Err(Halt::Model(_)) => {}
                Err(halt) => return Err(halt),
            }
        }
        HandOff.compact(turn, request).await
    }
}
