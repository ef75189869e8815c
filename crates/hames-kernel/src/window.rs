//! How full the model's window is.

use std::fmt;

use hames_protocol::{Content, Item, Prompt};
use serde::{Deserialize, Serialize};

use crate::State;

const PER_MESSAGE: u64 = 12;
const PER_CALL: u64 = 45;
const PER_IMAGE: u64 = 1_600;
/// However densely the last request's text was counted, new text is not taken to be denser than this.
const MAX_DENSITY: f64 = 2.5;
/// The most that is kept free for the next reply and its results.
const MAX_HEADROOM: u64 = 48_000;

/// Our own count of a text's tokens, which needs no tokenizer.
pub fn tokens(text: &str) -> u64 {
    // Outside ASCII, a token covers fewer bytes.
    let dense = if text.is_ascii() { 0 } else { text.bytes().filter(|byte| !byte.is_ascii()).count() };
    (text.len() + dense / 2).div_ceil(4) as u64
}

fn piece_tokens(piece: &Content) -> u64 {
    match piece {
        Content::Text { text } => tokens(text),
        Content::Fragment(fragment) => tokens(&fragment.text) + PER_MESSAGE,
        Content::Image(_) => PER_IMAGE,
        other => tokens(&other.to_text()),
    }
}

/// Our own count of an item's tokens.
pub fn item_tokens(item: &Item) -> u64 {
    PER_MESSAGE
        + match item {
            Item::User { content } => content.iter().map(piece_tokens).sum(),
            Item::Step { reply, results } => {
                let calls: u64 = reply.calls.iter().map(|call| tokens(&call.arguments) + PER_CALL).sum();
                let results: u64 =
                    results.iter().flatten().flat_map(|result| &result.content).map(piece_tokens).sum();
                tokens(&reply.text) + tokens(&reply.reasoning) + calls + results
            }
        }
}

pub(crate) fn prompt_tokens(prompt: &Prompt) -> (u64, u64) {
    let tools = prompt
        .tools
        .iter()
        .map(|tool| PER_MESSAGE + tokens(&tool.description) + tokens(&tool.parameters.to_string()));
    (tokens(&prompt.system), tools.sum())
}

/// The last request that the provider counted: its count, and ours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gauge {
    pub reported: u64,
    pub own: u64,
}

impl Gauge {
    fn density(self) -> f64 {
        (self.reported as f64 / self.own.max(1) as f64).clamp(1.0, MAX_DENSITY)
    }

    /// The larger of our own count, and the last reported input plus what was appended since.
    pub fn estimate(self, own: u64) -> u64 {
        let appended = own.saturating_sub(self.own) as f64 * self.density();
        own.max(self.reported.saturating_add(appended as u64))
    }

    /// For a conversation that no longer begins with the counted request: only the density still holds.
    pub fn rebased(self) -> Self {
        Self { reported: (100.0 * self.density()) as u64, own: 100 }
    }
}

/// What fills the window, in tokens.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fill {
    /// The window, if it is known.
    pub window: Option<u64>,
    /// The next request's input, going by the provider's last count too.
    pub estimate: u64,
    /// By our own count, what no compaction can remove: the prompt, the tools and each fragment.
    pub fixed: Vec<(String, u64)>,
    /// By our own count, all of it.
    pub own: u64,
}

impl Fill {
    pub(crate) fn of(state: &State, window: Option<u64>) -> Self {
        let (system, tools) = state.prompt_tokens;
        let fragments = state
            .fragments
            .iter()
            .map(|fragment| (fragment.name.clone(), tokens(&fragment.text) + PER_MESSAGE));
        let fixed = [("system prompt".into(), system), ("tools".into(), tools)]
            .into_iter()
            .chain(fragments)
            .collect();
        let own = system + tools + state.history.iter().map(|item| item_tokens(item)).sum::<u64>();
        Self { window, estimate: state.gauge.estimate(own), fixed, own }
    }

    /// The input beyond which too little is left for a reply and its results.
    pub fn threshold(&self) -> Option<u64> {
        self.window.map(|window| window - (window / 4).min(MAX_HEADROOM))
    }

    /// Whether it is time to compact.
    pub fn is_full(&self) -> bool {
        self.threshold().is_some_and(|threshold| self.estimate > threshold)
    }

    /// By our own count, how much dialogue fits below the threshold. Without a window, as much as there is.
    pub fn room(&self) -> u64 {
        let density = Gauge { reported: self.estimate, own: self.own }.density();
        let limit = self.threshold().map_or(self.own, |threshold| (threshold as f64 / density) as u64);
        limit.saturating_sub(self.fixed_tokens())
    }

    fn fixed_tokens(&self) -> u64 {
        self.fixed.iter().map(|(_, tokens)| tokens).sum()
    }
}

impl fmt::Display for Fill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "about {} tokens", self.estimate)?;
        self.window.map_or(Ok(()), |window| write!(f, " for a window of {window}"))?;
        f.write_str(": ")?;
        self.fixed.iter().try_for_each(|(name, tokens)| write!(f, "{name} {tokens}, "))?;
        write!(f, "conversation {}", self.own.saturating_sub(self.fixed_tokens()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_the_larger_of_our_count_and_the_last_report_plus_what_was_appended() {
        assert_eq!(Gauge::default().estimate(500), 500);
        assert_eq!(Gauge { reported: 100, own: 1_000 }.estimate(1_200), 1_200);
        assert_eq!(Gauge { reported: 2_000, own: 1_000 }.estimate(1_200), 2_400);
        assert_eq!(Gauge { reported: 10_000, own: 1_000 }.estimate(1_200), 10_500);
        assert_eq!(Gauge { reported: 2_000, own: 1_000 }.rebased().estimate(300), 600);
    }
}
