//! The commands that the interface carries out itself. The server adds its own, which are prompts.

use hames_protocol::methods::{CommandListing, DiffParams, ForkParams, StatusParams, StopJobParams, Way};
use hames_protocol::{SessionId, TurnOptions};

use super::{first_run, loaded, models, pager, reports, restore, resume, sending, session, trust};
use crate::state::dialog::{Dialog, choice};
use crate::state::entry::{self, Entry, Level};
use crate::state::{App, Effect};

/// With the session, and what was written after the name.
type Run = fn(&mut App, SessionId, &str);

/// Each with its name, what may follow that, and what it does.
const COMMANDS: &[(&str, &str, &str, Run)] = &[
    ("help", "", "commands and keys", |app, _, _| reports::help(app)),
    ("model", "[NAME]", "switch the model", |app, _, name| models::model(app, name)),
    ("effort", "[LEVEL]", "how hard the model thinks", |app, _, level| models::effort(app, level)),
    ("mode", "[MODE]", "how much the agent may do unasked", |app, _, mode| models::mode(app, mode)),
    ("new", "", "start a new session", |app, _, _| when_idle(app, session::create)),
    ("resume", "[ID]", "go on with an earlier session", |app, _, id| {
        when_idle(app, |app| resume::named(app, id))
    }),
    ("fork", "", "go on in a copy of this session", |app, session, _| {
        when_idle(app, |app| app.call(ForkParams::new(session), session::open));
    }),
    ("rewind", "", "go back to before an earlier message", |app, id, _| {
        when_idle(app, |app| restore::rewind(app, id))
    }),
    ("undo", "", "take back the last turn's changes to files", |app, _, _| {
        when_idle(app, |app| restore::confirm(app, Way::Undo, None));
    }),
    ("redo", "", "put back what was undone", |app, _, _| {
        when_idle(app, |app| restore::confirm(app, Way::Redo, None))
    }),
    ("diff", "", "the agent's changes to files", diff),
    ("compact", "[FOCUS]", "replace the conversation by a summary", |app, _, focus| {
        let options = TurnOptions { compact: Some(focus.into()), ..TurnOptions::default() };
        sending::start(app, format!("/compact {focus}"), Vec::new(), options, None);
    }),
    ("context", "", "what fills the model's window", |app, session, _| {
        app.call(StatusParams::new(session), |app, status| {
            app.entries.push(Entry::Context(Box::new(status)))
        });
    }),
    ("cost", "", "tokens and money", |app, session, _| reports::cost(app, session)),
    ("status", "", "the session, its model and its limits", |app, session, _| reports::status(app, session)),
    ("permissions", "", "the mode and the rules in force", |app, _, _| reports::permissions(app)),
    ("loaded", "[KIND]", "instructions, skills, hooks and servers, and what was skipped", loaded::list),
    ("parts", "[rollback]", "the parts that the agent runs on; take back its last patch", loaded::parts),
    ("reload", "", "read the parts and plugins again", loaded::reload),
    ("trust", "", "read and trust the project's hooks, servers and settings", |app, session, _| {
        when_idle(app, |app| trust::ask(app, session))
    }),
    (
        "memory",
        "[log|revert]",
        "show, edit or forget what is remembered",
        |app, session, words| match words {
            "" => loaded::memory(app, session),
            _ => loaded::subcommand(app, "memory", words),
        },
    ),
    ("mcp", "[login NAME]", "MCP servers and how they stand", |app, session, words| match words {
        "" => loaded::list(app, session, "mcp"),
        _ => loaded::subcommand(app, "mcp", words),
    }),
    ("agents", "", "look into, steer or stop the agents that work for this session", super::agents::choose),
    ("goal", "COMMAND|off", "keep working until a command succeeds", super::agents::goal),
    ("jobs", "", "list and stop background jobs", jobs),
    ("copy", "[code]", "copy the last reply, or its last block of code", copy),
    ("export", "[FILE]", "save the conversation as Markdown", export),
    ("verbose", "", "fold or unfold reasoning and output from now on", |app, _, _| {
        app.verbose = !app.verbose;
        app.note(
            Level::Info,
            format!(
                "Reasoning and output are {} from now on.",
                if app.verbose { "unfolded" } else { "folded" }
            ),
        );
    }),
    ("setup", "", "choose the provider, key and model for new sessions", |app, _, _| {
        when_idle(app, first_run::begin)
    }),
    ("detach", "", "leave, and let the session go on", |app, _, _| session::detach(app)),
    ("quit", "", "leave, and end the session's jobs", |app, _, _| session::ask_to_quit(app)),
];

