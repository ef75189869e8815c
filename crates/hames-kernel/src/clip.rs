//! Keeps the two ends of something long, in bounded memory.

use serde::{Deserialize, Serialize};

/// The start and end of a stream of bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clip {
    half: usize,
    head: Vec<u8>,
    dropped: u64,
    /// Grows to twice `half` before it is trimmed, so that each byte moves at most once.
    tail: Vec<u8>,
}

impl Clip {
    /// Keeps up to `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { half: limit / 2, head: Vec::new(), dropped: 0, tail: Vec::new() }
    }

    /// Adds the stream's next bytes.
    pub fn push(&mut self, mut bytes: &[u8]) {
        if self.dropped == 0 {
            let (first, rest) = bytes.split_at(bytes.len().min(self.half.saturating_sub(self.head.len())));
            self.head.extend_from_slice(first);
            bytes = rest;
        }
        self.tail.extend_from_slice(bytes);
        if self.tail.len() > 2 * self.half {
            let excess = self.tail.len() - self.half;
            self.tail.drain(..excess);
            self.dropped += excess as u64;
        }
    }

    /// Adds the clip of the stream's next stretch.
    pub fn append(&mut self, next: &Self) {
        let (head, omitted, tail) = next.parts();
        self.push(head);
        if omitted > 0 {
            self.dropped = self.dropped.saturating_add(omitted).saturating_add(self.tail.len() as u64);
            self.tail.clear();
        }
        self.push(tail);
    }

    /// The start, the number of bytes left out, and the end.
    pub fn parts(&self) -> (&[u8], u64, &[u8]) {
        let excess = self.tail.len().saturating_sub(self.half);
        (&self.head, self.dropped.saturating_add(excess as u64), &self.tail[excess..])
    }

    /// Whether the stream had no bytes.
    pub fn is_empty(&self) -> bool {
        self.head.is_empty() && self.dropped == 0 && self.tail.is_empty()
    }
}

/// `text`, or if it is longer than `limit` bytes, its two ends around a note of what is left out.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
    format!("{}\n[... {} bytes omitted ...]\n{}", &text[..head], tail - head, &text[tail..])
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn clips_of_stretches_add_up_to_the_clip_of_the_whole(stretches in vec(vec(any::<u8>(), 0..60), 0..6)) {
            let mut clip = Clip::new(20);
            for stretch in &stretches {
                let mut next = Clip::new(30);
                stretch.chunks(7).for_each(|chunk| next.push(chunk));
                clip.append(&next);
            }
            let whole = stretches.concat();
            let (head, rest) = whole.split_at(whole.len().min(10));
            let omitted = rest.len().saturating_sub(10);
            prop_assert_eq!(clip.parts(), (head, omitted as u64, &rest[omitted..]));
        }
    }

    #[test]
    fn shortening_never_splits_a_character() {
        assert_eq!(shorten("ééééé", 6), "é\n[... 6 bytes omitted ...]\né");
    }
}
