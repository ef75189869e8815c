//! The full-screen pager, with the keys of `less`.

use hames_protocol::SessionId;
use hames_protocol::methods::EventsParams;

use super::{dialog, session};
use crate::keys::Action;
use crate::state::entry::Entry;
use crate::state::{App, Pager};
use crate::tty::decode::Input;
use crate::view::pager::{height, more_rows, rows};
use crate::view::printer::Printer;

/// A long session opens at once with its end.
pub fn transcript(app: &mut App) {
    let Some(open_session) = &app.session else { return };
    let (session, after) =
        (open_session.id.clone(), open_session.seq.saturating_sub(session::REPLAYED_EVENTS));
    session::read(app, session.clone(), after, move |app, entries| {
        open(app, "Transcript", entries, usize::MAX);
        if after > 0 {
            app.pager.iter_mut().for_each(|pager| pager.is_partial = true);
            read_all(app, session);
        }
    });
}

/// Lays out a part of the log at a time, so that keys are served in between, and then swaps the whole in.
fn read_all(app: &mut App, session: SessionId) {
    let (mut entries, mut laid, mut printer) = (Vec::new(), Vec::new(), Printer::default());
    let mut columns = Some(app.size.0);
    session::read_in_parts(app, EventsParams::new(session), Box::default(), move |app, more, is_last| {
        let Some(mut pager) = app.pager.take_if(|pager| pager.is_partial) else { return false };
        columns.take_if(|columns| *columns != app.size.0);
        laid.extend(more_rows(&mut printer, &more, app));
        entries.extend(more);
        if is_last {
            let (below, is_at_the_start) = (
                pager.rows.len().saturating_sub(pager.top),
                pager.top == 0 && pager.rows.len() > height(app.size),
            );
            pager.rows =
                if columns.is_some() { laid.drain(..).skip(1).collect() } else { rows(&entries, app) };
            (pager.entries, pager.is_partial) = (std::mem::take(&mut entries), false);
            let top = if is_at_the_start {
                0
            } else {
                pager.rows.len().saturating_sub(below.max(height(app.size)))
            };
            pager.top = top;
            if !pager.is_searching {
                find(&mut pager, top, true);
            }
        }
        app.pager = Some(pager);
        true
    });
}

pub fn open(app: &mut App, title: &'static str, entries: Vec<Entry>, top: usize) {
    let rows = rows(&entries, app);
    let top = top.min(rows.len().saturating_sub(height(app.size)));
    app.pager = Some(Pager { title, entries, rows, top, ..Pager::default() });
}

/// After a change of width.
pub fn lay_out(app: &mut App) {
    let Some(mut pager) = app.pager.take() else { return };
    let old = std::mem::take(&mut pager.rows).len().max(1);
    pager.rows = rows(&pager.entries, app);
    pager.top = pager.top * pager.rows.len() / old;
    app.pager = Some(pager);
}

pub fn input(app: &mut App, input: &Input, action: Option<Action>) {
    let page = height(app.size);
    let Some(pager) = &mut app.pager else { return };
    let (top, last) = (pager.top, pager.rows.len().saturating_sub(page));
    let letter = if let Input::Key(key) = input { key.typed() } else { None };
    match (action, letter.unwrap_or_default()) {
        (Some(Action::Interrupt | Action::Clear), _) if pager.is_searching => {
            (pager.is_searching, pager.query) = Default::default();
        }
        (Some(Action::Send), _) if pager.is_searching => {
            pager.is_searching = false;
            find(pager, top, true);
        }
        _ if pager.is_searching => dialog::edit(&mut pager.query, input, action),
        (Some(Action::Interrupt | Action::Clear | Action::Transcript), _) | (_, 'q') => app.pager = None,
        (Some(Action::Up), _) | (_, 'k') => pager.top = top.saturating_sub(1),
        (Some(Action::Down | Action::Send), _) | (_, 'j') => pager.top = last.min(top + 1).max(top),
        (Some(Action::PageUp | Action::Left), _) | (_, 'b') => pager.top = top.saturating_sub(page),
        (Some(Action::PageDown | Action::Right), _) | (_, ' ' | 'f') => {
            pager.top = last.min(top + page).max(top)
        }
        (Some(Action::CutToHome), _) | (_, 'u') => pager.top = top.saturating_sub(page / 2),
        (Some(Action::Quit), _) | (_, 'd') => pager.top = last.min(top + page / 2).max(top),
        (Some(Action::Home), _) | (_, 'g') => pager.top = 0,
        (Some(Action::End), _) | (_, 'G') => pager.top = last,
        (_, '/') => (pager.is_searching, pager.query) = (true, Default::default()),
        (_, 'n') => find(pager, top + 1, true),
        (_, 'N') => find(pager, top, false),
        _ => {}
    }
}

/// Brings the next row that holds the query to the top, going round at the end.
fn find(pager: &mut Pager, from: usize, forward: bool) {
    let (query, count) = (pager.query.text().to_ascii_lowercase(), pager.rows.len());
    let mut order = (0..count).map(|step| (from + if forward { step } else { count - 1 - step }) % count);
    pager.top =
        order.find(|at| pager.rows[*at].text().to_ascii_lowercase().contains(&query)).unwrap_or(pager.top);
}
