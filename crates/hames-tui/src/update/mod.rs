//! How keys and the server's messages change the state.

mod agents;
mod approvals;
mod commands;
mod completion;
mod composer;
mod dialog;
mod first_run;
mod loaded;
mod models;
mod pager;
mod reports;
mod restore;
mod resume;
mod sending;
pub mod session;
mod trust;

use crate::keys::Action;
use crate::state::{App, Effect};
use crate::tty::decode::Input;

/// How often the spinner turns, in milliseconds.
pub const TICK: u64 = 100;

pub fn input(app: &mut App, input: Input) {
    let action = match &input {
        Input::Focus(has_focus) => return app.has_focus = Some(*has_focus),
        Input::Background(_) => return,
        Input::Key(key) => app.keymap.action(*key),
        Input::Paste(_) => None,
    };
    match action {
        _ if app.leaving.is_some() => {}
        Some(Action::Suspend) => app.effects.push(Effect::Suspend),
        Some(Action::Redraw) => app.effects.push(Effect::Redraw),
        _ if app.pager.is_some() => {
            pager::input(app, &input, action);
            approvals::guard(app);
        }
        _ if dialog::is_for_the_draft(app, &input, action) => composer::input(app, input, action),
        _ if app.dialog.is_some() => {
            dialog::input(app, &input, action);
            approvals::guard(app);
        }
        _ if approvals::input(app, &input, action) => {}
        _ => composer::input(app, input, action),
    }
}

pub fn resized(app: &mut App, size: (usize, usize)) {
    if std::mem::replace(&mut app.size, size).0 != size.0 {
        pager::lay_out(app);
    }
}

/// When the screen next changes by itself. An idle interface has no timer.
pub fn next_change(app: &App) -> Option<u64> {
    let spins = app.is_working() && app.prompt.is_none() && app.pager.is_none() && !app.plain;
    let times = [
        spins.then_some((app.now / TICK + 1) * TICK),
        app.prompt.as_ref().map(|prompt| prompt.guarded_until),
        app.flash.as_ref().map(|(_, until)| *until),
        app.leaving.as_ref().map(|leaving| leaving.by),
    ];
    times.into_iter().flatten().filter(|time| *time > app.now).min()
}
