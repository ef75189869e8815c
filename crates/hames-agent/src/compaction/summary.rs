//! Gets a summary written, whatever the size of the history and of the window.

use hames_kernel::parts::{CompactRequest, ModelError, ModelErrorKind};
use hames_kernel::{Halt, Turn, shorten, tokens, transcribe};
use hames_protocol::{Aside, Content, Reply, RequestSettings, Scope, Stop};

use super::SUMMARY;

/// Replies that are no summary, or requests that overflow, before the old conversation is left in force.
const MAX_FAILURES: u32 = 3;
/// Old tool output is trimmed to this many bytes before the history is split into several requests.
const TRIMMED: usize = 2_000;

/// Summarises the items before `end`, in at most about `length` tokens.
pub async fn write(
    turn: &Turn,
    request: &CompactRequest<'_>,
    end: usize,
    length: u64,
) -> Result<String, Halt> {
    let focus = if request.focus.is_empty() {
        String::new()
    } else {
        format!("\nAbove all, keep this: {}", request.focus)
    };
    let instruction =
        format!("{}Use at most {} words.{focus}", include_str!("instruction.md"), length * 2 / 3);
    let ask = async |scope, text: String| {
        let aside = Aside::new(SUMMARY.into(), scope, vec![Content::text(text)]);
        match turn.aside(aside, RequestSettings::default()).await {
            Ok(Reply { text, stop: Stop::End, .. }) if !text.trim().is_empty() => {
                Ok(Ok(shorten(text.trim(), length as usize * 5)))
            }
            Ok(_) => Ok(Err("it came back empty or cut off".to_owned())),
            Err(Halt::Model(error)) if error.kind == ModelErrorKind::Overflow => Ok(Err(error.message)),
            Err(halt) => Err(halt),
        }
    };

    // The whole conversation is cheapest, if the provider has it cached.
    let (fill, mut failures) = (turn.fill(), 0_u32);
    if turn.shares_model(SUMMARY)
        && fill.window.is_some_and(|window| fill.estimate + tokens(&instruction) + length < window)
    {
        match ask(Scope::Conversation, instruction.clone()).await? {
            Ok(summary) => return Ok(summary),
            Err(_) => failures += 1,
        }
    }

    let (mut summary, mut from) = (String::new(), 0);
    while from < end || summary.is_empty() {
        // Half of the window, as our count may be well below the provider's; less after each failure.
        let window = turn.window(Some(SUMMARY)).unwrap_or(fill.own * 2).min(fill.own * 4);
        let room = ((window / 2) >> failures.saturating_sub(1))
            .saturating_sub(tokens(&instruction) + tokens(&summary))
            .max(TRIMMED as u64 / 4);
        let (to, longest) = chunk(request, from, end, room);
        let earlier = if summary.is_empty() {
            String::new()
        } else {
            format!("What came before that transcript, which your summary must cover too:\n{summary}\n\n")
        };
        match ask(Scope::Transcript { from, to, longest }, earlier + &instruction).await? {
            Ok(next) => (summary, from) = (next, to),
            Err(problem) if failures + 1 >= MAX_FAILURES => {
                let message = format!(
                    "no summary could be written, so the conversation is unchanged: {problem}; --continue tries again, and roles.summary can name another model"
                );
                return Err(ModelError::new(ModelErrorKind::Fatal, message).into());
            }
            Err(_) => failures += 1,
        }
    }
    Ok(summary)
}

/// Where the next request's items end, and how long a piece of them may be.
fn chunk(request: &CompactRequest<'_>, from: usize, end: usize, room: u64) -> (usize, usize) {
    let fitting = |longest: usize| {
        let mut used = 0;
        let items = request.history[from..end].iter().take_while(|item| {
            used += tokens(&transcribe(item, longest)) + 1;
            used <= room
        });
        from + items.count()
    };
    // Trim no more than it takes to fit one request; failing that, split; failing that, trim one item to fit.
    let whole = [16 * TRIMMED, 4 * TRIMMED].into_iter().find(|longest| fitting(*longest) == end);
    let longest = whole
        .or_else(|| (0..8).map(|halvings| TRIMMED >> halvings).find(|longest| fitting(*longest) > from))
        .unwrap_or(0);
    (fitting(longest).max(end.min(from + 1)), longest)
}