/// What other agents call these.
const ALIASES: [(&str, &str); 5] = [
    ("clear", "/new"),
    ("hooks", "/loaded hooks"),
    ("skills", "/loaded skills"),
    ("login", "/setup"),
    ("usage", "/cost"),
];

/// The command that `name` stands for, unless the session has one of that name.
pub fn alias(app: &App, name: &str) -> Option<&'static str> {
    let (_, meant) = ALIASES.iter().find(|(alias, _)| *alias == name)?;
    all(app).iter().all(|command| command.name != name).then_some(meant)
}

/// The interface's own, then those of the server's that have another name.
pub fn all(app: &App) -> Vec<CommandListing> {
    let own = COMMANDS.iter().map(|(name, hint, description, _)| {
        CommandListing::new(name.to_string(), description.to_string()).hint(hint.to_string())
    });
    let served = app.session.iter().flat_map(|session| &session.commands);
    own.chain(served.filter(|command| COMMANDS.iter().all(|(name, ..)| *name != command.name)).cloned())
        .collect()
}

/// Whether it is one of the interface's own.
pub fn run(app: &mut App, name: &str, arguments: &str) -> bool {
    let found = COMMANDS.iter().find(|(known, ..)| *known == name).zip(app.id());
    found.map(|((.., run), session)| run(app, session, arguments)).is_some()
}

fn when_idle(app: &mut App, run: impl FnOnce(&mut App)) {
    if app.is_working() {
        app.note(Level::Error, "The agent is working. Wait for it or interrupt it, then try again.");
    } else {
        run(app);
    }
}

fn diff(app: &mut App, session: SessionId, _: &str) {
    app.call(DiffParams::new(session).setup(app.setup.clone()), |app, diff| match diff.lines().count() {
        0 => app.note(Level::Info, "No change of the agent's is on record."),
        lines if lines < app.size.1 => app.entries.push(Entry::Diff(diff)),
        _ => pager::open(app, "Changes", vec![Entry::Diff(diff)], 0),
    });
}

fn jobs(app: &mut App, session: SessionId, _: &str) {
    app.call(StatusParams::new(session.clone()), move |app, status| {
        if status.jobs.is_empty() {
            return app.note(Level::Info, "No job is running.");
        }
        let choices = status.jobs.into_iter().map(|job| {
            let params = StopJobParams::new(session.clone(), job.id);
            choice(&job.command, format!("job {}", job.id), move |app| {
                app.call(params.clone(), move |app, ()| {
                    app.note(Level::Info, format!("Stopped job {}.", job.id));
                    session::refresh(app);
                });
            })
        });
        let leave = choice("Leave them running", "", |_| {});
        app.dialog = Some(Dialog::new("Stop a job?", [leave].into_iter().chain(choices)));
    });
}

fn copy(app: &mut App, _: SessionId, what: &str) {
    let reply = app.transcript.last_reply.trim();
    let text = if what == "code" { crate::view::markdown::last_code(reply) } else { reply.to_owned() };
    if text.is_empty() {
        return app.note(Level::Error, "There is nothing to copy.");
    }
    app.note(
        Level::Info,
        format!("Sent {} to the clipboard.", crate::view::text::several(text.lines().count(), "line")),
    );
    app.effects.push(Effect::Copy(text));
}

fn export(app: &mut App, session: SessionId, name: &str) {
    let name = if name.is_empty() { format!("hames-{session}.md") } else { name.into() };
    let path = match (name.strip_prefix("~/"), app.setup.env.get("HOME")) {
        (Some(rest), Some(home)) => std::path::Path::new(home).join(rest),
        _ => app.setup.folder.join(name),
    };
    session::read(app, session, 0, move |app, entries| {
        let saved = format!("Saved the conversation to {}", path.display());
        app.effects.push(Effect::Create(
            path,
            entry::export(&entries),
            Box::new(|app, written| match written {
                Ok(()) => app.note(Level::Info, saved),
                Err(problem) => app.note(Level::Error, format!("{problem}. Name another file: /export FILE")),
            }),
        ));
    });
}
