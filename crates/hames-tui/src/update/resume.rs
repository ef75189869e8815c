//! Choosing an earlier session, by its title or by anything that was said in it.

use std::rc::Rc;

use hames_protocol::methods::{Activity, FindParams, ListParams, SearchParams, SessionSummary};
use hames_protocol::{ErrorCode, RpcError};

use super::{dialog, session};
use crate::state::App;
use crate::state::dialog::{Dialog, choice};
use crate::state::entry::Entry;

const LISTED: u32 = 500;
/// A preview is read from this many events before the end.
const PREVIEWED_EVENTS: u64 = 200;

pub fn named(app: &mut App, id: &str) {
    if id.is_empty() { choose(app, false) } else { app.call(FindParams::Id(id.into()), session::open) }
}

fn list(app: &mut App, everywhere: bool, then: impl FnOnce(&mut App, Vec<SessionSummary>) + 'static) {
    let folder = (!everywhere).then(|| app.setup.folder.clone());
    app.try_call(ListParams { folder, limit: Some(LISTED), ..ListParams::default() }, |app, listed| {
        match listed {
            Ok(mut sessions) => {
                sessions.retain(|summary| {
                    Some(&summary.session) != app.id().as_ref() && !summary.title.is_empty()
                });
                then(app, sessions);
            }
            Err(error) => session::failed(app, error),
        }
    });
}

pub fn choose(app: &mut App, everywhere: bool) {
    list(app, everywhere, move |app, sessions| {
        let mut dialog = picker(app, "Resume a session", sessions);
        dialog
            .choices
            .extend((!everywhere).then(|| choice("Those of other folders…", "", |app| choose(app, true))));
        dialog::show(app, dialog);
    });
}

/// Joins the session that the daemon has open, and asks if it has several.
pub fn attach(app: &mut App) {
    list(app, true, |app, mut sessions| {
        sessions.retain(|summary| summary.activity != Activity::Closed);
        match &sessions[..] {
            [] => {
                let problem = "no session is running; `hames --continue` goes on with this folder's latest";
                session::failed(app, RpcError::new(ErrorCode::NotFound, problem));
            }
            [only] => session::open(app, only.session.clone()),
            _ => dialog::show(app, picker(app, "Attach to a session", sessions)),
        }
    });
}

fn picker(app: &App, title: &str, sessions: Vec<SessionSummary>) -> Dialog {
    let choices = sessions.iter().map(|summary| {
        let age = match app.now.saturating_sub(summary.updated) / 60_000 {
            _ if summary.activity == Activity::Working => "working".into(),
            _ if summary.activity == Activity::Waiting => "waits for you".into(),
            0 => "just now".into(),
            minutes @ ..60 => format!("{minutes} min ago"),
            minutes @ ..2_880 => format!("{} h ago", minutes / 60),
            minutes => format!("{} days ago", minutes / 1_440),
        };
        let folder = summary.folder.file_name().filter(|_| summary.folder != app.setup.folder);
        let folder = folder.map(|name| format!(" · {}", name.display())).unwrap_or_default();
        let id = summary.session.clone();
        let mut choice = choice(&summary.title, age + &folder, move |app| session::open(app, id.clone()));
        choice.key = summary.session.to_string();
        choice
    });
    let mut dialog = Dialog::new(title, choices).filtered();
    dialog.cancelled = app.session.is_none().then(|| Rc::new(session::quit) as _);
    let sessions = Rc::new(sessions);
    dialog.moved = Some(Rc::new(move |app| {
        preview(app, &sessions);
        search(app, sessions.clone());
    }));
    dialog
}

fn current(app: &App) -> Option<String> {
    Some(app.dialog.as_ref()?.current()?.key)
}

fn preview(app: &mut App, sessions: &[SessionSummary]) {
    let key = current(app);
    let Some(summary) = sessions.iter().find(|summary| Some(summary.session.as_str()) == key.as_deref())
    else {
        return app.dialog.iter_mut().for_each(|dialog| dialog.preview.clear());
    };
    session::read(
        app,
        summary.session.clone(),
        summary.events.saturating_sub(PREVIEWED_EVENTS),
        move |app, entries| {
            let said = entries.iter().rfind(|entry| matches!(entry, Entry::Said { .. }));
            let reply = entries.iter().rfind(|entry| matches!(entry, Entry::Reply(_)));
            if current(app) == key {
                app.dialog
                    .iter_mut()
                    .for_each(|dialog| dialog.preview = said.into_iter().chain(reply).cloned().collect());
            }
        },
    );
}

fn search(app: &mut App, sessions: Rc<Vec<SessionSummary>>) {
    let Some(query) =
        app.dialog.as_ref().map(|dialog| dialog.text().to_owned()).filter(|text| text.len() > 2)
    else {
        return;
    };
    app.try_call(SearchParams::new(query.clone()).limit(Some(LISTED)), move |app, hits| {
        let (before, hits) = (current(app), hits.unwrap_or_default());
        let Some(dialog) = app.dialog.as_mut().filter(|dialog| dialog.text() == query) else { return };
        for choice in dialog
            .choices
            .iter_mut()
            .filter(|choice| hits.iter().any(|hit| hit.session.as_str() == choice.key))
        {
            choice.found_by = Some(query.clone());
        }
        // The list has grown, and the same session stays selected.
        dialog.selected =
            dialog.visible().iter().position(|choice| Some(&choice.key) == before.as_ref()).unwrap_or(0);
        if before.is_none() {
            preview(app, &sessions);
        }
    });
}
