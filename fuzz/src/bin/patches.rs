//! No patch or edit panics on any file, and a file that nothing changes keeps its bytes.
//!
//! The input is a patch, `~`, and a file. For an edit, the patch's first two lines are the old and the new text.
#![no_main]

#[path = "../../../crates/hames-tools/src/text/document.rs"]
mod document;
#[path = "../../../crates/hames-tools/src/text/matching.rs"]
mod matching;
#[path = "../../../crates/hames-tools/src/text/patch.rs"]
mod patch;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(at) = memchr::memchr(b'~', input) else { return };
    let (text, file) = (String::from_utf8_lossy(&input[..at]), &input[at + 1..]);
    let Ok(document) = document::Document::decode(file) else { return };
    assert_eq!(document.splice(&[]).unwrap(), file);
    let mut changes = Vec::new();
    for file in patch::parse(&text).unwrap_or_default() {
        if let patch::Action::Update { hunks, .. } = file.action {
            changes.push(patch::splices(&document.text, &hunks));
        }
    }
    if let [old, new, ..] = &Vec::from_iter(text.lines().take(2).map(|line| line.replace('|', "\n")))[..] {
        changes.push(matching::edit(&document.text, old, new, at % 2 == 0));
    }
    for (splices, _) in changes.into_iter().flatten() {
        let _refused_if_it_cannot_be_encoded = document.splice(&splices);
    }
});
