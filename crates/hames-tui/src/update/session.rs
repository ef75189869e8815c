//! Opening, following and leaving a session.

use std::rc::Rc;

use hames_protocol::methods::*;
use hames_protocol::{ErrorCode, Event, InputKind, Notification, RpcError, SessionId};

use super::{approvals, first_run, loaded, resume, sending, trust};
use crate::Start;
use crate::keys::Action;
use crate::state::dialog::{Dialog, choice};
use crate::state::entry::{Entry, Level};
use crate::state::transcript::Transcript;
use crate::state::{App, Effect, Leaving, Session};
use crate::view::text::several;

/// A resumed session is read from this many events before its end, and this many entries are printed.
pub const REPLAYED_EVENTS: u64 = 500;
const REPLAYED_ENTRIES: usize = 30;
/// Events that say nothing new about the status.
const QUIET: [&str; 5] = ["tool.output", "tool.started", "request.started", "network.accessed", "log.signed"];

/// The setup, with what the person has chosen since.
pub fn setup(app: &App) -> Setup {
    let mut setup = app.setup.clone();
    let chosen = app.chosen.iter().map(|(key, value)| (key.to_string(), value.clone()));
    setup.settings.extend(chosen.map(|(key, value)| Setting { source: format!("/{key}"), key, value }));
    setup
}

pub fn connected(app: &mut App) {
    match (app.id(), app.start.clone()) {
        (Some(session), _) if app.session.as_ref().is_some_and(|session| session.is_unused) => {
            app.session = None;
            app.try_call(DeleteParams { session: Some(session), ..DeleteParams::default() }, |app, _| {
                create(app)
            });
        }
        (Some(session), _) => {
            let params = ResumeParams::new(session, setup(app));
            app.try_call(params, |app, opened| read_status(app, opened, false));
        }
        (_, Some(Start::Find(params))) => app.try_call(params, |app, found| match found {
            Ok(session) => open(app, session),
            Err(error) => failed(app, error),
        }),
        (_, Some(Start::Choose)) => resume::choose(app, false),
        (_, Some(Start::Attach)) => resume::attach(app),
        _ => create(app),
    }
}

pub fn lost(app: &mut App) {
    (app.is_ready, app.prompt) = (false, None);
    app.approvals.clear();
    match &mut app.leaving {
        Some(leaving) => leaving.by = 0,
        None => app.note(Level::Warning, "The connection to the daemon was lost. Connecting again."),
    }
}

pub fn create(app: &mut App) {
    app.try_call(CreateParams::new(setup(app)), |app, opened| match opened {
        Err(error) if app.session.is_none() && error.is(ErrorCode::Invalid) => first_run::offer(app, error),
        opened => read_status(app, opened, true),
    });
}

pub fn open(app: &mut App, session: SessionId) {
    let params = ResumeParams::new(session, app.setup.clone());
    app.try_call(params, |app, opened| {
        if opened.is_ok() {
            app.chosen.clear();
        }
        read_status(app, opened, false);
    });
}

/// Without a session that works, there is nothing to go on with.
pub fn failed(app: &mut App, error: RpcError) {
    if error.is(ErrorCode::Lost) && !app.is_ready {
        // The next connection starts again.
    } else if app.is_ready {
        app.note(Level::Error, error.message);
    } else {
        app.leaving = Some(Leaving { by: 0, outcome: Err(error) });
    }
}

fn read_status(app: &mut App, opened: Result<OpenResponse, RpcError>, is_new: bool) {
    match opened {
        Ok(opened) => {
            app.try_call(StatusParams::new(opened.session.clone()), move |app, status| match status {
                Ok(status) if may_ask_for_trust(app, &opened, &status) => {
                    let (id, folder) = (opened.session.clone(), opened.folder.clone());
                    let same = id.clone();
                    let again =
                        move |app: &mut App| if is_new { create(app) } else { open(app, same.clone()) };
                    let go_on = move |app: &mut App| follow(app, opened.clone(), status.clone(), is_new);
                    app.has_asked_for_trust = true;
                    trust::at_start(app, id, folder, Rc::new(again), Rc::new(go_on));
                }
                Ok(status) => follow(app, opened, status, is_new),
                Err(error) => failed(app, error),
            })
        }
        Err(error) => failed(app, error),
    }
}

/// A yes opens the session anew, which must cost no work.
fn may_ask_for_trust(app: &App, opened: &OpenResponse, status: &Status) -> bool {
    let is_at_rest = status.activity == Activity::Idle && status.jobs.is_empty() && !opened.shared;
    app.session.is_none() && !app.has_asked_for_trust && !opened.notices.is_empty() && is_at_rest
}

