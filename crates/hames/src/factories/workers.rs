//! Builds a worker from an ACP agent's command.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hames_bridge::workers::AcpWorker;
use hames_kernel::parts::Program;
use hames_policy::Mode;
use hames_protocol::{Rule, RuleKind};
use serde::Deserialize;

use crate::config::Time;
use crate::factories::cell::{Cell, Launchers};
use crate::{Part, Row, Wiring};

const PATIENCE: Duration = Duration::from_secs(600);
/// Each would lead it to the user's own set-up instead of its home.
const HOMES: [(&str, &str); 9] = [
    ("HOME", ""),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("XDG_CACHE_HOME", ".cache"),
    ("CODEX_HOME", ".codex"),
    ("CLAUDE_CONFIG_DIR", ".claude"),
    ("GROK_HOME", ".grok"),
    ("HAMES_HOME", ".hames"),
];

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    preset: Option<Preset>,
    /// Starts it, in place of the preset's command.
    command: Vec<String>,
    /// What it is good for, for the model.
    description: Option<String>,
    /// Beside the preset's, and writing in the project.
    rights: Vec<Rule>,
    /// Credentials that it gets, in place of the preset's.
    variables: Option<Vec<String>>,
    /// Further variables, with their values.
    env: BTreeMap<String, String>,
    patience: Option<Time>,
}

#[derive(Clone, Copy, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Preset {
    Claude,
    Codex,
    Opencode,
    Grok,
    Hames,
}

impl Preset {
    /// Its command, its host, its credential, and the variables that make it ask before it acts.
    fn settings(self) -> (&'static str, &'static str, &'static str, &'static [(&'static str, &'static str)]) {
        match self {
            Self::Claude => ("claude-agent-acp", "api.anthropic.com", "ANTHROPIC_API_KEY", &[]),
            Self::Codex => (
                "codex-acp",
                "api.openai.com",
                "OPENAI_API_KEY",
                &[("INITIAL_AGENT_MODE", "read-only"), ("DEFAULT_AUTH_REQUEST", r#"{"methodId":"api-key"}"#)],
            ),
            Self::Opencode => (
                "opencode acp",
                "",
                "",
                &[("OPENCODE_PERMISSION", r#"{"edit":"ask","bash":"ask","webfetch":"ask"}"#)],
            ),
            Self::Grok => ("grok agent stdio", "api.x.ai", "XAI_API_KEY", &[]),
            Self::Hames => ("hames acp --mode ask", "", "", &[]),
        }
    }
}

pub fn build(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    let Settings { preset, mut command, description, mut rights, variables, env, patience } =
        row.settings()?;
    let (name, (usual, host, key, asking)) =
        (row.id.strip_prefix("worker.").unwrap_or(&row.id), preset.map(Preset::settings).unwrap_or_default());
    let mut own = None;
    if command.is_empty() {
        command = usual.split_whitespace().map(String::from).collect();
        // This very binary, wherever it lies, unless an update has replaced it.
        own = matches!(preset, Some(Preset::Hames)).then(|| wiring.host.binary.canonicalize().ok()).flatten();
        own.iter().for_each(|binary: &PathBuf| command[0] = binary.display().to_string());
    }
    if command.is_empty() {
        return Err(format!(
            "{}: `parts.{}` needs a `command`, or a `preset`: claude, codex, opencode, grok or hames",
            row.origin, row.id
        ));
    }
    crate::packages::check_name(name)
        .map_err(|why| format!("{}: {}", row.origin, why.replace("plugin", "worker")))?;
    rights.extend(
        [Rule::new(RuleKind::Write, ".")]
            .into_iter()
            .chain((!host.is_empty()).then(|| Rule::new(RuleKind::Host, host))),
    );
    let data = wiring
        .host
        .data_folder
        .canonicalize()
        .unwrap_or(wiring.host.data_folder.clone())
        .join("workers")
        .join(name);
    let folders = HOMES.map(|(variable, folder)| (variable, data.join(folder)));
    let made = folders.clone();
    let cell = Cell {
        state: data.join(".cache/sandbox"),
        home: data,
        readable: Vec::from_iter(own),
        variables: variables.unwrap_or_else(|| key.split_whitespace().map(String::from).collect()),
        judges: usize::MAX,
        prepare: Arc::new(move || {
            let make = |folder| {
                std::os::unix::fs::DirBuilderExt::mode(std::fs::DirBuilder::new().recursive(true), 0o700)
                    .create(folder)
            };
            made.iter().try_for_each(|(_, folder)| {
                make(folder).map_err(|error| format!("cannot make {}: {error}", folder.display()))
            })
        }),
        rights,
    };
    let (Launchers { usual, planning }, mode) =
        (cell.launchers(&format!("the worker {name}"), wiring)?, wiring.mode.clone());
    let homes = folders.into_iter().map(|(variable, folder)| {
        (variable.into(), folder.display().to_string().trim_end_matches('/').into())
    });
    let asking = asking.iter().map(|(variable, value)| (variable.to_string(), value.to_string()));
    let variables = homes.chain(asking).chain(cell.credentials(wiring)).chain(env).collect();
    Ok(Part::Worker(Arc::new(AcpWorker {
        name: name.into(),
        description: description.unwrap_or_else(|| "another coding agent, with its own model".into()),
        program: Program { command, variables, ..Program::default() },
        launcher: Box::new(move || if mode.get() == Mode::Plan { planning.clone() } else { usual.clone() }),
        patience: patience.map_or(PATIENCE, |time| time.0),
    })))
}
