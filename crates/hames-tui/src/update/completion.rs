//! Completes `/commands`, `@files` and `$skills` in the draft.

use hames_protocol::InputKind;
use hames_protocol::methods::{CommandsParams, FileSearchParams, Loaded, LoadedParams};

use super::{commands, sending};
use crate::keys::Action;
use crate::state::{App, Completion};

/// After the draft or its caret has changed.
pub fn update(app: &mut App) {
    let range = app.draft.argument();
    let word = app.draft.text()[range.clone()].to_owned();
    let offer =
        |range, items: Vec<_>| (!items.is_empty()).then_some(Completion { range, items, selected: 0 });
    if let Some(session) = app.id().filter(|_| app.draft.text() == "/") {
        // An MCP server's prompts come after the session has opened.
        app.try_call(CommandsParams::new(session), |app, commands| {
            app.session.iter_mut().zip(commands).for_each(|(session, commands)| session.commands = commands);
        });
    }
    match (word.split_at_checked(1), app.id()) {
        (Some(("/", name)), _) if word == app.draft.text() => {
            let mut items = commands::all(app);
            items.retain(|command| command.name.contains(name));
            items.sort_by_key(|command| (command.name != name, !command.name.starts_with(name)));
            let items = items.into_iter().map(|command| (format!("/{}", command.name), command.description));
            let alias =
                commands::alias(app, name).map(|meant| (word.clone(), format!("the same as {meant}")));
            app.completion = offer(range, alias.into_iter().chain(items).collect());
        }
        (Some(("$", start)), Some(session)) if !app.draft.text().starts_with('!') => {
            let start = start.to_owned();
            app.completion = app.completion.take().filter(|old| old.range.start == range.start);
            app.try_call(LoadedParams::new(session), move |app, all| {
                if app.draft.argument() == range && app.draft.text()[range.clone()] == word {
                    // A whole name needs no list, which would take the key that sends.
                    let fits = |one: &Loaded| {
                        one.kind == "skill"
                            && !one.skipped
                            && one.name.starts_with(&start)
                            && one.name != start
                    };
                    let skills = all.unwrap_or_default().into_iter().filter(fits);
                    app.completion =
                        offer(range, skills.map(|skill| (format!("${}", skill.name), skill.note)).collect());
                }
            });
        }
        (Some(("@", query)), Some(session)) => {
            // The last matches stay until the next have come, so that the list does not flicker.
            app.completion = app.completion.take().filter(|old| old.range.start == range.start);
            app.completion.iter_mut().for_each(|old| old.range = range.clone());
            app.try_call(FileSearchParams::new(session, query.into()).limit(Some(40)), move |app, paths| {
                if app.draft.argument() == range && app.draft.text()[range.clone()] == word {
                    let mention = |path: String| {
                        if path.contains(' ') { format!("@\"{path}\"") } else { format!("@{path}") }
                    };
                    let items =
                        paths.unwrap_or_default().into_iter().map(|path| (mention(path), String::new()));
                    app.completion = offer(range, items.collect());
                }
            });
        }
        _ => app.completion = None,
    }
}

/// Whether an open list took the action.
pub fn act(app: &mut App, action: Action) -> bool {
    // The draft may have been replaced from elsewhere.
    app.completion.take_if(|completion| completion.range != app.draft.argument());
    let Some(completion) = &mut app.completion else { return false };
    let count = completion.items.len();
    match action {
        Action::Up => completion.selected = (completion.selected + count - 1) % count,
        Action::Down => completion.selected = (completion.selected + 1) % count,
        Action::Interrupt => app.completion = None,
        Action::Send | Action::Queue => {
            let (range, text) = (completion.range.clone(), completion.items[completion.selected].0.clone());
            app.completion = None;
            if action == Action::Send && text.starts_with('/') {
                app.draft.set(&text);
                sending::submit(app, InputKind::Steer);
            } else {
                app.draft.replace(range, &(text + " "));
            }
        }
        _ => return false,
    }
    true
}
