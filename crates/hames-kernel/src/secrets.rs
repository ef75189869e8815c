//! Keeps known secrets out of the log and away from the model.

use std::cmp::Reverse;
use std::sync::Arc;

use parking_lot::RwLock;

/// What local servers' documentation tells people to use where no key is needed.
const PLACEHOLDERS: &[&str] = &[
    "sk-no-key-required",
    "no-key-required",
    "not-required",
    "your-api-key",
    "your_api_key",
    "token-abc123",
];

/// Less of a secret than this, left at a cut, reveals nothing and may well be ordinary text.
const SHORTEST_PIECE: usize = 6;

#[derive(Clone)]
struct Secret {
    value: String,
    mask: String,
}

/// The secrets that a session knows of. Clones share them.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Vec<Secret>>>);

impl Secrets {
    /// From names and values.
    #[doc(hidden)]
    pub fn new<'a>(named: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let secrets = Self::default();
        named.into_iter().for_each(|(name, value)| secrets.learn(name, value));
        secrets
    }

    /// Adds one. A placeholder such as `ollama` is no secret: masking it would garble ordinary text.
    pub fn learn(&self, name: &str, value: &str) {
        let (value, mut secrets) = (value.trim(), self.0.write());
        let mixed = value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
        let is_known = secrets.iter().any(|secret| secret.value == value);
        if value.len() >= if mixed { 8 } else { 12 } && !PLACEHOLDERS.contains(&value) && !is_known {
            // In JSON it is escaped, and twice in a logged call's arguments.
            let escaped = |text: &String| {
                let quoted = serde_json::Value::from(text.as_str()).to_string();
                Some(quoted[1..quoted.len() - 1].to_owned()).filter(|escaped| escaped != text)
            };
            let forms = std::iter::successors(Some(value.to_owned()), escaped).take(3);
            secrets.extend(forms.map(|value| Secret { value, mask: format!("[masked secret: {name}]") }));
            // One secret may contain another.
            secrets.sort_by_key(|secret| Reverse(secret.value.len()));
        }
    }

    /// `text` with every secret replaced by its mask.
    pub fn mask(&self, text: impl Into<String>) -> String {
        self.0.read().iter().fold(text.into(), |text, Secret { value, mask }| {
            if text.contains(value) { text.replace(value, mask) } else { text }
        })
    }

    /// Like [`mask`](Self::mask), for text cut from something longer, where a secret may straddle either end.
    pub fn mask_cut(&self, text: impl Into<String>) -> String {
        let mut text = self.mask(text);
        if let Some((length, mask)) = self.unfinished(&text).filter(|(length, _)| *length >= SHORTEST_PIECE) {
            text.replace_range(text.len() - length.., &mask);
        }
        for Secret { value, mask } in &*self.0.read() {
            let mut ends = value.char_indices().map(|(at, _)| &value[at..]);
            if let Some(end) = ends.find(|end| end.len() >= SHORTEST_PIECE && text.starts_with(end)) {
                text.replace_range(..end.len(), mask);
            }
        }
        text
    }

    /// The length and mask of the longest end of `text` that could go on to be a secret.
    pub(crate) fn unfinished(&self, text: &str) -> Option<(usize, String)> {
        let secrets = self.0.read();
        let starts = secrets.iter().flat_map(|Secret { value, mask }| {
            value.char_indices().skip(1).map(move |(at, _)| (&value[..at], mask.as_str()))
        });
        starts
            .filter(|(start, _)| text.ends_with(start))
            .map(|(start, mask)| (start.len(), mask.into()))
            .max()
    }

    /// A mask that `text` contains.
    pub(crate) fn mask_in(&self, text: &str) -> Option<String> {
        self.0.read().iter().map(|secret| &secret.mask).find(|mask| text.contains(*mask)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "sk-live-0123456789abcdef";

    #[test]
    fn placeholders_are_not_secrets() {
        let text = "ollama dummy EMPTY lm-studio not-needed sk-no-key-required";
        assert_eq!(Secrets::new(text.split(' ').map(|value| ("KEY", value))).mask(text), text);
    }

    #[test]
    fn a_cut_anywhere_leaves_no_useful_piece_of_a_secret() {
        let secrets = Secrets::new([("KEY", KEY)]);
        let text = format!("a {KEY} b");
        for cut in 0..=text.len() {
            let shown = secrets.mask_cut(&text[..cut]) + "|" + &secrets.mask_cut(&text[cut..]);
            let leaks =
                (0..=KEY.len() - SHORTEST_PIECE).any(|at| shown.contains(&KEY[at..at + SHORTEST_PIECE]));
            assert!(!leaks, "{shown}");
        }
    }
}
