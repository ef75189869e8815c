//! How each kind of entry reads.

use hames_protocol::methods::{Approval, Loaded, Untrusted};
use hames_protocol::{CallStatus, Rule};
use ratatui_core::style::Style;

use super::highlight::Highlighter;
use super::text::*;
use super::{Look, diff, markdown, status};
use crate::state::call::ShownCall;
use crate::state::entry::{Entry, Level, Todo};

/// The most rows of each kind that are shown while folded.
const SAID: usize = 12;
const OUTPUT: usize = 5;
const OWN_OUTPUT: usize = 100;
const CHANGE: usize = 30;
const SUBJECT_COLUMNS: usize = 400;

pub fn rows(entry: &Entry, look: Look) -> Vec<Row> {
    let limit = |rows: usize| if look.whole { usize::MAX } else { rows };
    match entry {
        Entry::Welcome(folder) => vec![
            row("hames", ACCENT.bold())
                .and(&format!(" {}  ", env!("CARGO_PKG_VERSION")), DIM)
                .and(folder, PLAIN),
            row("/ for commands, @ for files, ! for the shell, /help for keys", DIM).words(""),
        ],
        Entry::Said { text, .. } => {
            let marks = std::iter::once(look.mark("› ", "You: ")).chain(std::iter::repeat("  "));
            let rows = marks
                .zip(text.lines())
                .map(|(mark, line)| row(mark, ACCENT.bold()).and(line, BOLD).words("  "));
            folded(rows.collect(), limit(SAID), 0, look)
                .into_iter()
                .map(|row| row.tinted(Some(Tint::Own)))
                .collect()
        }
        Entry::Thought { text, seconds } => {
            let title =
                if *seconds > 0 { format!("Thought for {}", duration(*seconds)) } else { "Thought".into() };
            fold(row(look.mark("∴ ", ""), DIM).and(&title, DIM.italic()), text, true, look)
        }
        Entry::Folded(title, text) => fold(row(look.mark("· ", ""), DIM).and(title, DIM), text, false, look),
        Entry::Reply(text) | Entry::Piece(text) => markdown::render(text, look.columns, look.plain).rows,
        Entry::BrokenOff => Vec::new(),
        Entry::Call(shown) => call(shown, look),
        Entry::Asked(approval, change) => asked(approval, change, look),
        Entry::Todos(todos) => plan(todos, look),
        Entry::Note(level, text) => {
            let (mark, style) = match level {
                Level::Info => (look.mark("· ", ""), DIM),
                Level::Warning => (look.mark("! ", "Warning: "), WARN),
                Level::Error => (look.mark("✗ ", "Error: "), BAD),
            };
            let marks = std::iter::once(mark).chain(std::iter::repeat("  "));
            // What ends a note after a colon is a command to copy.
            let line = |(mark, line): (&str, &str)| match line.split_once(": hames ") {
                Some((words, command)) => {
                    row(mark, style).and(words, style).and(": ", style).and("hames ", CODE).and(command, CODE)
                }
                None => row(mark, style).and(line, style),
            };
            marks.zip(text.lines()).map(|pair| line(pair).words("  ")).collect()
        }
        Entry::Worked { seconds, files, lines: (added, removed) } => {
            let mut parts =
                Vec::from_iter((*seconds >= 10).then(|| format!("Worked for {}", duration(*seconds))));
            parts.extend((*files > 0).then(|| {
                format!("{} changed, +{added} -{removed} · /diff · /undo", several(*files, "file"))
            }));
            vec![row(&parts.join(" · "), DIM).words("")]
        }
        Entry::Diff(text) => diff::render(text, true),
        Entry::Report(title, lines) => {
            let names = lines.iter().map(|(name, _)| width(name)).max().unwrap_or(0) + 2;
            let line = |(name, text): &(String, String)| {
                row("  ", DIM)
                    .and(&pad(name, names), CODE)
                    .and(" ", PLAIN)
                    .and(text, PLAIN)
                    .words(&" ".repeat(names + 3))
            };
            [row(title, BOLD)].into_iter().chain(lines.iter().map(line)).collect()
        }
        Entry::Context(status) => status::context(status, look),
        Entry::Loaded(all) => loaded(all, look),
        Entry::Untrusted(one) => untrusted(one, look),
    }
}

/// A title with its text below it, or while folded perhaps the text's start beside it.
fn fold(title: Row, text: &str, hint: bool, look: Look) -> Vec<Row> {
    match text.trim().lines().next() {
        _ if look.whole => [title]
            .into_iter()
            .chain(text.trim().lines().map(|line| row("  ", DIM).and(line, DIM).words("  ")))
            .collect(),
        Some(first) if hint && !look.plain => {
            vec![title.and(": ", DIM.italic()).and(first.trim_matches('*'), DIM.italic()).clipped()]
        }
        _ => vec![title.words("  ")],
    }
}

