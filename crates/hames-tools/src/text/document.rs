//! A text file as the model sees it, and the way back to its bytes.
//!
//! The model sees UTF-8 with LF endings. Whatever it does not change is written back exactly: the
//! byte order mark, each line's own ending, a missing last newline, bytes of an unknown encoding.

use std::ops::Range;
use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_8, UTF_16LE};
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

/// Replaces a range of [`Document::text`].
pub type Splice = (Range<usize>, String);

pub struct Document {
    /// Ends in a newline unless it is empty, whether or not the file does.
    pub text: String,
    /// The file is not Unicode, and `text` shows each byte that is not UTF-8 as `⟨E9⟩`.
    pub legacy: bool,
    /// The encoding that a byte order mark announced.
    marked: Option<&'static Encoding>,
    /// For each newline in `text`, whether the file has CRLF there.
    crlf: Vec<bool>,
    lacks_last_newline: bool,
}

/// A line diff that gives up on being minimal rather than take long.
pub fn diff<T: Ord + std::hash::Hash>(old: &[T], new: &[T]) -> Vec<DiffOp> {
    capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + Duration::from_secs(1)))
}

impl Document {
    /// Errors complete the sentence "The file …".
    pub fn decode(bytes: &[u8]) -> Result<Self, &'static str> {
        let (marked, body) = Encoding::for_bom(bytes)
            .map_or((None, bytes), |(encoding, length)| (Some(encoding), &bytes[length..]));
        let (mut raw, mut legacy) = (String::with_capacity(body.len()), false);
        if let Some(utf16) = marked.filter(|encoding| *encoding != UTF_8) {
            raw += &utf16
                .decode_without_bom_handling_and_without_replacement(body)
                .ok_or("is damaged UTF-16")?;
        } else {
            for chunk in body.utf8_chunks() {
                raw += chunk.valid();
                legacy |= !chunk.invalid().is_empty();
                raw.extend(chunk.invalid().iter().map(|byte| format!("⟨{byte:02X}⟩")));
            }
        }
        if raw.contains('\0') || (legacy && unescape(&raw) != body) {
            return Err("is binary, or UTF-16 without a byte order mark");
        }
        let mut crlf: Vec<_> = raw.match_indices('\n').map(|(at, _)| raw[..at].ends_with('\r')).collect();
        let mut text = raw.replace("\r\n", "\n");
        let lacks_last_newline = !text.is_empty() && !text.ends_with('\n');
        if lacks_last_newline {
            text.push('\n');
            crlf.push(crlf.last() == Some(&true));
        }
        Ok(Self { text, legacy, marked, crlf, lacks_last_newline })
    }

    /// The file's bytes after `splices`, which are in order and do not overlap.
    pub fn splice(&self, splices: &[Splice]) -> Result<Vec<u8>, String> {
        let (mut raw, mut from, mut line) = (String::with_capacity(self.text.len()), 0, 0);
        let ending =
            |line: usize| if self.crlf.get(line).or(self.crlf.last()) == Some(&true) { "\r\n" } else { "\n" };
        let mut last_ending = "";
        let mut push = |piece: &str, line: usize| match piece.strip_suffix('\n') {
            Some(content) => {
                last_ending = ending(line);
                raw.extend([content, last_ending]);
            }
            None => {
                last_ending = "";
                raw.push_str(piece);
            }
        };
        let end = (self.text.len()..self.text.len(), String::new());
        for (range, new) in splices.iter().chain([&end]) {
            for piece in self.text[from..range.start].split_inclusive('\n') {
                push(piece, line);
                line += usize::from(piece.ends_with('\n'));
            }
            let old = &self.text[range.clone()];
            self.check_representable(old, new)?;
            let (old_lines, new_lines): (Vec<_>, Vec<_>) =
                (old.split_inclusive('\n').collect(), new.split_inclusive('\n').collect());
            for (_, old_range, new_range) in diff(&old_lines, &new_lines).iter().map(DiffOp::as_tag_tuple) {
                // A kept or changed line keeps its ending. An added one copies the line that it splits, or else the line before.
                let splits =
                    old_range.is_empty() && old_range.start == 0 && !self.text[..range.start].ends_with('\n');
                for (offset, piece) in new_lines[new_range].iter().enumerate() {
                    push(
                        piece,
                        (line + old_range.start + (offset + 1).min(old_range.len()) + usize::from(splits))
                            .saturating_sub(1),
                    );
                }
            }
            (from, line) = (range.end, line + old.matches('\n').count());
        }
        if self.lacks_last_newline {
            raw.truncate(raw.len() - last_ending.len());
        }
        Ok(self.encode(&raw))
    }

    /// The bytes of `text` as this file's whole content, in its encoding and with its line endings.
    pub fn rewrite(mut self, text: &str) -> Result<Vec<u8>, String> {
        self.lacks_last_newline = false;
        // For a file without CRLF, a CRLF that the model spells out is meant.
        let text = if self.crlf.contains(&true) { text.replace("\r\n", "\n") } else { text.into() };
        self.splice(&[(0..self.text.len(), text)])
    }

    fn check_representable(&self, old: &str, new: &str) -> Result<(), String> {
        if !self.legacy {
            return Ok(());
        }
        // What is copied from the old text goes back as the bytes that it came from.
        let plain = String::from_utf8_lossy(&unescape_to(new, |_| b'?')).into_owned();
        match plain.chars().find(|c| !c.is_ascii() && (!old.contains(*c) || "⟨⟩".contains(*c))) {
            None => Ok(()),
            Some(c) => Err(format!(
                "The file is not UTF-8 and its encoding is unknown, so {c:?} cannot be written to it. Nothing was changed. \
                 Use ASCII, copy a byte as it is shown (such as ⟨E9⟩), or convert the file with iconv first."
            )),
        }
    }

    fn encode(&self, raw: &str) -> Vec<u8> {
        let mark = if self.marked.is_some() { "\u{feff}" } else { "" };
        match self.marked.filter(|encoding| *encoding != UTF_8) {
            Some(utf16) => {
                let units = mark.encode_utf16().chain(raw.encode_utf16());
                units.flat_map(if utf16 == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes }).collect()
            }
            None if self.legacy => [mark.as_bytes(), &unescape(raw)].concat(),
            None => [mark, raw].concat().into(),
        }
    }
}

