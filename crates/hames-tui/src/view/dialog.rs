//! Dialogs and lists of choices.

use ratatui_core::style::Style;

use super::text::{ACCENT, BOLD, DIM, PLAIN, Row, pad, row, width};
use super::{Frame, Look, composer, markdown};
use crate::keys::Action;
use crate::state::App;
use crate::state::dialog::Dialog;
use crate::state::editor::Editor;
use crate::state::entry::Entry;

const PREVIEW_ROWS: usize = 5;

/// The part of a list around its selected item, one to a row. Each is a label and a detail.
pub fn list(items: &[(&str, &str)], selected: usize, app: &App) -> Vec<Row> {
    let (look, most) = (Look::of(app), (app.size.1 / 3).clamp(1, 10));
    let first = selected.saturating_sub(most / 2).min(items.len().saturating_sub(most));
    let short = |label: &str| label[..label.floor_char_boundary(1_000)].to_owned();
    let details = items.iter().map(|(_, detail)| width(detail)).max().unwrap_or(0);
    let room = look.columns.saturating_sub(4 + details.min(look.columns / 3));
    let labels = items.iter().map(|(label, _)| width(&short(label))).max().unwrap_or(0).min(room);
    let item = |(at, (label, detail)): (usize, &(&str, &str))| {
        let (mark, style) = marked(at == selected, look);
        let label = row(&short(label), style).clipped().fitted(labels.max(1)).swap_remove(0);
        let gap =
            if detail.is_empty() { String::new() } else { pad("", labels.saturating_sub(label.width()) + 2) };
        row(mark, style).join(&label).and(&gap, PLAIN).and(detail, DIM).clipped()
    };
    let more = (items.len() > most).then(|| row(&format!("  {} of {}", selected + 1, items.len()), DIM));
    items.iter().enumerate().skip(first).take(most).map(item).chain(more).collect()
}

fn marked(is_selected: bool, look: Look) -> (&'static str, Style) {
    if is_selected { (look.mark("❯ ", "* "), ACCENT.bold()) } else { ("  ", PLAIN) }
}

pub fn frame(dialog: &Dialog, app: &App, has_keys: bool) -> Frame {
    let (look, visible, mut frame) = (Look::of(app), dialog.visible(), Frame::default());
    let lines = dialog.lines.iter().flat_map(|text| text.lines()).map(|line| row(line, DIM).words(""));
    frame.rows.extend([Row::default()].into_iter().chain(look.rule()));
    frame.add([row(&dialog.title, BOLD).words("")].into_iter().chain(lines), look.columns);
    if let Some(field) = &dialog.field {
        let mut masked = Editor::default();
        masked.insert(&"•".repeat(field.editor.text().chars().count().min(40)));
        let editor = if field.is_secret { &masked } else { &field.editor };
        frame.append(composer::field(editor, row(look.mark("› ", "> "), DIM), field.hint, look.columns, 4));
        let items: Vec<_> = visible.iter().map(|choice| (&*choice.label, &*choice.detail)).collect();
        frame.add(list(&items, dialog.selected, app), look.columns);
        frame.add(
            (visible.is_empty() && field.answer.is_none()).then(|| row("  nothing matches", DIM)),
            look.columns,
        );
    } else {
        // These are wrapped and never cut: they name the rules that an answer would save.
        let mut selected_row = 0;
        for (at, choice) in visible.iter().enumerate() {
            let (mark, style) = marked(at == dialog.selected, look);
            let style = if has_keys { style } else { DIM };
            selected_row = if at == dialog.selected { frame.rows.len() } else { selected_row };
            let text = row(mark, style).and(&format!("{}. {}", at + 1, choice.label), style);
            let gap = if choice.detail.is_empty() { "" } else { "  " };
            frame.add([text.and(gap, DIM).and(&choice.detail, DIM).words("     ")], look.columns);
        }
        // A screen reader follows the cursor, and so does a frame that is too high.
        frame.caret =
            (has_keys && (app.plain || frame.rows.len() + 3 > app.size.1)).then_some((selected_row, 0));
    }
    frame.add(preview(&dialog.preview, look), look.columns);
    if app.dialog.is_some() {
        let key = |action| app.keymap.name(action);
        let keys = match dialog.unasked_until.is_some() && !app.draft.is_empty() {
            true => format!("Keys go to your draft. {} turns to the question", key(Action::Down)),
            false => format!("{} confirms · {} cancels", key(Action::Send), key(Action::Interrupt)),
        };
        frame.add([Row::default(), row(&keys, DIM).clipped()], look.columns);
    }
    frame
}

fn preview(entries: &[Entry], look: Look) -> Vec<Row> {
    let rows = entries.iter().flat_map(|entry| match entry {
        Entry::Said { text, .. } => vec![row(text.lines().next().unwrap_or_default(), BOLD)],
        Entry::Reply(text) => {
            markdown::render(&text[..text.floor_char_boundary(2_000)], look.columns, look.plain).rows
        }
        _ => Vec::new(),
    });
    let rows = rows.filter(|line| line.width() > 0).take(PREVIEW_ROWS);
    let gap = (!entries.is_empty()).then(Row::default);
    gap.into_iter().chain(rows.map(|line| row(look.mark("  │ ", "  "), DIM).join(&line).clipped())).collect()
}