/// At most `most` rows, of which `last` are from the end.
fn folded(mut rows: Vec<Row>, most: usize, last: usize, look: Look) -> Vec<Row> {
    if rows.len() > most {
        let left_out = most - 1 - last..rows.len() - last;
        let key = look.unfold.map(|key| format!(" ({key} shows all)")).unwrap_or_default();
        let note = row(&format!("  {}{} more lines{key}", look.mark("… ", ""), left_out.len()), DIM);
        rows.splice(left_out, [note]);
    }
    rows
}

pub fn output_row(line: &str, look: Look) -> Row {
    row(look.mark("  │ ", "  "), DIM).and(line, DIM)
}

/// A call's own line. A command of several lines has more.
pub fn heading(call: &ShownCall, mark: &str, style: Style, look: Look) -> Vec<Row> {
    let (verb, subject) = call.title();
    let mut highlighter = Highlighter::new(if call.tool == "shell" { "sh" } else { "" });
    let start = row(mark, style).and(&verb, BOLD).and(if subject.is_empty() { "" } else { " " }, PLAIN);
    let mut lines = subject.lines();
    let first = highlighter.line(start, lines.next().unwrap_or_default());
    if look.whole {
        [first].into_iter().chain(lines.map(|line| highlighter.line(Row::default(), line))).collect()
    } else if lines.next().is_some() || first.width() > SUBJECT_COLUMNS {
        vec![first.start(SUBJECT_COLUMNS).and(" …", DIM)]
    } else {
        vec![first]
    }
}

fn call(call: &ShownCall, look: Look) -> Vec<Row> {
    let (mark, style, how) = match call.status {
        None => (look.mark("○ ", ""), DIM, ""),
        Some(CallStatus::Ok) => (look.mark("● ", ""), GOOD, ""),
        Some(CallStatus::Error) => (look.mark("✗ ", "Failed: "), BAD, ""),
        Some(CallStatus::Denied) => (look.mark("✗ ", ""), WARN, "denied"),
        Some(CallStatus::Cancelled) => (look.mark("✗ ", ""), WARN, "stopped"),
        Some(CallStatus::NotStarted) => (look.mark("○ ", ""), DIM, "not started"),
        Some(CallStatus::OutcomeUnknown) => (look.mark("? ", ""), WARN, "outcome unknown"),
    };
    let (is_ok, lines) = (call.status == Some(CallStatus::Ok), call.output.trim_end().lines());
    let change = diff::render(&call.diff, call.diff.matches("\n+++ ").count() > 1);
    let changed = |tint| change.iter().filter(|row| row.tint == Some(tint)).count();
    let mut rows = heading(call, mark, style, look);
    if let Some(last) = rows.last_mut() {
        let notes = [
            (!how.is_empty(), format!(" ({how})"), style),
            (changed(Tint::Added) > 0, format!(" +{}", changed(Tint::Added)), GOOD),
            (changed(Tint::Removed) > 0, format!(" -{}", changed(Tint::Removed)), BAD),
            (call.seconds > 1, format!(" · {}", duration(call.seconds)), DIM),
        ];
        notes.iter().filter(|(applies, ..)| *applies).for_each(|(_, text, style)| last.push(text, *style));
    }
    let output = lines.map(|line| output_row(line, look));
    if look.whole {
        rows.extend(output.filter(|_| change.is_empty()));
        rows.extend(change);
    } else if call.is_own {
        rows.extend(folded(output.collect(), OWN_OUTPUT, OWN_OUTPUT / 2, look));
    } else if !change.is_empty() {
        let short = |row: Row| if row.width() > SUBJECT_COLUMNS { row.clipped() } else { row };
        rows.extend(folded(change, CHANGE, 0, look).into_iter().map(short).filter(|_| !call.was_shown));
    } else if call.status != Some(CallStatus::NotStarted)
        && (!is_ok || !call.is_built_in() || ["shell", "ask_user"].contains(&&*call.tool))
    {
        let output = output.filter(|_| call.output.trim() != "[Exit code 0, no output]");
        // Why a call failed matters more than keeping to one row a line.
        let fit = |row: Row| {
            if is_ok || row.width() > SUBJECT_COLUMNS {
                row.clipped()
            } else {
                row.words(look.mark("  │ ", "  "))
            }
        };
        rows.extend(folded(output.map(fit).collect(), OUTPUT + 1, 3, look));
    }
    rows
}

