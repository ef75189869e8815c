//! Approvals, questions and plans. What was typed for the draft never answers one.

use hames_protocol::methods::{AnswerParams, Approval, Verdict};
use hames_protocol::{Lasting, Rule};
use serde_json::Value;

use super::dialog::{Outcome, steer};
use crate::keys::Action;
use crate::state::call::ShownCall;
use crate::state::dialog::{Choice, Dialog, choice};
use crate::state::entry::{Entry, Level};
use crate::state::{App, Effect, Prompt};
use crate::tty::decode::Input;

/// A key that comes sooner after a prompt, or after typing, was not meant for the prompt.
pub const GUARD_MS: u64 = 500;

pub fn requested(app: &mut App, id: u64, approval: Approval) {
    if app.approvals.is_empty() && app.has_focus != Some(true) {
        app.effects.push(Effect::Notify("hames needs your answer".into()));
    }
    app.approvals.push_back((id, approval));
    show_next(app);
}

pub fn settled(app: &mut App, id: u64) {
    if app.approvals.front().is_some_and(|(first, _)| *first == id) {
        app.prompt = None;
    }
    app.approvals.retain(|(other, _)| *other != id);
    show_next(app);
}

pub fn guard(app: &mut App) {
    app.prompt
        .iter_mut()
        .for_each(|prompt| (prompt.guarded_until, prompt.is_claimed) = (app.now + GUARD_MS, false));
}

/// What is asked goes into the transcript, where nothing of it is cut off. Only the choices are live.
pub fn show_next(app: &mut App) {
    let is_free =
        app.prompt.is_none() && app.session.as_ref().is_some_and(|session| session.replayed.is_none());
    let Some((id, approval)) = app.approvals.front().filter(|_| is_free).cloned() else { return };
    let (dialog, guarded_until) = (dialog(id, &approval), app.now + GUARD_MS);
    app.prompt = Some(Prompt { approval: approval.clone(), dialog, guarded_until, is_claimed: false });
    app.transcript.calls.entry(approval.asked.call).and_modify(|call| call.was_shown = true);
    let is_local = app.status().is_some_and(|status| status.isolation != "remote");
    let file = approval.asked.effects.writes.iter().take(usize::from(is_local)).cloned().collect();
    app.effects.push(Effect::Read(
        file,
        Box::new(move |app, mut read| {
            let before =
                read.pop().and_then(Result::ok).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            let call = ShownCall::of(&approval.asked.tool, approval.arguments.clone());
            app.entries.push(Entry::Asked(Box::new(approval), call.change(before.as_deref())));
        }),
    ));
}

fn answer(app: &mut App, id: u64, answer: Verdict) {
    let Some((_, approval)) = app.approvals.iter().find(|(other, _)| *other == id).cloned() else {
        app.draft.insert(&answer.reason);
        return app.note(Level::Warning, "That is no longer being asked.");
    };
    let rules = Rule::list(&approval.asked.rules);
    match answer.lasting {
        Lasting::Once => {}
        Lasting::Session => app.note(Level::Info, format!("Allowed for this session: {rules}")),
        Lasting::Project => app.note(Level::Info, format!("Allowed in this project from now on: {rules}")),
    }
    // The results of the built-in tools show the words themselves.
    if approval.asked.effects.question.is_some()
        && !ShownCall::of(&approval.asked.tool, Value::Null).is_built_in()
    {
        let words = match (answer.allow, &*answer.reason) {
            (false, _) => "You declined.".into(),
            (true, "") => "You accepted.".into(),
            (true, words) => format!("You answered: {words}"),
        };
        app.note(Level::Info, words);
    }
    settled(app, id);
    let params = AnswerParams::new(approval.session.clone(), approval.asked.call, answer);
    app.try_call(params, move |app, result| {
        if let Err(error) = result {
            app.note(Level::Error, error.message);
            if app.is_ready && app.transcript.calls.contains_key(&approval.asked.call) {
                requested(app, id, approval);
            }
        }
    });
}