fn follow(app: &mut App, opened: OpenResponse, status: Status, is_new: bool) {
    let id = opened.session;
    let (same, other) = match app.session.take() {
        Some(session) if session.id == id => (Some(session), None),
        other => (None, other),
    };
    if same.is_none() {
        (app.transcript, app.prompt) = (Transcript::default(), None);
        app.approvals.clear();
        app.entries.push(Entry::BrokenOff);
        if !is_new || other.is_some() {
            let what = if is_new { "New session" } else { "Session" };
            app.note(Level::Info, format!("{what} {id} in {}", status.folder.display()));
        }
    }
    if let Some(other) = other {
        release(app, &other, |_| {});
    }
    opened.open_calls.iter().for_each(|call| app.transcript.expect(call, false));
    for notice in opened.notices {
        app.note(Level::Warning, loaded::in_own_words(&app.short_path(&notice)));
    }
    let seq = same.as_ref().map_or(0, |same| same.seq).max(status.seq.saturating_sub(REPLAYED_EVENTS));
    let (is_unused, is_current) = (same.map_or(is_new, |same| same.is_unused), seq >= status.seq);
    let (replayed, commands) = (Some(Vec::new()), Vec::new());
    app.session =
        Some(Session { id: id.clone(), status, seq, replayed, commands, is_unused, refreshing: None });
    (app.start, app.is_ready) = (None, false);
    app.try_call(SubscribeParams::new(id).after(seq).approvals(true), |app, result| {
        result.unwrap_or_else(|error| failed(app, error));
    });
    if is_current {
        caught_up(app);
    }
}

/// The events have reached the status that the session was opened with, which knows what they left out.
fn caught_up(app: &mut App) {
    let Some(session) = &mut app.session else { return };
    let (mut entries, status) = (session.replayed.take().unwrap_or_default(), session.status.clone());
    let id = session.id.clone();
    if entries.len() > REPLAYED_ENTRIES || (status.seq > REPLAYED_EVENTS && !entries.is_empty()) {
        entries.drain(..entries.len().saturating_sub(REPLAYED_ENTRIES));
        app.note(
            Level::Info,
            format!("For what came earlier, press {}.", app.keymap.name(Action::Transcript)),
        );
    }
    app.entries.extend(entries);
    let since = app.transcript.turn.map_or(app.now, |(_, since)| since);
    app.transcript.turn = status.turn.filter(|_| status.activity != Activity::Idle).map(|turn| (turn, since));
    app.transcript.inbox = status.inbox;
    if status.turn.is_some() && !app.is_working() {
        app.note(
            Level::Warning,
            format!("The last turn did not end. Press {} to go on with it.", app.keymap.name(Action::Send)),
        );
    }
    approvals::show_next(app);
    app.try_call(CommandsParams::new(id), |app, commands| {
        app.is_ready = commands.as_ref().err().is_none_or(|error| !error.is(ErrorCode::Lost));
        app.session.iter_mut().for_each(|session| session.commands = commands.clone().unwrap_or_default());
        std::mem::take(&mut app.unsent)
            .into_iter()
            .for_each(|text| sending::send(app, text, InputKind::Steer));
    });
}

pub fn notification(app: &mut App, notification: Notification) {
    let current = app.id();
    match notification {
        Notification::Event { session, event: next } if current.as_ref() == Some(&session) => {
            event(app, &next)
        }
        Notification::Delta { session, delta } if current.as_ref() == Some(&session) => {
            app.transcript.delta(delta, app.now, &mut app.entries);
        }
        Notification::Closed { session } if current.as_ref() == Some(&session) && app.leaving.is_none() => {
            app.note(
                Level::Warning,
                format!("The session was closed elsewhere. Go on with: hames --resume {session}"),
            );
            app.leaving = Some(Leaving { by: 0, outcome: Ok(()) });
        }
        Notification::Request { id, ask } => {
            if let Ask::Approval(approval) = *ask {
                approvals::requested(app, id, approval);
            }
        }
        Notification::Cancelled { id } => approvals::settled(app, id),
        _ => {}
    }
}

fn event(app: &mut App, event: &Event) {
    let Some(session) = app.session.as_mut().filter(|session| event.seq > session.seq) else { return };
    session.seq = event.seq;
    session.is_unused &= event.kind != "turn.started" && event.kind != "input.added";
    if let Some(replayed) = &mut session.replayed {
        app.transcript.event(event, replayed);
        if event.seq >= session.status.seq {
            caught_up(app);
        }
        return;
    }
    let began = app.transcript.turn.map(|(_, since)| since);
    app.transcript.event(event, &mut app.entries);
    // Where the terminal does not report its focus, a long turn suggests that the person has looked away.
    if let Some(since) = began.filter(|_| !app.is_working())
        && !app.has_focus.unwrap_or(app.now.saturating_sub(since) < 30_000)
    {
        app.effects.push(Effect::Notify("hames has finished".into()));
    }
    if !QUIET.contains(&&*event.kind) {
        refresh(app);
    }
}

