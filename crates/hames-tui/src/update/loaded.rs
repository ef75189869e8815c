//! What a session has loaded: `/loaded`, `/parts`, `/mcp` and `/memory`.

use hames_protocol::SessionId;
use hames_protocol::methods::{ChangePartsParams, Loaded, LoadedParams, PartRow, PartsChange, PartsParams};

use crate::state::dialog::{Dialog, choice};
use crate::state::entry::{Entry, Level};
use crate::state::{App, Effect};

/// Of the kinds whose name `kind` begins with, so that `skills` finds `skill`.
pub fn list(app: &mut App, session: SessionId, kind: &str) {
    let kind = kind.to_owned();
    app.call(LoadedParams::new(session), move |app, mut all| {
        all.retain(|one| kind.starts_with(&one.kind) || one.kind.starts_with(&kind));
        if all.is_empty() {
            let text = match &*kind {
                "" => "No instructions, skills, hooks, servers or notes were found. /init writes AGENTS.md."
                    .into(),
                "mcp" => "No MCP server is set up. Add one with: hames mcp add NAME -- COMMAND".into(),
                _ => format!("Nothing of the kind {kind:?} was found. /loaded lists every kind."),
            };
            return app.note(Level::Info, text);
        }
        let shown = |one: Loaded| Loaded {
            origin: app.short_path(&one.origin),
            note: in_own_words(&one.note),
            ..one
        };
        let entry = Entry::Loaded(all.into_iter().map(shown).collect());
        app.entries.push(entry);
    });
}

pub fn parts(app: &mut App, session: SessionId, word: &str) {
    match word {
        "rollback" => change(app, session, PartsChange::Rollback),
        "" => app.call(PartsParams { session: Some(session), ..Default::default() }, |app, rows| {
            let line = |row: PartRow| {
                let settings: String =
                    row.settings.iter().map(|setting| format!(" · {}", setting.line())).collect();
                let source = if row.source.starts_with("the built-in") {
                    String::new()
                } else {
                    format!(" · from {}", app.short_path(&row.source))
                };
                (row.id.clone(), format!("{}{settings}{source}", row.uses()))
            };
            let entry = Entry::Report("Parts".into(), rows.into_iter().map(line).collect());
            app.entries.push(entry);
        }),
        _ => app.note(Level::Error, format!("/parts takes nothing, or `rollback`, and not {word:?}.")),
    }
}

pub fn reload(app: &mut App, session: SessionId, _: &str) {
    change(app, session, PartsChange::Reload);
}

fn change(app: &mut App, session: SessionId, change: PartsChange) {
    app.call(ChangePartsParams::new(session, change), |app, lines| {
        app.note(
            Level::Info,
            if lines.is_empty() {
                "No part has changed.".into()
            } else {
                format!("From the next step: {}.", lines.join("; "))
            },
        );
    });
}

/// The server names commands of the shell, and here there is a shorter way.
pub fn in_own_words(text: &str) -> String {
    text.replace("`hames trust`", "/trust").replace("`hames loaded`", "/loaded")
}

/// Runs `hames NAME ARGUMENTS`, which has the terminal meanwhile.
pub fn subcommand(app: &mut App, name: &str, arguments: &str) {
    match shlex::split(arguments) {
        Some(words) => run(app, [name.to_owned()].into_iter().chain(words).collect()),
        None => app.note(Level::Error, format!("A quote is not closed in: /{name} {arguments}")),
    }
}

fn run(app: &mut App, words: Vec<String>) {
    let folder = app.status().map_or(&app.setup.folder, |status| &status.folder).clone();
    app.note(Level::Info, format!("hames {}", words.join(" ")));
    app.effects.push(Effect::Subcommand(words, folder));
}

pub fn memory(app: &mut App, session: SessionId) {
    app.call(LoadedParams::new(session), |app, mut all| {
        all.retain(|one| one.kind == "memory");
        let (skipped, notes): (Vec<_>, Vec<_>) = all.into_iter().partition(|one| one.skipped);
        app.entries.extend((!skipped.is_empty()).then_some(Entry::Loaded(skipped)));
        if notes.is_empty() {
            return app
                .note(Level::Info, "Nothing is remembered here yet. /remember keeps a wish or a fact.");
        }
        let choices = notes.into_iter().map(|note| {
            choice(note.name.clone(), &note.note, move |app| app.dialog = Some(actions(&note.name)))
        });
        let dialog = Dialog::new("Memory", choices)
            .saying("/memory log lists the changes, and /memory revert takes one back.");
        app.dialog = Some(dialog.filtered());
    });
}

fn actions(note: &str) -> Dialog {
    let choices = [("Show it", "show"), ("Edit it", "edit"), ("Forget it", "forget")].map(|(label, verb)| {
        let words = ["memory", verb, note].map(String::from);
        choice(label, "", move |app| run(app, words.to_vec()))
    });
    Dialog::new(note, choices)
}