fn in_words(id: u64, allow: bool, title: &str) -> Dialog {
    let hint = if allow { "type it, or leave it empty" } else { "optional" };
    Dialog::new(title, []).answered(hint, move |app, words| {
        answer(app, id, Verdict { allow, reason: words.into(), ..Verdict::default() })
    })
}

fn offered<'a>(approval: &'a Approval, question: &'a str) -> Vec<&'a str> {
    if approval.asked.tool == "ask_user" {
        return approval.arguments["choices"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect();
    }
    // Any other tool asks from inside its call, and lists its choices last.
    let mut listed: Vec<_> = question.lines().rev().map_while(|line| line.strip_prefix("- ")).collect();
    listed.reverse();
    listed
}

fn dialog(id: u64, approval: &Approval) -> Dialog {
    let yes = |label: String, reason: &str, lasting| {
        let verdict = Verdict { allow: true, reason: reason.into(), lasting };
        choice(label, "", move |app| answer(app, id, verdict.clone()))
    };
    let words = |label: &str, allow, title: &'static str| -> Choice {
        choice(label, "", move |app| app.dialog = Some(in_words(id, allow, title)))
    };
    let asked = &approval.asked;
    if asked.tool == "exit_plan" {
        let choices = [
            yes("Yes, carry it out".into(), "", Lasting::Once),
            words("No, keep planning", false, "What should change?"),
        ];
        return Dialog::new("Go ahead with this plan?", choices);
    }
    if let Some(question) = &asked.effects.question {
        let offered = offered(approval, question);
        // A field, as a number would otherwise pick a choice.
        if offered.is_empty() {
            return in_words(id, true, "Your answer");
        }
        let choices = offered.into_iter().map(|text| yes(text.into(), text, Lasting::Once));
        let decline = choice("Decline to answer", "", move |app| answer(app, id, Verdict::default()));
        return Dialog::new(
            "Your answer",
            choices.chain([words("Answer in your own words", true, "Your answer"), decline]),
        );
    }
    let mut choices = vec![yes("Yes, once".into(), "", Lasting::Once)];
    if !asked.rules.is_empty() {
        let rules = Rule::list(&asked.rules);
        choices.push(yes(format!("Yes, and for this session allow {rules}"), "", Lasting::Session));
        choices.push(yes(format!("Yes, and always in this project allow {rules}"), "", Lasting::Project));
    }
    choices.push(words("No, and say why", false, "Why not, or what instead?"));
    Dialog::new("Allow this?", choices).saying(format!("Why: {}", asked.reason))
}

/// Whether the prompt took the input.
pub fn input(app: &mut App, input: &Input, action: Option<Action>) -> bool {
    let (is_prompting, has_draft) = (app.is_prompting(), !app.draft.is_empty());
    let (Some(prompt), Some(&(id, _))) = (&mut app.prompt, app.approvals.front()) else { return false };
    match action {
        Some(Action::Queue) if has_draft && app.completion.is_none() => {
            prompt.is_claimed = !prompt.is_claimed
        }
        Some(Action::Transcript | Action::Mode | Action::Clear) => return false,
        _ if is_prompting && prompt.dialog.field.is_some() => {
            match steer(&mut prompt.dialog, input, action) {
                Outcome::Chosen(act) => act(app),
                Outcome::Cancelled => answer(app, id, Verdict::default()),
                Outcome::Open => {}
            }
        }
        Some(Action::Up | Action::Down) if is_prompting || !has_draft => {
            drop(steer(&mut prompt.dialog, input, action))
        }
        Some(Action::Send) if !is_prompting && !has_draft => {}
        _ if is_prompting && (input.is_digit() || action == Some(Action::Send)) => {
            if let Outcome::Chosen(act) = steer(&mut prompt.dialog, input, action) {
                act(app);
            }
        }
        // Words that begin once a question has the keys are its answer.
        None if is_prompting
            && prompt.approval.asked.effects.question.is_some()
            && prompt.approval.asked.tool != "exit_plan" =>
        {
            let mut dialog = in_words(id, true, "Your answer");
            steer(&mut dialog, input, action);
            app.dialog = Some(dialog);
        }
        _ => return false,
    }
    true
}
