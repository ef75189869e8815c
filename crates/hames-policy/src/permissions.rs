//! The mode and the rules, as one judgement: deny rules, then plan mode, ask rules, allow rules, and the mode.

use std::cell::LazyCell;

use async_trait::async_trait;
use hames_kernel::parts::{Decision, Isolation, Policy, PolicyRequest, Question};
use hames_kernel::rules::{Rules, allows, restricts};
use hames_protocol::{Actor, Effects, Rule, RuleKind};

use crate::shell::{Match, Script};
use crate::{Mode, ModeSwitch};

type Save = Box<dyn Fn(&Rule) -> Result<(), String> + Send + Sync>;

/// Enforces the mode and the rules.
pub struct Permissions {
    /// The session's mode.
    pub mode: ModeSwitch,
    /// The rules.
    pub rules: Rules,
    /// What commands run in.
    pub isolation: Isolation,
    /// Keeps a rule for the project.
    pub save: Save,
}

/// All that a call would do besides running commands, each as the rule that names just that.
pub(crate) fn needs(call: &PolicyRequest) -> Vec<Rule> {
    let Effects { reads, writes, network, grants, .. } = call.effects;
    let mut needs = vec![Rule::new(RuleKind::Tool, call.tool)];
    needs.extend(reads.iter().map(|path| Rule::new(RuleKind::Read, path.display())));
    needs.extend(writes.iter().map(|path| Rule::new(RuleKind::Write, path.display())));
    needs.extend(network.iter().map(|host| Rule::new(RuleKind::Host, host.to_lowercase())));
    needs.extend_from_slice(grants);
    needs
}

/// The objection of the `deny` and `ask` rules. Commands are parsed only if a rule is about them.
pub(crate) fn restriction(call: &PolicyRequest, deny: &[Rule], ask: &[Rule], author: &str) -> Decision {
    let (needs, scripts) = (
        needs(call),
        LazyCell::new(|| call.effects.runs.iter().map(|text| Script::parse(text)).collect::<Vec<_>>()),
    );
    let leaves = call.effects.grants.iter().any(|grant| grant.kind == RuleKind::Unsandboxed);
    let applies = |rule: &Rule| match rule.kind {
        RuleKind::Unsandboxed if !leaves => Match::No,
        RuleKind::Command | RuleKind::Unsandboxed => {
            scripts.iter().map(|script| script.is_restricted_by(&rule.pattern)).max().unwrap_or(Match::No)
        }
        _ if needs.iter().any(|need| restricts(rule, need)) => Match::Yes,
        _ => Match::No,
    };
    if let Some(rule) = deny.iter().find(|rule| applies(rule) == Match::Yes) {
        return Decision::Deny(format!(
            "{author} has the rule deny {rule}. Do not look for another way to do this."
        ));
    }
    let mut all = ask.iter().map(|rule| ("ask", rule)).chain(deny.iter().map(|rule| ("deny", rule)));
    let reason = all.find_map(|(effect, rule)| match applies(rule) {
        Match::Yes => Some(format!("{author} has the rule {effect} {rule}.")),
        Match::Maybe => Some(format!("{author} has the rule {effect} {rule}, and only running this command would tell whether that applies.")),
        Match::No => None,
    });
    // The person's own command needs no approval of theirs.
    reason
        .filter(|_| call.caller != Actor::User)
        .map_or(Decision::Allow, |reason| Decision::Ask(Question::for_a_person(reason)))
}

/// Whether any of `rules` could be about a call. In doubt, it is.
pub fn covers(rules: &[Rule], tool: &str, effects: &Effects) -> bool {
    restriction(&PolicyRequest::new(tool, &serde_json::Value::Null, effects), rules, &[], "")
        != Decision::Allow
}

impl Permissions {
    fn decide(&self, call: &PolicyRequest) -> Decision {
        let (mode, effects) = (self.mode.get(), call.effects);
        let restriction = restriction(call, &self.rules.deny, &self.rules.ask, "the configuration");
        let leaves = effects.external
            || !effects.network.is_empty()
            || effects.grants.iter().any(|grant| grant.kind != RuleKind::Read);
        // Only a sandbox can see to it that a command changes nothing.
        let may_change = leaves
            || !effects.writes.is_empty()
            || (!effects.runs.is_empty() && self.isolation != Isolation::Sandbox);
        match restriction {
            Decision::Deny(_) => restriction,
            _ if call.caller == Actor::User => Decision::Allow,
            _ if mode == Mode::Plan && may_change => {
                Decision::Deny("plan mode only reads. Use read, grep and glob, then give a plan.".into())
            }
            Decision::Ask(first) => {
                Decision::Ask(self.open_question(call, mode, None).into_iter().fold(first, Question::and))
            }
            _ => self.open_question(call, mode, None).map_or(Decision::Allow, Decision::Ask),
        }
    }

