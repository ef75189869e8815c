//! The permissions of Cursor's command line. The rest of Cursor's set-up is read in place.

use std::path::Path;

use hames_protocol::RuleKind;

use super::{Reader, Thing, json, left, rule, texts};

pub fn survey(reader: &mut Reader, folder: &Path) {
    reader.convert(&folder.join(if reader.is_projects { "cli.json" } else { "cli-config.json" }), |text| {
        let config = json(text)?;
        let of =
            |effect| texts(&config["permissions"][effect]).map(move |written| permission(effect, written));
        Ok(of("allow").chain(of("deny")).collect())
    });
}

fn permission(effect: &'static str, written: &str) -> Thing {
    match written.strip_suffix(')').and_then(|written| written.split_once('(')) {
        Some(("Shell", command)) => {
            rule(effect, RuleKind::Command, &command.trim_end_matches(":*").replacen(':', " ", 1))
        }
        Some(("Read", path)) => rule(effect, RuleKind::Read, path),
        Some(("Write", path)) => rule(effect, RuleKind::Write, path),
        Some(("WebFetch", host)) => rule(effect, RuleKind::Host, host),
        Some(("Mcp", tool)) => rule(effect, RuleKind::Tool, &format!("mcp__{}", tool.replacen(':', "__", 1))),
        _ => left(format!("{effect} {written}"), "write it as a rule yourself"),
    }
}
