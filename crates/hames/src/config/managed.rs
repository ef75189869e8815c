//! A managed policy: a ceiling that no configuration, flag or approval can widen.

use std::num::NonZeroU64;
use std::path::Path;

use hames_kernel::parts::Limits;
use hames_kernel::rules::wildcard;
use hames_policy::{Ceiling, Mode};
use hames_protocol::{ModelProfile, Rule, RuleKind, nanos};
use serde::Deserialize;

use super::settings::{Amount, Time};
use super::{Effect, Table, Written, absolute, file};

/// A list that is left out sets no limit. An empty one admits nothing.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Managed {
    modes: Option<Vec<Mode>>,
    unsandboxed: Option<bool>,
    writable: Option<Vec<String>>,
    hosts: Option<Vec<String>>,
    models: Option<Vec<String>>,
    gateways: Option<Vec<String>>,
    credentials: Option<Vec<String>>,
    budget_usd: Option<Amount>,
    budget_tokens: Option<NonZeroU64>,
    daily_budget_usd: Option<Amount>,
    max_steps: Option<NonZeroU64>,
    max_time: Option<Time>,
    pub checks: Vec<String>,
    pub retention_days: Option<NonZeroU64>,
    pub handover: Handover,
    /// Folders of plugins that every session has.
    pub plugins: Vec<String>,
    /// Rows that no other layer can change.
    #[serde(skip)]
    pub pins: Table,
    #[serde(skip)]
    pub ceiling: Ceiling,
    #[serde(skip)]
    pub rules: Vec<Written>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Handover {
    pub command: Option<String>,
    pub webhook: Option<String>,
}

fn admits(patterns: &Option<Vec<String>>, fits: impl Fn(&str) -> bool) -> bool {
    patterns.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| fits(pattern)))
}

impl Managed {
    pub fn load(path: &Path, project: &Path, home: Option<&Path>) -> Result<Self, String> {
        let mut table = Table::default();
        file::apply(path, &mut table)?;
        table.0.retain(|key, entry| key != "permissions" || !entry.value.is_object());
        if let Some((key, entry)) = table.0.iter().find(|(key, _)| key.starts_with("permissions.")) {
            return Err(format!(
                "{}: unknown key `{key}`; a policy has `permissions.ask` and `permissions.deny`",
                entry.origin
            ));
        }
        if let Some((_, entry, _)) = table.2.first() {
            return Err(format!("{}: `hooks` belong in a configuration, and not in a policy", entry.origin));
        }
        let pins = table.take_rows();
        let mut managed = Self { pins, rules: table.rules(project, home)?, ..table.parse("")? };
        if let Some(allowing) = managed.rules.iter().find(|written| written.effect == Effect::Allow) {
            return Err(format!(
                "{}: a policy only restricts; `permissions.allow` belongs in a configuration",
                allowing.origin
            ));
        }
        let of = |effect| {
            managed
                .rules
                .iter()
                .filter(|written| written.effect == effect)
                .map(|written| written.rule.clone())
                .collect()
        };
        let mut ceiling = Ceiling {
            origin: path.display().to_string(),
            ask: of(Effect::Ask),
            deny: of(Effect::Deny),
            ..Ceiling::default()
        };
        for (key, kind, patterns) in
            [("writable", "write", &managed.writable), ("hosts", "host", &managed.hosts)]
        {
            ceiling.closed.extend(
                patterns.as_ref().map(|_| if kind == "write" { RuleKind::Write } else { RuleKind::Host }),
            );
            for pattern in patterns.iter().flatten() {
                let rule = format!("{kind}({pattern})")
                    .parse::<Rule>()
                    .and_then(|rule| absolute(&rule, project, home));
                ceiling.only.push(rule.map_err(|why| format!("{}: `{key}`: {why}", table.0[key].origin))?);
            }
        }
        // Only the sandbox can hold a command to limits on files and hosts.
        let is_enforced =
            |rule: &Rule| !matches!(rule.kind, RuleKind::Command | RuleKind::Tool | RuleKind::Unsandboxed);
        let has_limits = !ceiling.closed.is_empty()
            || managed.credentials.is_some()
            || ceiling.deny.iter().chain(&ceiling.ask).any(is_enforced);
        // A daemon's socket, such as Docker's, leads out of the sandbox too.
        ceiling.closed.extend(
            [RuleKind::Unsandboxed, RuleKind::Socket]
                .into_iter()
                .filter(|_| !managed.unsandboxed.unwrap_or(!has_limits)),
        );
        managed.ceiling = ceiling;
        Ok(managed)
    }

    pub fn refusal(&self, what: &str) -> String {
        format!("the policy {} does not admit {what}; its owner can change that", self.ceiling.origin)
    }

    pub fn needs_sandbox(&self) -> bool {
        self.ceiling.closed.contains(&RuleKind::Unsandboxed)
    }

    pub fn admits_mode(&self, mode: Mode) -> bool {
        self.modes.as_ref().is_none_or(|modes| modes.contains(&mode))
            && !(mode == Mode::Full && self.needs_sandbox())
    }

    pub fn admits_credential(&self, variable: &str) -> bool {
        admits(&self.credentials, |pattern| wildcard(pattern, variable))
    }

    pub fn admit_model(&self, model: &ModelProfile) -> Result<(), String> {
        // Piece by piece, so that a `*` in a host cannot match a path.
        let is_at = |pattern: &str| {
            let mut pieces = model.base_url.split('/');
            let is_plain =
                !model.base_url.contains(['\\', '#', '?', '@', '%']) && !model.base_url.contains("..");
            is_plain
                && pattern
                    .trim_end_matches(['/', '*'])
                    .split('/')
                    .all(|wanted| pieces.next().is_some_and(|piece| wildcard(wanted, piece)))
        };
        if !admits(&self.models, |pattern| wildcard(pattern, &model.name())) {
            return Err(self.refusal(&format!("the model {}", model.name())));
        }
        admits(&self.gateways, is_at)
            .then_some(())
            .ok_or_else(|| self.refusal(&format!("the address {}", model.base_url)))
    }

    pub fn cap(&self, mut limits: Limits) -> Limits {
        let least = |own: Option<u64>, ceiling: Option<u64>| own.into_iter().chain(ceiling).min();
        limits.ceiling.nanos = least(limits.ceiling.nanos, self.budget_usd.map(|amount| nanos(amount.0)));
        limits.ceiling.tokens = least(limits.ceiling.tokens, self.budget_tokens.map(NonZeroU64::get));
        limits.daily = least(limits.daily, self.daily_budget_usd.map(|amount| nanos(amount.0)));
        limits.steps = limits.steps.min(self.max_steps.map_or(u64::MAX, NonZeroU64::get));
        limits.time = self.max_time.map_or(limits.time, |most| limits.time.min(most.0));
        if self.budget_tokens.is_some() {
            // Lighter weights would lift the ceiling.
            let weights = &mut limits.weights;
            [&mut weights.uncached_input, &mut weights.cached_input, &mut weights.output]
                .into_iter()
                .for_each(|weight| *weight = weight.max(1.0));
        }
        limits
    }
}
