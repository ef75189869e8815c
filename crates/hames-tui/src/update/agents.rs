//! `/agents` and `/goal`.

use hames_protocol::methods::{InputContent, InputParams, InterruptParams, StatusParams};
use hames_protocol::{AgentUpdated, InputKind, SessionId, TurnOptions};

use super::{pager, sending, session};
use crate::state::App;
use crate::state::dialog::{Dialog, choice};
use crate::state::entry::Level;
use crate::view::agents::{figures, in_order};

pub fn choose(app: &mut App, session: SessionId, _: &str) {
    app.call(StatusParams::new(session), |app, status| {
        if status.agents.is_empty() {
            return app.note(
                Level::Info,
                "No agent has worked for this session. Ask for one, as in: have an agent explore the parser.",
            );
        }
        let choices = in_order(&status.agents).into_iter().map(|(depth, agent)| {
            let (label, own) = (format!("{}{}", "  ".repeat(depth), agent.name), agent.clone());
            choice(
                label,
                format!("{} · {} · {}", agent.state.name(), figures(agent), agent.task),
                move |app| offer(app, own.clone()),
            )
        });
        app.dialog = Some(Dialog::new("Agents", choices).filtered());
    });
}

fn offer(app: &mut App, AgentUpdated { session: id, name, state, task, detail, .. }: AgentUpdated) {
    let [read, steered, stopped] = [(); 3].map(|()| id.clone());
    let look = choice("Look into it", "", move |app| {
        session::read(app, read.clone(), 0, |app, entries| pager::open(app, "Agent", entries, usize::MAX));
    });
    let title = format!("Tell {name}");
    let steer = choice("Steer it", "", move |app| {
        let session = steered.clone();
        app.dialog = Some(Dialog::new(title.clone(), []).answered(
            "it gets this at its next step",
            move |app, text| {
                let content = vec![InputContent::Text { text: text.to_string() }];
                app.call(InputParams::new(session.clone(), InputKind::Steer, content), |app, _| {
                    app.note(Level::Info, "Sent to the agent.")
                });
            },
        ));
    });
    let stop = choice("Stop it", "its work so far is kept", move |app| {
        app.call(InterruptParams::new(stopped.clone()), |_, ()| {})
    });
    let choices = [look].into_iter().chain([steer, stop].into_iter().filter(|_| state.is_active()));
    app.dialog =
        Some(Dialog::new(format!("{name}: {task}"), choices).saying(format!("{} {detail}", state.name())));
}

pub fn goal(app: &mut App, _: SessionId, check: &str) {
    let (check, text) = match check {
        "" => return app.note(Level::Error, "Give the command that shows the goal is reached, as in /goal cargo test, or end one with /goal off."),
        "off" => ("", "The goal is withdrawn. Stop here.".into()),
        _ => (check, format!("Work until `{check}` succeeds.")),
    };
    let options = TurnOptions { goal: Some(check.into()), ..TurnOptions::default() };
    sending::start(app, text.clone(), vec![InputContent::Text { text }], options, None);
}
