//! The published schemas are those of the types. `HAMES_UPDATE=1` writes them anew.

#![allow(clippy::disallowed_methods)]

use std::fs;

use hames_protocol::schema::{json_schema, openapi};

#[test]
fn the_published_schemas_have_not_drifted() {
    for (name, schema) in [("protocol.json", json_schema()), ("openapi.json", openapi())] {
        let (path, text) =
            (format!("{}/../../sdk/schema/{name}", env!("CARGO_MANIFEST_DIR")), format!("{schema:#}\n"));
        if std::env::var_os("HAMES_UPDATE").is_some() {
            fs::write(&path, &text).unwrap();
        }
        assert!(
            fs::read_to_string(&path).unwrap() == text,
            "{name} is out of date: run this test with HAMES_UPDATE=1"
        );
    }
}
