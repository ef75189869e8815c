//! What a terminal sends, as keys, pastes and reports.
//!
//! A key has three encodings: the old one, kitty's `CSI u`, and xterm's `CSI 27 ~`. tmux may use the
//! last two for the line breaks inside a paste.

use crate::keys::{ALT, CTRL, Code, Key, SHIFT};

const ESC: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
const COLOUR_REPORT: &[u8] = b"\x1b]11;";

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Key(Key),
    Paste(String),
    Focus(bool),
    /// The background's red, green and blue.
    Background([u8; 3]),
}

impl Input {
    pub fn is_digit(&self) -> bool {
        matches!(self, Self::Key(key) if key.typed().is_some_and(|letter| letter.is_ascii_digit()))
    }
}

#[derive(Default)]
pub struct Decoder {
    held: Vec<u8>,
    /// How much of an unfinished paste has been searched for its end.
    searched: usize,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Input> {
        self.held.extend(bytes);
        let (mut inputs, mut at) = (Vec::new(), 0);
        while at < self.held.len() {
            let rest = &self.held[at..];
            let next = if let Some(pasted) = rest.strip_prefix(PASTE_START) {
                let from = self.searched.saturating_sub(PASTE_END.len());
                let end = pasted[from..].windows(PASTE_END.len()).position(|window| window == PASTE_END);
                self.searched = if end.is_some() { 0 } else { pasted.len() };
                end.map(|end| (from + end + 2 * PASTE_END.len(), Some(paste(&pasted[..from + end]))))
            } else {
                one(rest)
            };
            let Some((length, input)) = next else { break };
            inputs.extend(input);
            at += length;
        }
        self.held.drain(..at);
        inputs
    }

    /// How many milliseconds of silence show that what is held will not be completed.
    pub fn patience(&self) -> Option<u64> {
        match self.held[..] {
            [] => None,
            [ESC] | [ESC, ESC] => Some(25),
            _ => Some(2_000),
        }
    }

    /// After that silence.
    pub fn give_up(&mut self) -> Vec<Input> {
        let Self { held, .. } = std::mem::take(self);
        match held.strip_prefix(PASTE_START) {
            Some(pasted) => vec![paste(pasted)],
            None if held.iter().all(|byte| *byte == ESC) => vec![Input::Key(Key(Code::Esc, 0)); held.len()],
            None => Vec::new(),
        }
    }
}

/// In a terminal that does not mark pastes, one shows as text that arrives together with, and after, an Enter.
pub fn join_unmarked_paste(inputs: Vec<Input>) -> Vec<Input> {
    let letter = |input: &Input| match input {
        Input::Key(Key(Code::Enter, 0) | Key(Code::Char('j'), CTRL)) => Some('\n'),
        Input::Key(Key(Code::Tab, 0)) => Some('\t'),
        Input::Key(key) => key.typed(),
        _ => None,
    };
    match inputs.iter().map(letter).collect::<Option<String>>() {
        Some(text) if text.trim_matches('\n').contains('\n') => vec![Input::Paste(text)],
        _ => inputs,
    }
}

fn paste(mut bytes: &[u8]) -> Input {
    let mut text = Vec::new();
    while let [byte, ..] = bytes {
        let (length, byte) = match bytes.starts_with(b"\x1b[").then(|| one(bytes)).flatten() {
            Some((length, Some(Input::Key(Key(Code::Char('j'), CTRL))))) => (length, b'\n'),
            Some((length, Some(Input::Key(Key(Code::Enter, _) | Key(Code::Char('m'), CTRL))))) => {
                (length, b'\r')
            }
            Some((length, Some(Input::Key(Key(Code::Tab, 0) | Key(Code::Char('i'), CTRL))))) => {
                (length, b'\t')
            }
            _ => (1, *byte),
        };
        text.push(byte);
        bytes = &bytes[length..];
    }
    Input::Paste(String::from_utf8_lossy(&text).replace("\r\n", "\n").replace('\r', "\n"))
}

/// The length and the meaning of the first thing in `bytes`, or `None` if that is incomplete.
fn one(bytes: &[u8]) -> Option<(usize, Option<Input>)> {
    let key = |length, code, held| Some((length, Some(Input::Key(Key(code, held)))));
    match *bytes {
        [] | [ESC] | [ESC, b'O'] => None,
        [ESC, b'[', ref rest @ ..] => {
            let end = rest.iter().position(|byte| !(0x20..0x40).contains(byte))?;
            let numbers = rest[..end].split(|byte| *byte == b';').map(|field| {
                str::from_utf8(field)
                    .ok()
                    .and_then(|field| field.split(':').next()?.parse().ok())
                    .unwrap_or(1)
            });
            Some((end + 3, control(&numbers.collect::<Vec<_>>(), rest[end])))
        }
        [ESC, b'O', last, ..] => Some((3, control(&[1], last))),
        [ESC, b']', ..] if COLOUR_REPORT.starts_with(&bytes[..bytes.len().min(COLOUR_REPORT.len())]) => {
            let end = bytes.iter().position(|byte| matches!(byte, 0x07 | b'\\'))?;
            Some((end + 1, background(&bytes[..end])))
        }
        [ESC, ESC, next, ..] if next != b'[' => key(1, Code::Esc, 0),
        [ESC, ref rest @ ..] => match one(rest)? {
            (length, Some(Input::Key(Key(code, held)))) => key(length + 1, code, held | ALT),
            _ => key(1, Code::Esc, 0),
        },
        [b'\r' | b'\t' | 0x7f, ..] => Some((1, coded(bytes[0].into(), 0))),
        [0, ..] => key(1, Code::Char(' '), CTRL),
        [byte @ 1..0x20, ..] => key(1, Code::Char(char::from(byte + 0x40).to_ascii_lowercase()), CTRL),
        _ => {
            let start = &bytes[..bytes.len().min(4)];
            match start.utf8_chunks().next()?.valid().chars().next() {
                Some(letter) => key(letter.len_utf8(), Code::Char(letter), 0),
                None => Some((str::from_utf8(start).err()?.error_len()?, None)),
            }
        }
    }
}

