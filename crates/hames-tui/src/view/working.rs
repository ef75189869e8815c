//! What the agent is doing now, and the messages that wait for it.

use hames_protocol::InputKind;

use super::text::{ACCENT, BOLD, DIM, PLAIN, Row, WARN, count, duration, row};
use super::{Look, entries};
use crate::keys::Action;
use crate::state::App;
use crate::state::transcript::{Phase, words};
use crate::update::TICK;

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const LIVE_LINES: usize = 5;
const SHOWN_QUEUE: usize = 4;

/// The running calls with their latest output, or the latest reasoning.
pub fn calls(app: &App) -> Vec<Row> {
    let (look, mut rows) = (Look { whole: false, ..Look::of(app) }, Vec::new());
    for call in app.transcript.calls.values().filter(|call| call.started.is_some()).take(app.size.1) {
        rows.extend(entries::heading(call, "○ ", ACCENT, look).into_iter().map(Row::clipped));
        let lines: Vec<_> = call.output.trim_end().lines().rev().take(LIVE_LINES).collect();
        rows.extend(lines.iter().rev().map(|line| entries::output_row(line, look).clipped()));
    }
    let reasoning = &app.transcript.reasoning;
    if let Some(last) = reasoning[reasoning.ceil_char_boundary(reasoning.len().saturating_sub(2_000))..]
        .trim_end()
        .lines()
        .next_back()
    {
        let thought = row("  ", DIM).and(last, DIM.italic()).words("  ").fitted(look.columns);
        rows.extend(thought.into_iter().rev().take(2).rev());
    }
    if !rows.is_empty() {
        rows.insert(0, Row::default());
    }
    rows
}

pub fn rows(app: &App) -> Vec<Row> {
    let mut rows = Vec::new();
    if let Some((_, since)) = app.transcript.turn.filter(|_| app.prompt.is_none()) {
        rows.extend([Row::default(), activity(app, since).clipped()]);
        rows.extend(super::agents::rows(app).into_iter().filter(|_| !app.plain));
    }
    let inbox = app.transcript.inbox.iter().filter_map(|input| Some((input.kind, words(input)?)));
    let queue: Vec<_> =
        inbox.chain(app.unsent.iter().map(|text| (InputKind::FollowUp, text.clone()))).collect();
    // The message that begins a turn passes through the inbox too.
    if queue.is_empty() || app.transcript.is_opening() {
        return rows;
    }
    rows.extend(rows.is_empty().then(Row::default));
    rows.extend(
        (queue.len() > SHOWN_QUEUE).then(|| row(&format!("  … {} more", queue.len() - SHOWN_QUEUE), DIM)),
    );
    for (kind, text) in queue.iter().rev().take(SHOWN_QUEUE).rev() {
        let label =
            if *kind == InputKind::Steer && app.is_working() { "  next step: " } else { "  queued: " };
        rows.push(row(label, DIM).and(&text[..text.floor_char_boundary(1_000)], PLAIN).clipped());
    }
    if app.is_ready {
        let send = if app.is_working() {
            String::new()
        } else {
            format!("{} sends · ", app.keymap.name(Action::Send))
        };
        rows.push(
            row(&format!("  {send}{} edits the last", app.keymap.name(Action::Unqueue)), DIM).clipped(),
        );
    }
    rows
}

fn activity(app: &App, since: u64) -> Row {
    let (transcript, stop) = (&app.transcript, format!("{} interrupts", app.keymap.name(Action::Interrupt)));
    if app.plain {
        return row(&format!("Working; {stop}"), PLAIN);
    }
    let todo = transcript.todos.iter().find(|todo| todo.status == "in_progress");
    let (doing, style) = match &transcript.phase {
        Phase::Retrying(at) => {
            (format!("Trying again in {}", duration(at.saturating_sub(app.now).div_ceil(1_000))), WARN)
        }
        Phase::Compacting => ("Compacting the conversation".into(), BOLD),
        _ if transcript.argument_bytes > 500 => {
            (format!("Writing a call, {}B", count(transcript.argument_bytes as u64)), BOLD)
        }
        Phase::Thinking(_) => ("Thinking".into(), BOLD),
        Phase::Writing | Phase::Nothing => ("Working".into(), BOLD),
    };
    let spinner = SPINNER[(app.now / TICK) as usize % SPINNER.len()];
    let notes = match transcript.phase {
        Phase::Retrying(_) => format!(" · {stop}"),
        _ => format!(" {} · {stop}", duration(app.now.saturating_sub(since) / 1_000)),
    };
    let todo = todo.map(|todo| format!(" · {}", todo.text)).unwrap_or_default();
    row(spinner, ACCENT).and(" ", PLAIN).and(&doing, style).and(&notes, DIM).and(&todo, DIM)
}
