//! Keys in a dialog.

use std::rc::Rc;

use super::approvals::GUARD_MS;
use crate::keys::Action;
use crate::state::App;
use crate::state::dialog::{Act, Dialog};
use crate::state::editor::Editor;
use crate::tty::decode::Input;

pub enum Outcome {
    Open,
    Cancelled,
    Chosen(Act),
}

/// Types or edits in a field of one line.
pub fn edit(editor: &mut Editor, input: &Input, action: Option<Action>) {
    match (input, action) {
        (_, Some(action)) => editor.act(action),
        (Input::Paste(text), _) => editor.insert(text.trim_matches('\n')),
        (Input::Key(key), _) => editor.insert(&String::from_iter(key.typed())),
        _ => {}
    }
}

pub fn steer(dialog: &mut Dialog, input: &Input, action: Option<Action>) -> Outcome {
    let visible = dialog.visible();
    let (count, at) = (visible.len().max(1), dialog.selected);
    let chosen =
        |at: usize| visible.get(at).map_or(Outcome::Open, |choice| Outcome::Chosen(choice.act.clone()));
    match (action, &mut dialog.field, input) {
        (Some(Action::Interrupt | Action::Clear), ..) => return Outcome::Cancelled,
        (Some(Action::Up), ..) => dialog.selected = (at + count - 1) % count,
        (Some(Action::Down | Action::History | Action::Queue), ..) => dialog.selected = (at + 1) % count,
        (Some(Action::PageUp), ..) => dialog.selected = at.saturating_sub(8),
        (Some(Action::PageDown), ..) => dialog.selected = (at + 8).min(count - 1),
        (Some(Action::Send), Some(field), _) if visible.is_empty() => {
            let (answer, text) = (field.answer.clone(), field.editor.text().trim().to_owned());
            return answer
                .map_or(Outcome::Open, |answer| Outcome::Chosen(Rc::new(move |app| answer(app, &text))));
        }
        (Some(Action::Send), ..) => return chosen(at),
        (_, Some(field), _) => {
            edit(&mut field.editor, input, action);
            dialog.selected = 0;
        }
        (_, None, Input::Key(key)) => {
            let number = key.typed().and_then(|letter| letter.to_digit(10)?.checked_sub(1));
            return number.map_or(Outcome::Open, |number| chosen(number as usize));
        }
        _ => {}
    }
    Outcome::Open
}

/// A dialog that nobody asked for takes no key that may belong to what the person is typing.
pub fn is_for_the_draft(app: &mut App, input: &Input, action: Option<Action>) -> bool {
    let Some(dialog) = &mut app.dialog else { return false };
    let Some(until) = dialog.unasked_until else { return false };
    let is_answer = action == Some(Action::Send) || input.is_digit();
    match action {
        Some(Action::Up | Action::Down) if app.now >= until => dialog.unasked_until = None,
        Some(Action::Interrupt) => {}
        _ if is_answer && app.now >= until && app.draft.is_empty() => {}
        _ => {
            dialog.unasked_until = Some(app.now + GUARD_MS);
            return true;
        }
    }
    false
}

pub fn input(app: &mut App, input: &Input, action: Option<Action>) {
    let Some(mut dialog) = app.dialog.take() else { return };
    match steer(&mut dialog, input, action) {
        Outcome::Chosen(act) => act(app),
        Outcome::Cancelled => dialog.cancelled.into_iter().for_each(|cancelled| cancelled(app)),
        Outcome::Open => show(app, dialog),
    }
}

pub fn show(app: &mut App, dialog: Dialog) {
    let moved = dialog.moved.clone();
    app.dialog = Some(dialog);
    moved.into_iter().for_each(|moved| moved(app));
}
