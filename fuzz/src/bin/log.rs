//! Any file reads as a log or is called damaged, folds into a state that a compaction can store, and can be repaired.
#![no_main]

#[path = "../../../crates/hames-store/src/reader.rs"]
mod reader;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use hames_kernel::{Cause, State, repair};
use hames_protocol::Head;

static FILE: LazyLock<File> = LazyLock::new(|| tempfile::tempfile().unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    FILE.write_all_at(input, 0).and_then(|()| FILE.set_len(input.len() as u64)).unwrap();
    reader::last_compaction(&FILE, u64::MAX).unwrap();
    let (mut state, mut head) = (State::default(), Head::default());
    while let reader::Page::Events(events) = reader::page(&FILE, head.seq).unwrap()
        && !events.is_empty()
    {
        for event in events {
            let _ = (event.verify(head), event.blobs());
            head = Head { seq: head.seq.max(event.seq), hash: event.hash };
            let Ok(payload) = event.payload() else { return };
            if payload.is_some_and(|payload| state.apply(payload).is_err()) {
                return;
            }
        }
    }
    for cause in [Cause::Crash, Cause::Abandoned] {
        repair(&state, cause).into_iter().for_each(|payload| state.apply(payload).unwrap());
        assert_eq!(repair(&state, cause), []);
    }
    assert_eq!(state.open_calls(), []);
    assert_eq!(serde_json::from_value::<State>(serde_json::to_value(&state).unwrap()).unwrap(), state);
});
