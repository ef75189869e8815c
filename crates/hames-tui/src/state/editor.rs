//! Text with a caret, edited by grapheme as readline would.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use crate::keys::Action;

const UNDO_STEPS: usize = 50;

#[derive(Default)]
pub struct Editor {
    text: String,
    caret: usize,
    cut: String,
    /// For each change: where its text now stands, and what stood there before.
    undo: Vec<(Range<usize>, String)>,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn caret(&self) -> usize {
        self.caret
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Replaces all of the text, and returns what it was.
    pub fn set(&mut self, text: &str) -> String {
        let old = self.text.clone();
        self.replace(0..old.len(), text);
        old
    }

    pub fn insert(&mut self, text: &str) {
        self.replace(self.caret..self.caret, text);
    }

    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        let (old, end) = (self.text[range.clone()].to_owned(), range.start + text.len());
        match self.undo.last_mut() {
            _ if old.is_empty() && text.is_empty() => {}
            // A typed word is undone as one.
            Some((last, _))
                if last.end == range.start
                    && last.start < last.end
                    && old.is_empty()
                    && text.len() <= 4
                    && text != " " =>
            {
                last.end = end;
            }
            _ => self.undo.push((range.start..end, old)),
        }
        self.undo.drain(..self.undo.len().saturating_sub(UNDO_STEPS));
        self.text.replace_range(range, text);
        self.caret = end;
    }

    /// The line around a place, without its line break.
    pub fn line(&self, at: usize) -> Range<usize> {
        let end = self.text[at..].find('\n').map_or(self.text.len(), |length| at + length);
        self.text[..at].rfind('\n').map_or(0, |before| before + 1)..end
    }

    /// What stands between the last whitespace and the caret.
    pub fn argument(&self) -> Range<usize> {
        self.text[..self.caret].trim_end_matches(|letter: char| !letter.is_whitespace()).len()..self.caret
    }

    /// Puts the caret at the start of the grapheme at `at`.
    pub fn place(&mut self, at: usize) {
        self.caret = self.text.floor_char_boundary(at);
    }

    /// Carries out an action, if it is one of editing.
    pub fn act(&mut self, action: Action) {
        let (before, after, caret) = (&self.text[..self.caret], &self.text[self.caret..], self.caret);
        let left = before.grapheme_indices(true).next_back().map_or(0, |(at, _)| at);
        let right = caret + after.graphemes(true).next().map_or(0, str::len);
        let in_word = |grapheme: &&str| grapheme.starts_with(char::is_alphanumeric);
        let word = |graphemes: &mut dyn Iterator<Item = &str>| {
            let mut graphemes = graphemes.peekable();
            let gap: usize =
                std::iter::from_fn(|| graphemes.next_if(|next| !in_word(next))).map(str::len).sum();
            gap + graphemes.take_while(in_word).map(str::len).sum::<usize>()
        };
        let word_left = || caret - word(&mut before.graphemes(true).rev());
        let word_right = || caret + word(&mut after.graphemes(true));
        let line = self.line(caret);
        match action {
            Action::Left => self.caret = left,
            Action::Right => self.caret = right,
            Action::WordLeft => self.caret = word_left(),
            Action::WordRight => self.caret = word_right(),
            Action::Home => self.caret = line.start,
            Action::End => self.caret = line.end,
            Action::Backspace => self.replace(left..caret, ""),
            Action::Delete | Action::Quit => self.replace(caret..right, ""),
            Action::CutWordLeft => self.take(word_left()..caret),
            Action::CutWordRight => self.take(caret..word_right()),
            Action::CutArgument => {
                self.take(
                    before.trim_end().trim_end_matches(|letter: char| !letter.is_whitespace()).len()..caret,
                );
            }
            Action::CutToHome => self.take(line.start.min(left)..caret),
            Action::CutToEnd => self.take(caret..line.end.max(right)),
            Action::Yank => self.insert(&self.cut.clone()),
            Action::Undo => {
                if let Some((range, old)) = self.undo.pop() {
                    self.caret = range.start + old.len();
                    self.text.replace_range(range, &old);
                }
            }
            _ => {}
        }
    }

    fn take(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.cut = self.text[range.clone()].into();
            self.replace(range, "");
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::keys::ACTIONS;

    #[test]
    fn joined_emoji_and_syllables_move_and_go_as_one() {
        let mut editor = Editor::default();
        editor.insert("a👩‍👩‍👧\u{1112}\u{1161}\u{11ab}中");
        [Action::Left, Action::Left, Action::Backspace, Action::Delete]
            .into_iter()
            .for_each(|action| editor.act(action));
        assert_eq!((editor.text(), editor.caret()), ("a中", 1));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_edits_can_be_undone(
            steps in proptest::collection::vec(("(ab| |\n|中|👩‍👩‍👧|e\u{301}){0,3}", 0..ACTIONS.len()), 0..20),
        ) {
            let mut editor = Editor::default();
            for (text, action) in steps {
                editor.insert(&text);
                editor.act(ACTIONS[action].0);
            }
            (0..UNDO_STEPS).for_each(|_| editor.act(Action::Undo));
            prop_assert_eq!(editor.text(), "");
        }
    }
}
