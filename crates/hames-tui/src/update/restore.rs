//! Undo, redo and rewind. Each shows what it would do, and asks.

use hames_protocol::SessionId;
use hames_protocol::methods::{Restoration, RestoreParams, Way};

use super::{sending, session};
use crate::state::App;
use crate::state::dialog::{Dialog, choice};
use crate::state::entry::{Entry, Level};
use crate::view::text::several;

const MOST_LISTED: usize = 30;

pub fn rewind(app: &mut App, session: SessionId) {
    session::read(app, session, 0, |app, entries| {
        let choices = entries.into_iter().rev().filter_map(|entry| {
            let Entry::Said { text, turn: Some(turn) } = entry else { return None };
            Some(choice(text.clone(), format!("turn {turn}"), move |app| choose_what(app, turn, &text)))
        });
        match Dialog::new("Go back to before which message?", choices).filtered() {
            dialog if dialog.choices.is_empty() => app.note(Level::Info, "There is nothing to go back to."),
            dialog => app.dialog = Some(dialog),
        }
    });
}

fn choose_what(app: &mut App, turn: u64, text: &str) {
    let ways = [
        ("The conversation and the files", true, true),
        ("Only the conversation", false, true),
        ("Only the files", true, false),
    ];
    let choices = ways.map(|(label, files, conversation)| {
        let text = conversation.then(|| text.to_owned());
        choice(label, "", move |app| confirm(app, Way::Rewind { turn, files, conversation }, text.clone()))
    });
    app.dialog = Some(Dialog::new("What should go back?", choices));
}

fn listed(lists: &[(&str, &[String])]) -> Vec<(String, String)> {
    let rows = lists.iter().flat_map(|(label, lines)| {
        let more = (lines.len() > MOST_LISTED).then(|| format!("and {} more", lines.len() - MOST_LISTED));
        lines.iter().take(MOST_LISTED).cloned().chain(more).map(|line| (label.to_string(), line))
    });
    rows.collect()
}

/// `message` comes back to the draft afterwards.
pub fn confirm(app: &mut App, way: Way, message: Option<String>) {
    let Some(session) = app.id() else { return };
    let params = RestoreParams::new(session, way).preview(true).setup(app.setup.clone());
    app.call(params.clone(), move |app, plan| {
        let go = |keep_doubtful| {
            let (params, message) =
                (params.clone().keep_doubtful(keep_doubtful).preview(false), message.clone());
            move |app: &mut App| {
                let message = message.clone();
                app.call(params.clone(), move |app, done| restored(app, way, &done, message));
            }
        };
        let rows = listed(&[
            ("will", &plan.steps),
            ("may be your change", &plan.doubtful),
            ("conflict, left alone", &plan.conflicts),
            ("cannot restore", &plan.gaps),
        ]);
        if rows.is_empty() {
            return if message.is_some() {
                go(false)(app)
            } else {
                app.note(Level::Info, "No file would change.")
            };
        }
        let title = match way {
            Way::Undo => "Undo",
            Way::Redo => "Redo",
            Way::Rewind { .. } => "Rewind",
        };
        app.entries.push(Entry::Report(
            title.into(),
            [rows, listed(&[("not covered", &plan.uncovered[..plan.uncovered.len().min(5)])])].concat(),
        ));
        let careful =
            (!plan.doubtful.is_empty()).then(|| choice("Yes, but keep what may be my changes", "", go(true)));
        let no = choice("No", "", |app| app.note(Level::Info, "Nothing was changed."));
        app.dialog =
            Some(Dialog::new("Go ahead?", careful.into_iter().chain([choice("Yes", "", go(false)), no])));
    });
}

fn restored(app: &mut App, way: Way, done: &Restoration, message: Option<String>) {
    let left =
        listed(&[("failed", &done.failed), ("conflict", &done.conflicts), ("cannot restore", &done.gaps)]);
    if !left.is_empty() {
        app.entries.push(Entry::Report("Done only in part".into(), left));
    } else if !done.steps.is_empty() {
        let back = if way == Way::Redo { "" } else { " /redo puts the changes back." };
        app.note(Level::Info, format!("Restored {}.{back}", several(done.steps.len(), "file")));
    }
    sending::prepend(app, &message.unwrap_or_default());
}
