//! What `/help`, `/status`, `/cost` and `/permissions` print.

use hames_protocol::ledger::{CostParams, Grouping};
use hames_protocol::methods::{ConfigParams, StatusParams};
use hames_protocol::{SessionId, dollars};

use super::{commands, models, session};
use crate::keys::ACTIONS;
use crate::state::App;
use crate::state::entry::Entry;
use crate::view::status::{isolation, name, spend, window};
use crate::view::text::{count, duration, money, several};

fn report<'a>(app: &mut App, title: &str, rows: impl IntoIterator<Item = (&'a str, String)>) {
    let rows = rows.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| (name.into(), text));
    app.entries.push(Entry::Report(title.into(), rows.collect()));
}

pub fn help(app: &mut App) {
    let commands = commands::all(app).into_iter();
    let rows = commands.map(|command| (format!("/{} {}", command.name, command.hint), command.description));
    app.entries.push(Entry::Report("Commands".into(), rows.collect()));
    let marks = [("@", "mention a file"), ("$", "use a skill"), ("!", "at the start, run a shell command")];
    let keys = ACTIONS.iter().filter(|(.., help)| !help.is_empty());
    let keys = keys.map(|(action, .., help)| {
        (app.keymap.keys(*action).take(2).collect::<Vec<_>>().join(", "), help.to_string())
    });
    let rows = keys.chain(marks.map(|(mark, help)| (mark.into(), help.into()))).collect();
    app.entries.push(Entry::Report("Keys".into(), rows));
}

pub fn status(app: &mut App, session: SessionId) {
    app.call(StatusParams::new(session.clone()), move |app, status| {
        let rows = [
            ("id", session.to_string()),
            ("folder", status.folder.display().to_string()),
            ("branch", status.branch.clone().unwrap_or_default()),
            ("model", status.model.clone()),
            ("effort", status.effort.as_ref().map(name).unwrap_or_default()),
            ("mode", format!("{}, {}", name(&status.mode), isolation(&status))),
            ("context", window(&status)),
            ("cost", spend(&status).unwrap_or_default()),
            ("jobs", status.jobs.len().to_string()),
        ];
        report(app, "Session", rows);
    });
}

pub fn cost(app: &mut App, session: SessionId) {
    app.call(
        CostParams { by: Grouping::Model, session: Some(session), ..CostParams::default() },
        |app, cost| {
            let price = |cost: Option<f64>| cost.map_or("unknown, as a model has no price".into(), money);
            let (total, budget) = (&cost.total, app.status().map(|status| status.budget).unwrap_or_default());
            let cap = budget.nanos.map(|cap| format!(" of {}", money(dollars(cap)))).unwrap_or_default();
            let tokens =
                |number| format!("{}{} tokens", if total.estimated { "~" } else { "" }, count(number));
            let rows = [
                ("cost", price(total.cost_usd) + &cap),
                ("input", tokens(total.input)),
                ("cache read", tokens(total.cache_read)),
                ("cache write", tokens(total.cache_write)),
                ("output", tokens(total.output)),
                (
                    "work",
                    format!(
                        "{}, {}, {}",
                        several(total.requests as usize, "request"),
                        several(total.calls as usize, "call"),
                        duration(total.seconds as u64)
                    ),
                ),
            ];
            let models =
                cost.rows.iter().filter(|_| cost.rows.len() > 1).map(|row| (&*row.name, price(row.cost_usd)));
            let breaks = cost.cache_breaks.iter().rev().take(5).rev();
            let breaks = breaks.map(|lost| {
                ("cache break", format!("{}: {} tokens sent again", lost.cause, count(lost.tokens)))
            });
            let problems = cost.problems.iter().map(|problem| ("not counted", problem.clone()));
            report(app, "This session", rows.into_iter().chain(models).chain(breaks).chain(problems));
        },
    );
}

pub fn permissions(app: &mut App) {
    let mut setup = session::setup(app);
    setup.folder = app.status().map_or(setup.folder, |status| status.folder.clone());
    app.call(ConfigParams { setup }, |app, configuration| {
        let Some(status) = app.status() else { return };
        let mode = format!("{}: {}; /mode changes it", name(&status.mode), models::meaning(status.mode));
        let head = [("mode", mode), ("commands", isolation(status).into())];
        let none = configuration
            .rules
            .is_empty()
            .then(|| ("rules", "none; [permissions] in config.toml adds them".into()));
        let rules = configuration.rules.into_iter().map(|rule| ("rule", rule));
        report(app, "Permissions", head.into_iter().chain(none).chain(rules));
    });
}