fn unescape(text: &str) -> Vec<u8> {
    unescape_to(text, |byte| byte)
}

fn unescape_to(text: &str, convert: impl Fn(u8) -> u8) -> Vec<u8> {
    let mut pieces = text.split('⟨');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let escape = piece
            .split_at_checked(2)
            .and_then(|(digits, rest)| Some((u8::from_str_radix(digits, 16).ok()?, rest.strip_prefix('⟩')?)));
        match escape {
            Some((byte, rest)) => bytes.extend([convert(byte)].into_iter().chain(rest.bytes())),
            None => bytes.extend("⟨".bytes().chain(piece.bytes())),
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn pieces() -> impl Strategy<Value = Vec<u8>> {
        let piece = prop::sample::select(vec![
            &b"a"[..],
            b" ",
            b"\n",
            b"\r\n",
            b"\r",
            b"\xE9",
            b"\xD6\xD0",
            "é".as_bytes(),
            b"\xEF\xBB\xBF",
        ]);
        vec(piece, 0..12).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

        #[test]
        fn an_edit_changes_no_other_byte(before in pieces(), after in pieces()) {
            let document = Document::decode(&[&before[..], b"OLD", &after].concat()).unwrap();
            let at = document.text.find("OLD").unwrap();
            prop_assert_eq!(document.splice(&[(at..at + 3, "NEW!".into())]).unwrap(), [&before[..], b"NEW!", &after].concat());
        }

        #[test]
        fn replacing_everything_with_itself_changes_nothing(bytes in pieces()) {
            let document = Document::decode(&bytes).unwrap();
            prop_assert_eq!(document.splice(&[(0..document.text.len(), document.text.clone())]).unwrap(), bytes);
        }
    }

    #[test]
    fn new_lines_copy_their_neighbours_ending() {
        let document = Document::decode(b"a\nb\r\nc\nd").unwrap();
        assert_eq!(document.splice(&[(0..6, "a\nx\nb\ny\nc\n".into())]).unwrap(), b"a\nx\nb\r\ny\r\nc\nd");
        assert_eq!(document.splice(&[(3..3, "\nmore".into())]).unwrap(), b"a\nb\r\nmore\r\nc\nd");
    }
}
