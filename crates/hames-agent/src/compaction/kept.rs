//! What survives a compaction word for word. Pure functions of the history.

use std::sync::Arc;

use hames_kernel::{item_tokens, shorten, tokens};
use hames_protocol::{Content, Item};

/// A message is left out before it is shortened to less than this.
const SHORTEST: usize = 400;

/// The latest whole items that fit in `room` tokens, and where they start. A reply holds its own
/// results, so no cut can fall between a call and its result.
pub fn latest(history: &[Arc<Item>], room: u64) -> (usize, Vec<Item>) {
    let mut used = 0;
    let fitting = history.iter().skip(1).rev().take_while(|item| {
        used += item_tokens(item);
        used <= room
    });
    let start = history.len() - fitting.count();
    let kept: Vec<_> = history[start..].iter().map(|item| (**item).clone()).collect();
    // Results that the model has yet to act on are shortened rather than left to the summary.
    if kept.is_empty()
        && let Some(Item::Step { reply, results }) = history.last().map(|item| &**item)
    {
        let (mut results, each) = (results.clone(), room as usize * 2 / results.len().max(1));
        for result in results.iter_mut().flatten() {
            result.content = vec![Content::text(shorten(&Content::join(&result.content), each))];
        }
        let step = Item::Step { reply: reply.clone(), results };
        if item_tokens(&step) <= room {
            return (history.len() - 1, vec![step]);
        }
    }
    (start, kept)
}

/// The user's own messages, in `room` tokens. If they do not fit, the longest are shortened first,
/// and after that those in the middle are left out: the first often sets the rules, and the last is the open request.
pub fn words(history: &[Arc<Item>], room: u64) -> Vec<Content> {
    let pieces = history
        .iter()
        .filter_map(|item| if let Item::User { content } = &**item { Some(content) } else { None })
        .flatten();
    let mut texts: Vec<_> =
        pieces.filter(|piece| !matches!(piece, Content::Fragment(_))).map(Content::to_text).collect();
    let size = |text: &String, longest: usize| tokens(&text[..text.floor_char_boundary(longest)]) + 1;
    let total = |texts: &[String], longest: usize| texts.iter().map(|text| size(text, longest)).sum::<u64>();
    let mut excess = total(&texts, SHORTEST).saturating_sub(room);
    let middle = texts.len().min(2)..texts.len().saturating_sub(1).max(texts.len().min(2));
    let dropped = texts[middle.clone()].iter().take_while(|text| {
        let needed = excess > 0;
        excess = excess.saturating_sub(size(text, SHORTEST));
        needed
    });
    let dropped = dropped.count();
    texts.drain(middle.start..middle.start + dropped);
    let mut longest = texts.iter().map(String::len).max().unwrap_or(0);
    while longest > SHORTEST && total(&texts, longest) > room {
        longest = (longest - longest / 8).max(SHORTEST);
    }
    texts.iter().map(|text| Content::text(shorten(text, longest))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(texts: &[String], room: u64) -> Vec<String> {
        let history: Vec<_> =
            texts.iter().map(|text| Arc::new(Item::User { content: vec![Content::text(text)] })).collect();
        words(&history, room).iter().map(Content::to_text).collect()
    }

    #[test]
    fn a_long_paste_is_shortened_before_any_short_message_is_lost() {
        let texts = ["Never touch migrations/".into(), "log ".repeat(5_000), "Now fix it".into()];
        let words = kept(&texts, 500);
        assert_eq!((&words[0], &words[2]), (&texts[0], &texts[2]));
        assert!(words[1].contains("bytes omitted") && (1_500..2_100).contains(&words[1].len()));
    }

    #[test]
    fn of_too_many_messages_the_first_and_the_newest_stay() {
        let texts: Vec<_> = (0..100).map(|number| format!("message {number:03}")).collect();
        assert_eq!(kept(&texts, 20), [&texts[..2], &texts[97..]].concat());
        assert_eq!(kept(&texts[..1], 0), texts[..1]);
        assert_eq!(kept(&[], 0), [""; 0]);
    }
}