fn control(numbers: &[u32], last: u8) -> Option<Input> {
    let held = numbers.get(1).map_or(0, |held| held.saturating_sub(1) as u8 & (SHIFT | ALT | CTRL));
    let code = match (last, numbers) {
        (b'I' | b'O', _) => return Some(Input::Focus(last == b'I')),
        (b'u', [code, ..]) | (b'~', [27, _, code]) => return coded(*code, held),
        (b'Z', _) => return Some(Input::Key(Key(Code::Tab, SHIFT))),
        (b'A', _) => Code::Up,
        (b'B', _) => Code::Down,
        (b'C', _) => Code::Right,
        (b'D', _) => Code::Left,
        (b'H', _) | (b'~', [1 | 7, ..]) => Code::Home,
        (b'F', _) | (b'~', [4 | 8, ..]) => Code::End,
        (b'P'..=b'S', _) => Code::F(last - b'O'),
        (b'~', [3, ..]) => Code::Delete,
        (b'~', [5, ..]) => Code::PageUp,
        (b'~', [6, ..]) => Code::PageDown,
        (b'~', [number @ 11..=24, ..]) => {
            Code::F(*number as u8 - 10 - u8::from(*number > 15) - u8::from(*number > 21))
        }
        _ => return None,
    };
    Some(Input::Key(Key(code, held)))
}

/// A key that is named by its code point.
fn coded(code: u32, held: u8) -> Option<Input> {
    Some(Input::Key(match char::from_u32(code)? {
        // The second is the keypad's.
        '\r' | '\u{e046}' => Key(Code::Enter, held),
        '\t' => Key(Code::Tab, held),
        '\x1b' => Key(Code::Esc, held),
        '\x7f' | '\x08' => Key(Code::Backspace, held),
        '\u{e000}'..='\u{f8ff}' => return None,
        letter if held == SHIFT => Key(Code::Char(letter.to_ascii_uppercase()), 0),
        letter if letter.is_alphabetic() && held != 0 => Key(Code::Char(letter.to_ascii_lowercase()), held),
        letter => Key(Code::Char(letter), held & !SHIFT),
    }))
}

fn background(report: &[u8]) -> Option<Input> {
    let (_, colour) = str::from_utf8(report).ok()?.split_once(':')?;
    let mut parts = colour.split('/').map(|part| u8::from_str_radix(part.get(..2)?, 16).ok());
    Some(Input::Background([parts.next()??, parts.next()??, parts.next()??]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn keys(bytes: &str) -> String {
        let name = |input| if let Input::Key(key) = input { key.to_string() } else { format!("{input:?}") };
        Decoder::default().feed(bytes.as_bytes()).into_iter().map(name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_key_means_the_same_in_every_encoding() {
        assert_eq!(keys("\x03\x1b[99;5u\x1b[27;5;99~"), "ctrl+c ctrl+c ctrl+c");
        assert_eq!(keys("\x1b[Z\x1b[9;2u\x1b[13;2u\x1b\r"), "shift+tab shift+tab shift+enter alt+enter");
        assert_eq!(keys("\x1b[1;3A\x1b\x1b[A\x1bOA\x1b[27u\x1f"), "alt+up alt+up up esc ctrl+_");
        assert_eq!(keys("中\x1b[27;2;65~\x1bOQ\x1b[17~\x1b[24~"), "中 A f2 f6 f12");
        assert_eq!(keys("\x1b]11;rgb:ffff/8080/0000\x1b\\\x1b[O"), "Background([255, 128, 0]) Focus(false)");
    }

    #[test]
    fn line_breaks_in_a_paste_are_never_keys() {
        let marked = "\x1b[200~a\r\nb\x1b[27;5;106~c\x1b[106;5ud\re\x1b[201~";
        assert_eq!(keys(marked), r#"Paste("a\nb\nc\nd\ne")"#);
        let unmarked = |text: &[u8]| join_unmarked_paste(Decoder::default().feed(text));
        assert_eq!(unmarked(b"a\rb\r"), [Input::Paste("a\nb\n".into())]);
        assert_eq!(unmarked(b"a\r").len(), 2);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn where_the_bytes_are_cut_makes_no_difference(
            text in "(\x1b|\x1b\\[|\x1b\\[200~|\x1b\\[201~|\x1b]11;rgb:00/00/00\x07|[0-9;uA~O\r中😀]){0,30}",
            noise in proptest::collection::vec(any::<u8>(), 0..8),
            size in 1..9_usize,
        ) {
            let bytes = [text.as_bytes(), &noise, text.as_bytes()].concat();
            let mut decoder = Decoder::default();
            let pieces: Vec<_> = bytes.chunks(size).flat_map(|piece| decoder.feed(piece)).collect();
            prop_assert_eq!(pieces, Decoder::default().feed(&bytes));
        }
    }
}
