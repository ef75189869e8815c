use std::path::PathBuf;

use async_trait::async_trait;
use hames_kernel::parts::{Context, ContextRequest, Decision, Policy, PolicyRequest};
use hames_protocol::{Actor, Effects, Fragment};
use serde::Deserialize;

/// How much the agent may do unasked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Only read.
    Plan,
    /// Ask before each change or command.
    Ask,
    /// Ask only to reach beyond the project.
    #[default]
    Auto,
    /// Never ask.
    Full,
}

/// Enforces a mode. As a context, it tells the model of a mode that it must work around.
pub struct ModePolicy {
    /// The mode.
    pub mode: Mode,
    /// The real paths of the folders that `auto` may write in.
    pub writable: Vec<PathBuf>,
}

impl ModePolicy {
    fn decide(&self, effects: &Effects) -> Decision {
        let leaves = effects.external || !effects.network.is_empty();
        let changes = leaves || !effects.writes.is_empty() || !effects.runs.is_empty();
        let outside =
            effects.writes.iter().find(|path| !self.writable.iter().any(|root| path.starts_with(root)));
        match (self.mode, outside) {
            // Only a sandbox could show that a command changes nothing.
            (Mode::Plan, _) if changes => Decision::Deny(
                "plan mode only reads. Use read, grep and glob, then answer with a plan.".into(),
            ),
            (Mode::Ask, _) if changes => Decision::Ask("ask mode confirms each change and command.".into()),
            (Mode::Auto, Some(path)) => {
                let name = path.file_name().unwrap_or_default().display();
                Decision::Ask(format!(
                    "{} is outside the project. A relative path, such as {name}, is inside it.",
                    path.display()
                ))
            }
            (Mode::Auto, None) if leaves => Decision::Ask("it acts outside the project.".into()),
            _ => Decision::Allow,
        }
    }
}

#[async_trait]
impl Policy for ModePolicy {
    async fn check(&self, call: &PolicyRequest<'_>) -> Result<Decision, String> {
        // The person's own command needs no approval of theirs.
        Ok(if call.caller == Actor::User { Decision::Allow } else { self.decide(call.effects) })
    }
}

#[async_trait]
impl Context for ModePolicy {
    async fn fragments(&self, _: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        let text = "You are in plan mode: you can read and search, but not change files or run commands. Answer with a plan.";
        Ok(Vec::from_iter((self.mode == Mode::Plan).then(|| Fragment::new("mode", text))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mode_judges_each_effect() {
        let none = Effects::default;
        let effects = [
            Effects { reads: vec!["/elsewhere/a".into()], ..none() },
            Effects { writes: vec!["/project/a".into()], ..none() },
            Effects { runs: vec!["make".into()], ..none() },
            Effects { writes: vec!["/project/a".into(), "/project-2/a".into()], ..none() },
            Effects { external: true, ..none() },
        ];
        let row = |mode| {
            let policy = ModePolicy { mode, writable: vec!["/project".into()] };
            let sign = |effects| match policy.decide(effects) {
                Decision::Allow => '+',
                Decision::Ask(_) => '?',
                Decision::Deny(_) => '-',
            };
            effects.iter().map(sign).collect::<String>()
        };
        assert_eq!(
            [Mode::Plan, Mode::Ask, Mode::Auto, Mode::Full].map(row),
            ["+----", "+????", "+++??", "+++++"]
        );
    }
}
