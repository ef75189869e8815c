//! A session as one file: the log's lines verbatim, each blob on a line before its first use.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs_io::DecodeReaderBytesBuilder;
use hames_kernel::parts::{Epoch, Store, StoreError};
use hames_protocol::{Event, FORMAT, Hash, Head, Payload, SessionId};
use serde::Deserialize;

use crate::audit::NEVER_REDACTED;
use crate::writer;

/// The longest line that an import accepts.
const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
struct Blob {
    blob: Hash,
    base64: String,
}

/// Writes `session` to `out`, and returns the blobs that it names but has lost. An event
/// that `redacts` picks keeps only its payload's hash.
pub async fn export(
    store: &dyn Store,
    session: &SessionId,
    mut redacts: impl FnMut(&Event) -> bool,
    out: &mut impl Write,
) -> Result<Vec<Hash>, StoreError> {
    let failed = |error: std::io::Error| StoreError::Failed(format!("cannot write the export: {error}"));
    let (mut after, mut seen, mut lost) = (0, HashSet::new(), Vec::new());
    loop {
        let events = store.read(session, after).await?;
        if events.is_empty() {
            return out.flush().map(|()| lost).map_err(failed);
        }
        for mut event in events {
            if event.data.is_some() && !NEVER_REDACTED.contains(&&*event.kind) && redacts(&event) {
                event.data_hash = event.data.take().map(|data| Hash::of(data.get()));
            }
            for blob in event.blobs().into_iter().filter(|blob| seen.insert(*blob)) {
                match store.blob(session, blob).await {
                    Ok(bytes) => {
                        writeln!(out, r#"{{"blob":"{blob}","base64":"{}"}}"#, BASE64_STANDARD.encode(bytes))
                            .map_err(failed)?
                    }
                    Err(_) => lost.push(blob),
                }
            }
            after = after.max(event.seq);
            out.write_all(&writer::lines(&[event])?).map_err(failed)?;
        }
    }
}

/// Reads an export, or a bare log, into `store` under its own id. It keeps all of it or nothing.
pub async fn import(store: &dyn Store, input: impl Read) -> Result<SessionId, StoreError> {
    let mut lines = Lines {
        reader: BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(input)),
        number: 0,
    };
    let header = lines.next()?.and_then(|line| serde_json::from_str::<Event>(&line).ok());
    let Some((Ok(Some(Payload::SessionCreated(created))), header)) =
        header.map(|event| (event.payload(), event))
    else {
        return Err(
            lines.error("this is not the start of a session; make the file with `hames sessions export`")
        );
    };
    if created.format > FORMAT {
        return Err(lines.error(format!(
            "the log has format {}, and this hames reads up to {FORMAT}; update hames",
            created.format
        )));
    }
    let epoch = store.create(&created.id).await?;
    let copied = copy(store, &created.id, epoch, header, &mut lines).await;
    store.release(&created.id, epoch).await;
    if copied.is_err() {
        store.delete(&created.id).await?;
    }
    copied.map(|()| created.id)
}

async fn copy(
    store: &dyn Store,
    id: &SessionId,
    epoch: Epoch,
    header: Event,
    lines: &mut Lines<impl BufRead>,
) -> Result<(), StoreError> {
    let (mut head, mut next) = (Head::default(), Some(header));
    loop {
        if let Some(event) = next.take() {
            event.verify(head).map_err(|error| lines.error(format!("{error}; export the session again")))?;
            head = event.head();
            store.append(id, epoch, &[event], false).await?;
        }
        let Some(line) = lines.next()? else { return store.append(id, epoch, &[], true).await };
        if let Ok(Blob { blob, base64 }) = serde_json::from_str(&line) {
            let bytes = BASE64_STANDARD.decode(base64).ok().filter(|bytes| Hash::of(bytes) == blob);
            store
                .put_blob(
                    id,
                    &bytes.ok_or_else(|| {
                        lines.error("this blob does not match its hash; export the session again")
                    })?,
                )
                .await?;
        } else {
            next = Some(serde_json::from_str(&line).map_err(|_| {
                lines.error(
                    "this is not a whole event; the file was cut or changed, so export the session again",
                )
            })?);
        }
    }
}

/// Hands each event of an export, or of a bare log, to `each`, and checks its blobs. An error names the line.
pub fn read(input: impl Read, mut each: impl FnMut(&Event) -> Result<(), String>) -> Result<(), StoreError> {
    let mut lines = Lines {
        reader: BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(input)),
        number: 0,
    };
    while let Some(line) = lines.next()? {
        let checked = match (serde_json::from_str(&line), serde_json::from_str(&line)) {
            (Ok(event), _) => each(&event),
            (_, Ok(Blob { blob, base64 }))
                if BASE64_STANDARD.decode(&base64).is_ok_and(|bytes| Hash::of(bytes) == blob) =>
            {
                Ok(())
            }
            _ => Err("this is neither a whole event nor a blob that matches its hash".into()),
        };
        checked.map_err(|why| lines.error(why))?;
    }
    Ok(())
}

struct Lines<R> {
    reader: R,
    number: usize,
}

impl<R: BufRead> Lines<R> {
    /// The next line that is not blank.
    fn next(&mut self) -> Result<Option<String>, StoreError> {
        loop {
            self.number += 1;
            let mut line = String::new();
            let read = (&mut self.reader).take(MAX_LINE_BYTES).read_line(&mut line);
            match read.map_err(|error| self.error(error))? as u64 {
                0 => return Ok(None),
                MAX_LINE_BYTES => {
                    return Err(self.error(format!("it is longer than {} MB", MAX_LINE_BYTES >> 20)));
                }
                _ if line.trim().is_empty() => {}
                _ => return Ok(Some(line)),
            }
        }
    }

    fn error(&self, problem: impl std::fmt::Display) -> StoreError {
        StoreError::Failed(format!("line {}: {problem}", self.number))
    }
}
