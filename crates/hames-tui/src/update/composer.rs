//! Keys in the composer.

use std::collections::HashSet;

use hames_protocol::InputKind;
use hames_protocol::methods::InterruptParams;

use super::{approvals, completion, models, pager, restore, sending, session};
use crate::keys::Action;
use crate::state::dialog::{Dialog, choice};
use crate::state::entry::Level;
use crate::state::{App, Effect};
use crate::tty::decode::Input;
use crate::view::composer::beside;

pub fn input(app: &mut App, input: Input, action: Option<Action>) {
    let flash = app.flash.take().filter(|(_, until)| *until > app.now);
    let place = |app: &App| (app.draft.text().len(), app.draft.caret());
    let before = place(app);
    match (input, action) {
        (_, Some(action)) if completion::act(app, action) => {}
        (_, Some(action @ (Action::Up | Action::Down))) => {
            vertical(app, action == Action::Up);
            return approvals::guard(app);
        }
        (_, Some(Action::Clear)) => clear(app, flash.map(|(text, _)| text)),
        (_, Some(Action::Interrupt)) => escape(app, flash.map(|(text, _)| text)),
        (_, Some(action)) => act(app, action),
        (Input::Paste(text), _) => sending::paste(app, text),
        (Input::Key(key), _) => app.draft.insert(&String::from_iter(key.typed())),
        _ => {}
    }
    if place(app) != before {
        completion::update(app);
        approvals::guard(app);
    }
}

fn act(app: &mut App, action: Action) {
    let caret = app.draft.caret();
    match action {
        Action::Send if app.draft.text()[..caret].ends_with('\\') => {
            app.draft.replace(caret - 1..caret, "\n")
        }
        Action::Send => sending::submit(app, InputKind::Steer),
        Action::Queue if app.is_working() => sending::submit(app, InputKind::FollowUp),
        Action::Unqueue => drop(sending::unqueue(app)),
        Action::Newline => app.draft.insert("\n"),
        Action::Mode => models::next_mode(app),
        Action::Transcript => pager::transcript(app),
        Action::History => search(app),
        Action::Quit if app.draft.is_empty() => session::ask_to_quit(app),
        Action::Editor => app.effects.push(Effect::Edit(
            app.draft.text().into(),
            Box::new(|app, edited| match edited {
                Ok(text) => drop(app.draft.set(text.trim_end_matches('\n'))),
                Err(problem) => app.note(Level::Error, problem),
            }),
        )),
        Action::Image => app.effects.push(Effect::PasteImage(Box::new(|app, saved| match saved {
            Ok(path) => sending::attach(app, &path),
            Err(problem) => app.note(Level::Error, problem),
        }))),
        Action::PageUp => app.draft.place(0),
        Action::PageDown => app.draft.place(usize::MAX),
        _ => app.draft.act(action),
    }
}

fn interrupt(app: &mut App) {
    if let Some(session) = app.id().filter(|_| app.is_working() || app.prompt.is_some()) {
        app.call(InterruptParams::new(session), |_, ()| {});
    }
}

fn escape(app: &mut App, flash: Option<String>) {
    let again = format!("{} again goes back to an earlier message", app.keymap.name(Action::Interrupt));
    let is_at_rest = app.is_ready && !app.is_working() && app.prompt.is_none() && app.draft.is_empty();
    match app.id().filter(|_| is_at_rest) {
        Some(session) if flash.as_ref() == Some(&again) => restore::rewind(app, session),
        Some(_) => app.flash(again),
        None => interrupt(app),
    }
}

fn clear(app: &mut App, flash: Option<String>) {
    let again = format!("{} again quits", app.keymap.name(Action::Clear));
    if !app.draft.is_empty() {
        app.draft.set("");
        app.history.shown = None;
        app.flash(format!("{} brings the draft back", app.keymap.name(Action::Undo)));
    } else if flash.as_ref() == Some(&again) {
        session::ask_to_quit(app);
    } else {
        interrupt(app);
        app.flash(again);
    }
}

/// Moves within the draft, and at its edge through the queue and the history.
fn vertical(app: &mut App, up: bool) {
    if let Some(place) = beside(&app.draft, app.size.0, up) {
        return app.draft.place(place);
    }
    if up && app.draft.is_empty() && sending::unqueue(app) {
        return;
    }
    let history = &mut app.history;
    let at = history.shown.as_ref().map_or(history.sent.len(), |(at, _)| *at);
    let Some(next) = (if up { at.checked_sub(1) } else { history.shown.as_ref().map(|_| at + 1) }) else {
        return;
    };
    let aside = history.shown.take().map_or_else(|| app.draft.text().to_owned(), |(_, aside)| aside);
    app.draft.set(history.sent.get(next).unwrap_or(&aside));
    history.shown = (next < history.sent.len()).then_some((next, aside));
}

fn search(app: &mut App) {
    let mut seen = HashSet::new();
    let choices = app.history.sent.iter().rev().filter(|text| seen.insert(*text)).map(|text| {
        let whole = text.clone();
        choice(text, "", move |app| drop(app.draft.set(&whole)))
    });
    app.dialog = Some(Dialog::new("History", choices).filtered());
}
