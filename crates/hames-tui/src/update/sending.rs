//! Turns the draft into a message, a command or a shell command. What fails to be sent comes back to the draft.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hames_protocol::methods::{InputContent, StartParams, WithdrawParams};
use hames_protocol::{InputKind, TurnOptions};

use super::{commands, session};
use crate::state::entry::Level;
use crate::state::transcript::words;
use crate::state::{App, Effect};

pub fn submit(app: &mut App, kind: InputKind) {
    let text = app.draft.set("").trim_end().to_owned();
    (app.history.shown, app.completion) = (None, None);
    if text.is_empty() {
        let is_owed = app.status().is_some_and(|status| status.turn.is_some())
            || app.transcript.inbox.iter().any(|input| input.kind != InputKind::Inject);
        if is_owed && !app.is_working() {
            start(app, text, Vec::new(), TurnOptions::default(), None);
        }
        return;
    }
    if app.history.sent.last() != Some(&text) {
        app.history.sent.push(text.clone());
        app.effects.push(Effect::Remember(text.clone()));
    }
    send(app, text, kind);
}

pub fn send(app: &mut App, text: String, kind: InputKind) {
    let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
    // `/etc/hosts is wrong` is no command.
    let name = first.strip_prefix('/').filter(|name| !name.contains(['/', '.']));
    if matches!(name, Some("quit" | "exit")) {
        session::ask_to_quit(app);
    } else if !app.is_ready {
        app.unsent.push(text);
    } else if let Some(command) = text.strip_prefix('!').map(str::trim).filter(|command| !command.is_empty())
    {
        let options = TurnOptions { run: Some(command.into()), ..TurnOptions::default() };
        start(app, text, Vec::new(), options, None);
    } else if let Some(meant) = name.and_then(|name| commands::alias(app, name)) {
        send(app, meant.into(), kind);
    } else if let Some(name) = name {
        if commands::run(app, name, rest.trim()) {
        } else if name.starts_with("mcp__") || commands::all(app).iter().any(|command| command.name == name) {
            let command = InputContent::Command { name: name.into(), arguments: rest.trim().into() };
            start(app, text, vec![command], TurnOptions::default(), Some(InputKind::FollowUp));
        } else {
            let problem = format!(
                "/{name} is not a command: /help lists them. To send it as text, begin with a space."
            );
            give_back(app, &text, problem);
        }
    } else {
        let paths = images_in(&text);
        app.effects.push(Effect::Read(
            paths.clone(),
            Box::new(move |app, files| message(app, text, kind, paths, files)),
        ));
    }
}

fn message(
    app: &mut App,
    text: String,
    kind: InputKind,
    paths: Vec<PathBuf>,
    files: Vec<Result<Vec<u8>, String>>,
) {
    let mut content = vec![InputContent::Text { text: text.clone() }];
    for (path, file) in paths.iter().zip(files) {
        match file {
            Ok(bytes) => content.push(InputContent::Image {
                name: path.display().to_string(),
                base64: BASE64_STANDARD.encode(bytes),
            }),
            Err(problem) => {
                return give_back(
                    app,
                    &text,
                    format!("{problem}. Remove it from the message, or name another."),
                );
            }
        }
    }
    start(app, text, content, TurnOptions::default(), Some(kind));
}

pub fn start(
    app: &mut App,
    typed: String,
    content: Vec<InputContent>,
    options: TurnOptions,
    if_busy: Option<InputKind>,
) {
    let Some(session) = &mut app.session else { return app.unsent.push(typed) };
    session.is_unused = false;
    let params = StartParams::new(session.id.clone(), "").content(content).options(options).if_busy(if_busy);
    app.try_call(params, move |app, started| {
        if let Err(error) = started {
            give_back(app, &typed, error.message);
        }
    });
}

fn give_back(app: &mut App, text: &str, problem: String) {
    app.note(Level::Error, problem);
    prepend(app, text);
}

pub fn prepend(app: &mut App, text: &str) {
    let gap = if app.draft.is_empty() || text.is_empty() { "" } else { "\n" };
    app.draft.set(&format!("{text}{gap}{}", app.draft.text()));
}

/// Takes the last queued message back into the draft, if there is one.
pub fn unqueue(app: &mut App) -> bool {
    let last = app.transcript.inbox.iter().rev().find_map(|input| Some((input.id, words(input)?)));
    let Some((session, (input, text))) = app.id().zip(last) else { return false };
    app.call(WithdrawParams::new(session, input), move |app, ()| prepend(app, &text));
    true
}

fn is_image(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    path.is_absolute() && ["png", "jpg", "jpeg", "gif", "webp"].iter().any(|known| extension == *known)
}

/// A picture is part of the text, as `[image PATH]`, so that it is edited, kept and recalled with it.
pub fn attach(app: &mut App, path: &Path) {
    app.draft.insert(&format!("[image {}] ", path.display()));
}

fn images_in(text: &str) -> Vec<PathBuf> {
    let paths = text.split("[image ").skip(1).filter_map(|rest| Some(PathBuf::from(rest.split_once(']')?.0)));
    paths.filter(|path| is_image(path)).collect()
}

/// A file that is dropped on the terminal arrives as its path, quoted or not.
pub fn paste(app: &mut App, text: String) {
    let unquoted = shlex::split(&text).filter(|words| words.len() == 1).and_then(|mut words| words.pop());
    let name = unquoted.unwrap_or_else(|| text.trim().into());
    let path = PathBuf::from(name.strip_prefix("file://").unwrap_or(&name));
    if !is_image(&path) || name.contains([']', '\n']) || app.draft.text().starts_with('!') {
        return app.draft.insert(&text);
    }
    app.effects.push(Effect::Read(
        vec![path.clone()],
        Box::new(
            move |app, read| {
                if read.iter().all(Result::is_ok) { attach(app, &path) } else { app.draft.insert(&text) }
            },
        ),
    ));
}
