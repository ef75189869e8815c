//! The status line, and what fills the model's window.

use hames_protocol::dollars;
use hames_protocol::methods::{Mode, Status};
use ratatui_core::style::{Color, Style};
use serde::Serialize;

use super::text::*;
use super::{Look, dialog};
use crate::keys::Action;
use crate::state::App;

/// A mode's or an effort's name.
pub fn name(value: &impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

pub fn isolation(status: &Status) -> &str {
    if status.isolation == "none" { "no sandbox" } else { &status.isolation }
}

fn used(status: &Status) -> u64 {
    status.context.iter().map(|share| share.tokens).sum()
}

/// How much of the window is used, in percent.
fn fill(status: &Status) -> Option<u64> {
    (used(status) * 100).checked_div(status.window?)
}

pub fn window(status: &Status) -> String {
    match fill(status).zip(status.window) {
        Some((percent, window)) => format!("{percent}% of {}", count(window)),
        None => format!("{} tokens", count(used(status))),
    }
}

pub fn spend(status: &Status) -> Option<String> {
    let spent = status.spend.dollars().map_or("cost unknown".into(), money);
    let tokens = status.budget.tokens.map(|cap| {
        format!("{} of {} tokens", count(status.usage.all_input() + status.usage.output), count(cap))
    });
    let money = match status.budget.nanos {
        Some(cap) => Some(format!("{spent} of {}", money(dollars(cap)))),
        None => (status.spend.nanos > 0 || status.spend.unpriced).then_some(spent),
    };
    money.into_iter().chain(tokens).reduce(|money, tokens| format!("{money} · {tokens}"))
}

fn parts(status: &Status) -> Vec<(String, Style)> {
    let mode = match status.mode {
        Mode::Plan => PLAIN.fg(Color::Blue),
        Mode::Ask => WARN,
        Mode::Auto => GOOD,
        Mode::Full => BAD,
    };
    let effort = status.effort.map(|effort| format!(" {}", name(&effort))).unwrap_or_default();
    let warn_if = |is_high: bool| if is_high { WARN } else { DIM };
    let is_dear = status.budget.nanos.is_some_and(|cap| status.spend.nanos >= cap / 4 * 3);
    let cached = (status.usage.cache_read * 100).checked_div(status.usage.all_input());
    let parts = [
        Some((name(&status.mode), mode)),
        Some((format!("{}{effort}", status.model), PLAIN)),
        Some((isolation(status).into(), warn_if(status.isolation == "none"))),
        status.branch.clone().map(|branch| (branch, DIM)),
        Some((window(status), warn_if(fill(status) >= Some(75)))),
        spend(status).map(|spend| (spend, warn_if(is_dear))),
        cached.map(|percent| (format!("{percent}% cached"), DIM)),
        (!status.jobs.is_empty()).then(|| (several(status.jobs.len(), "job"), ACCENT)),
    ];
    parts.into_iter().flatten().collect()
}

/// What stands below the composer.
pub fn rows(app: &App) -> Vec<Row> {
    let key = |action| app.keymap.name(action);
    if let Some(completion) = &app.completion {
        let items: Vec<_> = completion.items.iter().map(|(text, detail)| (&**text, &**detail)).collect();
        return dialog::list(&items, completion.selected, app);
    }
    let hint = match (&app.flash, &app.prompt) {
        (Some((text, until)), _) if *until > app.now => text.clone(),
        (_, Some(prompt)) if !app.draft.is_empty() && !prompt.is_claimed => {
            format!("Keys go to your draft. {} turns to the question", key(Action::Queue))
        }
        (_, Some(prompt)) if prompt.dialog.field.is_some() => {
            format!("{} answers · {} declines", key(Action::Send), key(Action::Interrupt))
        }
        (_, Some(_)) => {
            let more =
                Some(app.approvals.len() - 1).filter(|more| *more > 0).map(|more| format!(" · {more} more"));
            format!(
                "a number or {} answers · {} interrupts{}",
                key(Action::Send),
                key(Action::Interrupt),
                more.unwrap_or_default()
            )
        }
        _ if app.plain => return Vec::new(),
        _ if app.is_working() && !app.draft.is_empty() => {
            format!("{} steers at the next step · {} queues for later", key(Action::Send), key(Action::Queue))
        }
        _ => String::new(),
    };
    let mut rows = Vec::<Row>::new();
    for (text, style) in app.status().filter(|_| !app.plain).map(parts).unwrap_or_default() {
        match rows.last_mut() {
            Some(last) if last.width() + 3 + width(&text) <= app.size.0 => {
                last.push(" · ", DIM);
                last.push(&text, style);
            }
            _ => rows.push(row("  ", DIM).and(&text, style)),
        }
    }
    // The composer's rule is gap enough.
    let gap = (app.prompt.is_some() && app.draft.is_empty()).then(Row::default);
    let hint = (!hint.is_empty()).then(|| row("  ", DIM).and(&hint, DIM).words("  "));
    gap.into_iter().chain(rows.into_iter().take(3).map(Row::clipped)).chain(hint).collect()
}

pub fn context(status: &Status, look: Look) -> Vec<Row> {
    const COLOURS: [Color; 5] = [Color::Blue, Color::Cyan, Color::Green, Color::Yellow, Color::Magenta];
    const FILLS: [&str; 3] = ["█", "▓", "▒"];
    let (used, cells) = (used(status), look.columns.saturating_sub(4).min(60) as u64);
    let whole = status.window.unwrap_or(used).max(used).max(1);
    let (mut bar, mut legend) = (row("  ", PLAIN), Vec::new());
    let names = status.context.iter().map(|share| width(&share.name)).max().unwrap_or(0);
    for (at, share) in status.context.iter().filter(|share| share.tokens > 0).enumerate() {
        let (fill, style) = (FILLS[at % FILLS.len()], PLAIN.fg(COLOURS[at % COLOURS.len()]));
        bar.push(&fill.repeat(((share.tokens * cells + whole / 2) / whole) as usize), style);
        let figures = format!(
            " {} {:>6} {:>5.1}%",
            pad(&share.name, names),
            count(share.tokens),
            share.tokens as f64 * 100.0 / whole as f64
        );
        legend.push(row("  ", PLAIN).and(look.mark(fill, ""), style).and(&figures, PLAIN));
    }
    bar.push(&"·".repeat((cells as usize + 2).saturating_sub(bar.width())), DIM);
    let window =
        status.window.map_or("; the window is unknown".into(), |window| format!(" of {}", count(window)));
    let title = row("Context", BOLD).and(&format!(" about {} tokens{window}", count(used)), DIM);
    [title].into_iter().chain((!look.plain).then_some(bar)).chain(legend).collect()
}
