//! Reads a log file in pieces, so that neither time nor memory grows with what is skipped.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use hames_protocol::{Event, HistoryCompacted, Kind};
use memchr::{memmem, memrchr};

const PAGE_BYTES: usize = 1 << 20;
const CHUNK_BYTES: u64 = 64 << 10;

/// A line as an event. An editor may have added a byte order mark or a carriage return.
pub fn parse(line: &[u8]) -> serde_json::Result<Event> {
    serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line))
}

/// Some of the events after `after`.
pub enum Page {
    Events(Vec<Event>),
    /// The next event is lost.
    Damaged,
}

pub fn page(file: &File, after: u64) -> io::Result<Page> {
    let mut reader = BufReader::with_capacity(CHUNK_BYTES as usize, file);
    let start = if after == 0 { 0 } else { offset_before(&mut reader, after)? };
    reader.seek(SeekFrom::Start(start))?;
    let (mut events, mut line, mut bytes, mut damaged) = (Vec::<Event>::new(), Vec::new(), 0, false);
    while bytes < PAGE_BYTES && read_line(&mut reader, &mut line)? {
        let last = events.last().map_or(after, |event| event.seq);
        match parse(&line) {
            Ok(event) if damaged && event.seq > last + 1 => break,
            Ok(event) => {
                damaged = false;
                if event.seq > after {
                    bytes += line.len();
                    events.push(event);
                }
            }
            // A last line without its newline is being written, or was torn by a crash.
            Err(_) => damaged |= line.ends_with(b"\n") && !line.trim_ascii().is_empty(),
        }
    }
    Ok(if damaged && events.is_empty() { Page::Damaged } else { Page::Events(events) })
}

fn read_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(reader.read_until(b'\n', line)? > 0)
}

/// Bisects for the start of a line shortly before the first event after `after`.
fn offset_before(reader: &mut BufReader<&File>, after: u64) -> io::Result<u64> {
    let (mut low, mut high, mut line) = (0, reader.get_ref().metadata()?.len(), Vec::new());
    while high.saturating_sub(low) > CHUNK_BYTES {
        let middle = low + (high - low) / 2;
        reader.seek(SeekFrom::Start(middle))?;
        reader.skip_until(b'\n')?;
        read_line(reader, &mut line)?;
        match parse(&line) {
            Ok(event) if event.seq <= after => low = reader.stream_position()?,
            _ => high = middle,
        }
    }
    Ok(low)
}

/// Shows `visit` each line and its offset, last line first, until it returns something.
/// The first line shown is what follows the last newline, which may be nothing.
pub fn find_backwards<T>(
    file: &File,
    mut visit: impl FnMut(u64, &[u8]) -> Option<T>,
) -> io::Result<Option<T>> {
    let (mut start, mut unseen) = (file.metadata()?.len(), Vec::new());
    loop {
        while let Some(newline) = memrchr(b'\n', &unseen) {
            if let Some(found) = visit(start + newline as u64 + 1, &unseen[newline + 1..]) {
                return Ok(Some(found));
            }
            unseen.truncate(newline);
        }
        if start == 0 {
            return Ok(visit(0, &unseen));
        }
        // Doubling keeps the work linear in the length of a very long line.
        let size = start.min(CHUNK_BYTES.max(unseen.len() as u64));
        start -= size;
        let mut chunk = vec![0; size as usize];
        file.read_exact_at(&mut chunk, start)?;
        chunk.append(&mut unseen);
        unseen = chunk;
    }
}

pub fn last_compaction(file: &File, at: u64) -> io::Result<Option<u64>> {
    let finder = memmem::Finder::new(HistoryCompacted::KIND);
    find_backwards(file, |_, line| {
        finder.find(line)?;
        let event = parse(line).ok()?;
        (event.kind == HistoryCompacted::KIND && event.data.is_some() && event.seq <= at).then_some(event.seq)
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 48, ..Default::default() })]

        #[test]
        fn reading_from_any_event_gives_the_rest_whatever_the_lines_lengths(
            lines in vec((prop_oneof![4 => 0..3_000usize, 1 => 60_000..300_000usize], any::<bool>()), 0..40),
            from in 0..42u64,
            torn: bool,
        ) {
            let mut file = tempfile::tempfile().unwrap();
            for ((length, compacts), seq) in lines.iter().zip(1..) {
                let kind = if *compacts { HistoryCompacted::KIND } else { "x.other" };
                let (data, hash) = (format!("history.compacted{}", "x".repeat(*length)), "0".repeat(64));
                writeln!(file, r#"{{"seq":{seq},"time":0,"actor":"user","type":"{kind}","data":"{data}","hash":"{hash}"}}"#).unwrap();
            }
            file.write_all(if torn { br#"{"seq":99,"type":"history.compacted"# } else { b"" }).unwrap();
            let mut read = vec![from];
            while let Page::Events(events) = page(&file, read[read.len() - 1]).unwrap() && !events.is_empty() {
                read.extend(events.iter().map(|event| event.seq));
            }
            prop_assert_eq!(read, (from..=from.max(lines.len() as u64)).collect::<Vec<_>>());
            let compaction = lines.iter().take(from as usize).rposition(|(_, compacts)| *compacts);
            prop_assert_eq!(last_compaction(&file, from).unwrap(), compaction.map(|at| at as u64 + 1));
        }
    }
}