    /// What the mode asks about, less what the rules and the session's grants allow, or `only` some of them.
    fn open_question(&self, call: &PolicyRequest, mode: Mode, only: Option<&[&Rule]>) -> Option<Question> {
        if mode == Mode::Full {
            return None;
        }
        let (effects, allowing) = (call.effects, || {
            self.rules
                .allow
                .iter()
                .chain(call.granted)
                .filter(|rule| only.is_none_or(|only| only.contains(rule)))
        });
        let is_open = |need: &Rule| !allowing().any(|rule| allows(rule, need));
        let commands = |kind: RuleKind, reason: &str| {
            let counts = |rule: &&Rule| rule.kind == kind || rule.kind == RuleKind::Unsandboxed;
            let patterns: Vec<_> = allowing().filter(counts).map(|rule| rule.pattern.as_str()).collect();
            let lacking = effects
                .runs
                .iter()
                .filter_map(|text| Script::parse(text).lacks(&patterns, kind == RuleKind::Unsandboxed));
            let question = |patterns: Vec<String>| {
                Question::new(reason, patterns.into_iter().map(|pattern| Rule::new(kind, pattern)).collect())
            };
            lacking.map(question).reduce(Question::and)
        };
        let (tool, mut questions) = (Rule::new(RuleKind::Tool, call.tool), Vec::new());
        let hosts = effects.network.iter().map(|host| Rule::new(RuleKind::Host, host.to_lowercase()));
        let grants: Vec<_> = effects
            .grants
            .iter()
            .cloned()
            .chain(hosts)
            .filter(|need| need.kind != RuleKind::Unsandboxed && is_open(need))
            .collect();
        if !grants.is_empty() {
            let file = effects
                .writes
                .iter()
                .find(|path| grants.iter().any(|grant| grant.path() == Some(path)))
                .and_then(|path| path.file_name());
            let hint = file
                .map(|name| format!(" A relative path, such as {}, is in the project.", name.display()))
                .unwrap_or_default();
            questions.push(Question::new(
                format!("it needs {}, which the sandbox does not give.{hint}", Rule::list(&grants)),
                grants.clone(),
            ));
        }
        if effects.grants.iter().any(|grant| grant.kind == RuleKind::Unsandboxed) {
            questions.extend(commands(
                RuleKind::Unsandboxed,
                "it would run outside the sandbox, with all of the user's rights.",
            ));
        } else if mode == Mode::Ask && is_open(&tool) {
            questions.extend(commands(RuleKind::Command, "ask mode confirms each command."));
        }
        let writes = effects.writes.iter().map(|path| Rule::new(RuleKind::Write, path.display()));
        let writes: Vec<_> = writes
            .filter(|need| mode == Mode::Ask && is_open(&tool) && is_open(need) && !grants.contains(need))
            .collect();
        questions
            .extend((!writes.is_empty()).then(|| Question::new("ask mode confirms each change.", writes)));
        questions.extend(
            (effects.external && is_open(&tool))
                .then(|| Question::new("it may act beyond the session's sandbox.", vec![tool])),
        );
        questions.into_iter().reduce(Question::and)
    }
}

#[async_trait]
impl Policy for Permissions {
    async fn check(&self, call: &PolicyRequest<'_>) -> Result<Decision, String> {
        Ok(self.decide(call))
    }

    fn basis(&self, call: &PolicyRequest<'_>) -> Option<String> {
        let (mode, mut needed) =
            (self.mode.get(), Vec::from_iter(self.rules.allow.iter().chain(call.granted)));
        if call.caller == Actor::User {
            return Some(Actor::User.as_str().into());
        }
        if self.open_question(call, mode, Some(&[])).is_none() {
            return Some(format!("mode {mode:?}").to_lowercase());
        }
        for at in (0..needed.len()).rev() {
            let rule = needed.remove(at);
            needed.extend(self.open_question(call, mode, Some(&needed)).map(|_| rule));
        }
        Some(format!("allow {}", Rule::list(&needed.into_iter().rev().cloned().collect::<Vec<_>>())))
    }

    fn remember(&self, rules: &[Rule]) -> Result<(), String> {
        rules.iter().try_for_each(&self.save)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(mode: Mode, isolation: Isolation, [allow, ask, deny]: [&[&str]; 3]) -> String {
        let parse = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect::<Vec<Rule>>();
        let (none, make) =
            (Effects::default, || Effects { runs: vec!["make all".into()], ..Effects::default() });
        let effects = [
            Effects { reads: vec!["/elsewhere/a".into()], ..none() },
            Effects { writes: vec!["/project/a".into()], ..none() },
            make(),
            Effects { grants: parse(&["host(example.com)"]), ..make() },
            Effects { grants: parse(&["unsandboxed"]), ..make() },
            Effects { external: true, ..none() },
        ];
        let rules = Rules { allow: parse(allow), ask: parse(ask), deny: parse(deny) };
        let policy =
            Permissions { mode: ModeSwitch::new(mode), rules, isolation, save: Box::new(|_| Ok(())) };
        let sign = |effects| match policy.decide(&PolicyRequest::new("t", &serde_json::Value::Null, effects))
        {
            Decision::Allow => '+',
            Decision::Ask(_) => '?',
            Decision::Deny(_) => '-',
        };
        effects.iter().map(sign).collect()
    }

    #[test]
    fn each_mode_judges_each_effect() {
        let modes = [Mode::Plan, Mode::Ask, Mode::Auto, Mode::Full];
        assert_eq!(
            modes.map(|mode| row(mode, Isolation::Sandbox, [&[]; 3])),
            ["+-+---", "+?????", "+++???", "++++++"]
        );
        assert_eq!(row(Mode::Plan, Isolation::Remote, [&[]; 3]), "+-----");
    }

    #[test]
    fn deny_beats_ask_beats_allow_and_no_rule_opens_plan_mode() {
        let all = &["tool(*)", "host(*)", "unsandboxed(make)"][..];
        let row = |mode, rules| row(mode, Isolation::Sandbox, rules);
        assert_eq!(row(Mode::Ask, [all, &[], &[]]), "++++++");
        assert_eq!(row(Mode::Ask, [&["tool(*)", "command(make)"], &[], &[]]), "+++??+");
        assert_eq!(row(Mode::Plan, [all, &[], &[]]), "+-+---");
        assert_eq!(
            row(
                Mode::Full,
                [all, &["command(make)", "read(/elsewhere)"], &["host(*.com)", "write(/project)"]]
            ),
            "?-?-?+"
        );
        assert_eq!(row(Mode::Auto, [all, &[], &["unsandboxed"]]), "++++-+");
    }
}