/// Asks for the status, with at most one request on its way.
pub fn refresh(app: &mut App) {
    let Some(session) = &mut app.session else { return };
    if session.refreshing.replace(session.refreshing.is_some()).is_some() {
        return;
    }
    let id = session.id.clone();
    app.try_call(StatusParams::new(id.clone()), move |app, status| {
        let Some(session) =
            app.session.as_mut().filter(|session| session.id == id && session.replayed.is_none())
        else {
            return;
        };
        if let Ok(mut status) = status {
            // A command that the turn waits for is not in the background.
            status.jobs.retain(|job| {
                !app.transcript.calls.values().any(|call| call.title().1 == job.command.trim())
            });
            // An approved plan changes the mode too.
            if status.mode != session.status.mode {
                app.chosen.insert("mode", serde_json::json!(status.mode));
            }
            session.status = status;
        }
        if session.refreshing.take() == Some(true) {
            refresh(app);
        }
    });
}

/// Ends a session's work. The server does not keep one that was never used.
fn release(app: &mut App, session: &Session, then: impl FnOnce(&mut App) + 'static) {
    app.try_call(CloseParams::new(session.id.clone()), |app, closed| {
        for job in closed.unwrap_or_default().stopped_jobs {
            app.note(Level::Info, format!("Stopped job {}: {}", job.id, job.command));
        }
        then(app);
    });
}

/// Asks first if that would end any work.
pub fn ask_to_quit(app: &mut App) {
    let has_jobs = app.status().is_some_and(|status| !status.jobs.is_empty());
    match app.id().filter(|_| has_jobs && !app.is_working()) {
        // The last status may count a command that has ended since.
        Some(session) => app.try_call(StatusParams::new(session), |app, status| {
            confirm_quit(app, status.map_or(0, |status| status.jobs.len()));
        }),
        None => confirm_quit(app, 0),
    }
}

fn confirm_quit(app: &mut App, jobs: usize) {
    let title = match jobs {
        _ if app.is_working() => "The agent is still working".into(),
        0 => return quit(app),
        _ => format!("{} still running", several(jobs, "job")),
    };
    let choices = [
        choice("Stop everything and quit", "", quit),
        choice("Detach", "it goes on; return with `hames attach`", detach),
    ];
    app.dialog = Some(Dialog::new(title, choices));
}

pub fn quit(app: &mut App) {
    let Some(session) = app.session.take() else {
        return app.leaving = Some(Leaving { by: 0, outcome: Ok(()) });
    };
    app.leaving = Some(Leaving { by: app.now + 3_000, outcome: Ok(()) });
    app.entries.push(Entry::BrokenOff);
    if !session.is_unused {
        app.note(Level::Info, format!("Go on with: hames --resume {}", session.id));
    }
    release(app, &session, |app| app.leaving.iter_mut().for_each(|leaving| leaving.by = 0));
}

pub fn detach(app: &mut App) {
    let Some(session) =
        app.session.as_ref().filter(|session| !session.is_unused).map(|session| session.id.clone())
    else {
        return quit(app);
    };
    app.call(DetachParams::new(session.clone()), move |app, ()| {
        app.entries.push(Entry::BrokenOff);
        app.note(Level::Info, format!("Detached. Return with: hames attach {session}"));
        app.leaving = Some(Leaving { by: 0, outcome: Ok(()) });
    });
}

/// Reads a session's entries from after an event to its end.
pub fn read(
    app: &mut App,
    session: SessionId,
    after: u64,
    then: impl FnOnce(&mut App, Vec<Entry>) + 'static,
) {
    let (mut all, mut then) = (Vec::new(), Some(then));
    read_in_parts(
        app,
        EventsParams::new(session).after(after),
        Box::default(),
        move |app, entries, is_last| {
            all.extend(entries);
            then.take_if(|_| is_last).into_iter().for_each(|then| then(app, std::mem::take(&mut all)));
            true
        },
    );
}

/// Gives `each` some entries at a time and whether they are the last, for as long as it wants more.
pub fn read_in_parts(
    app: &mut App,
    params: EventsParams,
    mut transcript: Box<Transcript>,
    mut each: impl FnMut(&mut App, Vec<Entry>, bool) -> bool + 'static,
) {
    let session = params.session.clone();
    app.call(params, move |app, events| {
        let mut entries = Vec::new();
        events.iter().for_each(|event| transcript.event(event, &mut entries));
        let Some(last) = events.last() else {
            let running = transcript.calls.into_values().filter(|call| call.started.is_some());
            each(app, running.map(|call| Entry::Call(Box::new(call))).collect(), true);
            return;
        };
        if each(app, entries, false) {
            read_in_parts(app, EventsParams::new(session).after(last.seq), transcript, each);
        }
    });
}
