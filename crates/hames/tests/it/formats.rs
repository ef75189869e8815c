//! Sessions that earlier versions have stored. A fixture is never changed: a new payload type gets a new one.

use std::fs;
use std::path::Path;

use hames::protocol::{Actor, Event, Head, Payload};
use hames_kernel::State;
use serde_json::{Value, json};

use crate::harness::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn stored_events() -> Vec<Event> {
    let mut events = Vec::new();
    for name in names(Path::new(FIXTURES)).iter().filter(|name| name.starts_with("format-")) {
        let text = fs::read_to_string(format!("{FIXTURES}/{name}")).unwrap();
        let lines = text.lines().filter(|line| !line.starts_with("{\"blob\""));
        events.extend(lines.map(|line| serde_json::from_str::<Event>(line).unwrap()));
    }
    events
}

/// A later version may write more fields, but none that was stored may be dropped or changed.
fn assert_kept(path: &str, stored: &Value, read: &Value) {
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| assert_kept(&format!("{path}.{key}"), field, &read[key]));
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| assert_kept(path, item, &read[index]));
        }
        _ => assert_eq!(stored, read, "{path} is no longer read as it was stored"),
    }
}

/// Imports a fixture, and goes on with it.
fn resume(world: &World, name: &str, flags: &[&str]) {
    let fixture = format!("{FIXTURES}/{name}");
    let id = world.sessions(&["import", &fixture]).ok().stdout;
    assert_eq!(world.sessions(&["export", id.trim()]).ok().stdout, fs::read_to_string(fixture).unwrap());
    world.exec(&[flags, &["--resume", id.trim(), "-C", ".", "more"]].concat()).ok();
}

#[test]
fn every_payload_type_has_a_fixture() {
    let events = stored_events();
    let missing =
        Vec::from_iter(Payload::KINDS.iter().filter(|kind| events.iter().all(|event| event.kind != **kind)));
    assert!(
        missing.is_empty(),
        "export a session that has {missing:?} to tests/fixtures/format-1-NAME.jsonl"
    );
}

#[test]
fn every_stored_field_is_still_read() {
    let data = |event: &Event| serde_json::from_str::<Value>(event.data.as_ref().unwrap().get()).unwrap();
    for event in stored_events() {
        let payload = event.payload().unwrap().unwrap_or_else(|| panic!("{} is unknown", event.kind));
        let written = Event::after(Head::default(), 0, Actor::Kernel, &payload).unwrap();
        assert_kept(&event.kind, &data(&event), &data(&written));
        if let Payload::HistoryCompacted(compacted) = payload {
            let state: State = serde_json::from_value(compacted.state.clone()).unwrap();
            assert_kept("state", &compacted.state, &json!(state));
        }
    }
}

#[test]
fn a_stored_session_of_format_1_opens_whole_and_goes_on() {
    let world = World::new();
    resume(&world, "format-1.jsonl", &[]);
    assert_has(
        &world.model.last().results().join("\n"),
        &["Created note.txt", "TOOL_OUTCOME_UNKNOWN", "receipt"],
    );
    assert_has(&world.model.last().texts("user")[0], &["data:image/png;base64,"]);
}

#[test]
fn a_stored_session_of_format_1_goes_on_from_its_compaction() {
    let world = World::new();
    // It keeps its cap in dollars.
    resume(&world, "format-1-compacted.jsonl", &["--set", "parts.model.prices={input=1, output=2}"]);
    assert_has(
        &world.model.last().texts("user").concat(),
        &["The note was written, and then undone.", "more"],
    );
}
