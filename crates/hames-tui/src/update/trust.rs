//! Asks whether to trust what a project brings: once at the start, and on `/trust`.

use std::rc::Rc;

use hames_protocol::methods::{CloseParams, TrustParams, UnsubscribeParams, Untrusted, UntrustedParams};
use hames_protocol::{Hash, SessionId};

use super::approvals::GUARD_MS;
use super::session;
use crate::state::App;
use crate::state::dialog::{Act, Choice, Dialog, choice};
use crate::state::entry::{Entry, Level};
use crate::view::text::several;

/// Shows all of it in the transcript, where nothing is cut off. `reopen` follows a yes.
fn question(app: &mut App, params: UntrustedParams, waiting: &[Untrusted], reopen: Act, no: Act) -> Dialog {
    for one in waiting {
        app.entries.push(Entry::Untrusted(Box::new(Untrusted {
            origin: app.short_path(&one.origin),
            ..one.clone()
        })));
    }
    let yes = |label: String, hashes: Vec<Hash>| -> Choice {
        let (params, reopen) = (TrustParams { hashes, setup: params.setup.clone() }, reopen.clone());
        choice(label, "", move |app| {
            // At once, so that the next message waits for the hooks.
            app.is_ready = false;
            let reopen = reopen.clone();
            app.try_call(params.clone(), move |app, granted| {
                match granted {
                    Ok(()) => app.note(
                        Level::Info,
                        "Trusted until it changes. To withdraw that: hames trust --remove",
                    ),
                    Err(error) => app.note(Level::Error, error.message),
                }
                reopen(app);
            });
        })
    };
    let all = yes("Yes, trust it until it changes".into(), waiting.iter().map(|one| one.hash).collect());
    let each = waiting.iter().filter(|_| waiting.len() > 1);
    let each = each.map(|one| yes(format!("Only {}", app.short_path(&one.origin)), vec![one.hash]));
    let refusal = Choice { act: no.clone(), ..choice("No, go on without it", "", |_| {}) };
    Dialog {
        cancelled: Some(no.clone()),
        ..Dialog::new("Trust this project?", [refusal, all].into_iter().chain(each))
    }
    .saying("A project's hooks and MCP servers run outside the sandbox, with all of your rights.")
}

/// Before the first session is followed. Only a notice suggests a look, so a plain start pays nothing.
pub fn at_start(app: &mut App, id: SessionId, folder: std::path::PathBuf, again: Act, go_on: Act) {
    let mut params = UntrustedParams { setup: session::setup(app) };
    params.setup.folder = folder;
    app.try_call(params.clone(), move |app, listed| {
        let waiting: Vec<_> = listed.unwrap_or_default().into_iter().filter(|one| !one.optional).collect();
        if waiting.is_empty() {
            return go_on(app);
        }
        let reopen = Rc::new(move |app: &mut App| close(app, id.clone(), again.clone()));
        let dialog = question(app, params, &waiting, reopen, go_on);
        app.dialog = Some(Dialog { unasked_until: Some(app.now + GUARD_MS), ..dialog });
    });
}

pub fn ask(app: &mut App, id: SessionId) {
    let mut params = UntrustedParams { setup: session::setup(app) };
    params.setup.folder = app.status().map_or(params.setup.folder, |status| status.folder.clone());
    app.call(params.clone(), move |app, waiting| {
        if waiting.is_empty() {
            return app.note(Level::Info, "Nothing in this project waits for trust.");
        }
        let reopen = Rc::new(move |app: &mut App| close(app, id.clone(), Rc::new(session::connected)));
        let dialog = question(app, params, &waiting, reopen, Rc::new(|_| {}));
        app.dialog = Some(match app.status().map_or(0, |status| status.jobs.len()) {
            0 => dialog,
            jobs => {
                dialog.saying(format!("A yes opens the session anew, which stops {}.", several(jobs, "job")))
            }
        });
    });
}

/// Trust takes effect when a session is opened.
fn close(app: &mut App, session: SessionId, then: Act) {
    app.try_call(UnsubscribeParams::new(session.clone()), move |app, _| {
        app.try_call(CloseParams::new(session), move |app, _| then(app));
    });
}