/// Nothing of what is to be approved is folded.
fn asked(approval: &Approval, change: &str, look: Look) -> Vec<Row> {
    let (effects, call) =
        (&approval.asked.effects, ShownCall::of(&approval.asked.tool, approval.arguments.clone()));
    let title = |text: &str| row(look.mark("? ", ""), WARN.bold()).and(text, BOLD);
    if let Some(question) = &effects.question {
        let (heading, text) = match &*call.tool {
            "exit_plan" => ("The plan".into(), &**question),
            "ask_user" => ("A question".into(), approval.arguments["question"].as_str().unwrap_or(question)),
            _ => (format!("{} asks", call.name()), &**question),
        };
        return [title(&heading)]
            .into_iter()
            .chain(markdown::render(text, look.columns, look.plain).rows)
            .collect();
    }
    let mut rows = match call.title() {
        _ if call.tool == "shell" => vec![title("Wants to run")],
        (_, subject) if !change.is_empty() => vec![title("Wants to change ").and(&subject, PLAIN)],
        (_, subject) => {
            vec![title("Wants to call ").and(&call.name(), BOLD).and(" ", PLAIN).and(&subject, PLAIN)]
        }
    };
    let mut highlighter = Highlighter::new("sh");
    rows.extend(
        effects
            .runs
            .iter()
            .flat_map(|command| command.split('\n'))
            .map(|line| highlighter.line(Row::default(), line)),
    );
    rows.extend(diff::render(change, call.tool == "apply_patch"));
    let needs = [Rule::list(&effects.grants), effects.network.join(", ")];
    rows.extend(
        needs
            .iter()
            .filter(|needs| !needs.is_empty())
            .map(|needs| row("It needs ", DIM).and(needs, WARN).words("")),
    );
    rows
}

fn untrusted(one: &Untrusted, look: Look) -> Vec<Row> {
    let head = [
        row(look.mark("? ", ""), WARN.bold()).and(&one.origin, BOLD).words("  "),
        row("  Trusting it allows ", PLAIN).and(&one.allows, WARN).words("  "),
    ];
    let bar = look.mark("  │ ", "  ");
    let text =
        one.text.trim_end().lines().map(|line| row(bar, DIM).and(line, PLAIN).wrapped(Wrap::Letters, bar));
    head.into_iter().chain(text).collect()
}

fn loaded(all: &[Loaded], look: Look) -> Vec<Row> {
    const TITLES: [(&str, &str); 11] = [
        ("instructions", "Instructions"),
        ("skill", "Skills"),
        ("command", "Commands"),
        ("agent", "Roles"),
        ("plugin", "Plugins"),
        ("rule", "Rules"),
        ("permission", "Permissions"),
        ("hook", "Hooks"),
        ("mcp", "MCP servers"),
        ("memory", "Memory"),
        ("lsp", "Language servers"),
    ];
    let known = |kind: &str| TITLES.iter().position(|(name, _)| *name == kind);
    let mut all: Vec<_> = all.iter().collect();
    all.sort_by_key(|one| (known(&one.kind).unwrap_or(usize::MAX), &one.kind));
    let mut rows = Vec::new();
    for group in all.chunk_by(|one, next| one.kind == next.kind) {
        rows.push(row(known(&group[0].kind).map_or(&group[0].kind, |at| TITLES[at].1), BOLD));
        for one in group {
            let (mark, style) = match one.skipped {
                true => (look.mark("  ✗ ", "  Skipped: "), WARN),
                false => (look.mark("  ● ", "  "), GOOD),
            };
            let origin = if one.origin == one.name { String::new() } else { format!("  {}", one.origin) };
            rows.push(row(mark, style).and(&one.name, PLAIN).and(&origin, DIM).words("    "));
            let note = row("    ", DIM).and(&one.note, if one.skipped { WARN } else { DIM });
            // Why something was skipped is never cut.
            let note = if one.skipped || look.whole { note.words("    ") } else { note.clipped() };
            rows.extend((!one.note.is_empty()).then_some(note));
        }
    }
    rows
}

fn plan(todos: &[Todo], look: Look) -> Vec<Row> {
    let item = |todo: &Todo| {
        let (mark, mark_style, style) = match &*todo.status {
            "done" => (look.mark("  ✓ ", "Done: "), GOOD, DIM),
            "in_progress" => (look.mark("  ▸ ", "Now: "), ACCENT, BOLD),
            _ => (look.mark("  ○ ", "To do: "), DIM, PLAIN),
        };
        row(mark, mark_style).and(&todo.text, style).words("    ")
    };
    let done = todos.iter().filter(|todo| todo.status == "done").count();
    let title =
        row(look.mark("● ", ""), GOOD).and("Todo", BOLD).and(&format!(" {done} of {}", todos.len()), DIM);
    [title].into_iter().chain(todos.iter().map(item)).collect()
}
