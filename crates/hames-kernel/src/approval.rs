//! The gate's judgement of a call: the policies, then a reviewer, then a person.
//!
//! A person's answer is sealed with this installation's secret. A log may come from anyone, and an
//! answer in it that was given elsewhere allows nothing here.

use hames_protocol::*;

use crate::gate::{Plan, guarded};
use crate::parts::{Decision, Parts, PolicyRequest, Question};
use crate::state::OpenCall;
use crate::{Halt, Session, Turn};

/// Begins the result of a call that needed approval in a headless session.
pub const NOBODY_THERE: &str = "Denied, as nobody is here to approve it";

pub(crate) enum Verdict {
    Run {
        allowed_by: String,
    },
    Refuse(String),
    /// A person has answered since the call was planned.
    JudgeAgain,
}

pub(crate) fn seal(parts: &Parts, what: &impl serde::Serialize) -> Hash {
    Hash::of(serde_json::to_vec(&(parts.secret_seal, what)).unwrap_or_default())
}

/// The rules that a person has added for this session, which are those of its whole tree.
pub(crate) fn granted(session: &Session) -> Vec<Rule> {
    let root = session.root();
    root.read(|state| {
        let own = state
            .granted
            .iter()
            .filter(|(rules, sealed)| seal(&root.parts, &(rules, &state.cache_key)) == *sealed);
        own.flat_map(|(rules, _)| rules.clone()).collect()
    })
}

/// `effects` are the plan's, or those of a further grant that the running call turns out to need.
pub(crate) async fn judge(
    turn: &Turn,
    open: &OpenCall,
    plan: &Plan,
    effects: &Effects,
) -> Result<Verdict, Halt> {
    let (id, parts, lineup) = (open.call.id, &turn.session.parts, turn.session.lineup());
    let is_running = open.started.as_ref().is_some_and(|started| started != effects);
    let asked = open.asked.as_ref().filter(|asked| asked.effects == *effects);
    if let Some(ApprovalAnswered { allow: false, reason, .. }) =
        open.answer.as_ref().filter(|_| asked.is_some() || !is_running)
    {
        return Ok(Verdict::Refuse(format!("Denied by the user. {reason}").trim_end().into()));
    }
    let granted = granted(&turn.session);
    let request = PolicyRequest { effects, ..plan.request(id, &granted) };
    let is_whole = *effects == plan.effects;
    let screenings = if is_whole { &plan.screenings[..] } else { &[] };
    if let Some(reason) = screenings.iter().find_map(|(_, screening)| screening.denial.as_ref()) {
        return Ok(Verdict::Refuse(format!("Denied: {reason}")));
    }
    let found = screenings.iter().find_map(|(_, screening)| screening.question.as_ref());
    let asks = effects
        .question
        .iter()
        .chain(&effects.confirm)
        .cloned()
        .chain(found.map(|reason| parts.secrets.mask(reason)));
    let mut question = asks.map(Question::for_a_person).reduce(Question::and);
    // A change of arguments lifts no rule against the call as it was made.
    let original = plan.original.as_ref().filter(|_| is_whole).map(|made| made.request(id, &granted));
    let requests = [(Some(&request), false), (original.as_ref(), true)];
    let checks = requests.into_iter().flat_map(|(request, is_original)| {
        lineup.policies.iter().filter_map(move |policy| Some((policy, request?, is_original)))
    });
    for ((name, policy), request, is_original) in checks.collect::<Vec<_>>() {
        match turn
            .unless_halted(guarded(policy.check(request)))
            .await?
            .unwrap_or_else(|| Err("it panicked".into()))
        {
            Ok(Decision::Allow) => {}
            Ok(Decision::Ask(further))
                if is_original
                    && (!further.needs_person
                        || question.as_ref().is_some_and(|first| first.needs_person)) => {}
            Ok(Decision::Ask(further)) => {
                question = Some(question.map_or(further.clone(), |first| first.and(further)))
            }
            Ok(Decision::Deny(reason)) => return Ok(Verdict::Refuse(format!("Denied: {reason}"))),
            Err(error) => {
                return Ok(Verdict::Refuse(format!(
                    "Denied, because {name} could not judge the call: {error}"
                )));
            }
        }
    }
    let Some(question) = question else {
        let names: Vec<_> = lineup
            .policies
            .iter()
            .map(|(name, policy)| policy.basis(&request).unwrap_or_else(|| name.clone()))
            .collect();
        return Ok(Verdict::Run { allowed_by: names.join(", ") });
    };
    let is_ours = |answer: &ApprovalAnswered| answer.seal == Some(seal(parts, &(effects, &open.call)));
    if asked.is_some() && open.answer.as_ref().is_some_and(is_ours) {
        return Ok(Verdict::Run { allowed_by: Actor::User.as_str().into() });
    }
    let may_approve = !question.needs_person && effects.grants.is_empty() && effects.network.is_empty();
    let mut approver =
        screenings.iter().find(|(_, found)| found.approves && may_approve).map(|(name, _)| name);
    let is_open = asked.is_none() && approver.is_none();
    for (name, policy) in lineup.policies.iter().filter(|_| is_open) {
        let Some(found) = turn.unless_halted(guarded(policy.screen_question(&request, turn))).await? else {
            return Ok(Verdict::Refuse(format!("Denied, because {name} could not judge the call")));
        };
        if let Some(reason) = found.denial {
            return Ok(Verdict::Refuse(format!("Denied: {reason}")));
        }
        approver = approver.or((found.approves && may_approve).then_some(name));
    }
    if let Some(name) = approver {
        return Ok(Verdict::Run { allowed_by: name.clone() });
    }
    for (name, policy) in lineup.policies.iter().filter(|_| asked.is_none() && !question.needs_person) {
        if turn.unless_halted(guarded(policy.review(&request, &question, turn))).await? == Some(true) {
            return Ok(Verdict::Run { allowed_by: name.clone() });
        }
    }
    let Question { mut reason, rules, needs_person } = question;
    let rules = if needs_person { Vec::new() } else { rules };
    if parts.headless {
        let flags: String = rules.iter().map(|rule| format!(" --allow '{rule}'")).collect();
        let remedy = if flags.is_empty() { flags } else { format!(" The user can allow it with{flags}") };
        return Ok(Verdict::Refuse(format!("{NOBODY_THERE}: {reason}{remedy}")));
    }
    if asked.is_none() || open.answer.is_some() {
        reason.extend(plan.change(turn).map(|change| format!(" {change}")));
        if effects.repeats {
            reason +=
                " This command was stopped by the sandbox before, and may have done part of its work then.";
        }
        turn.log(
            Actor::Kernel,
            ApprovalRequested::new(id, plan.name.clone(), effects.clone(), reason).rules(rules),
        )
        .await?;
    }
    turn.await_answer(id).await?;
    Ok(Verdict::JudgeAgain)
}

/// Whether a running call may have one more grant.
pub(crate) async fn widen(turn: &Turn, id: CallId, plan: &Plan, grant: Rule) -> bool {
    let effects = Effects { grants: vec![grant], ..Effects::default() };
    while let Some(open) = turn.session.read(|state| state.calls.get(&id).cloned()) {
        match judge(turn, &open, plan, &effects).await {
            Ok(Verdict::JudgeAgain) => {}
            other => return matches!(other, Ok(Verdict::Run { .. })),
        }
    }
    false
}
