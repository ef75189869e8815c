//! Finds the language servers that are installed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hames_kernel::parts::{Context, Isolation};
use hames_protocol::methods::Loaded;
use hames_tools::{LanguageServers, Launch};
use serde::Deserialize;

use crate::{Part, Row, Wiring};

/// Commands and their files' endings, the preferred one first.
const KNOWN: &[(&str, &str)] = &[
    ("rust-analyzer", "rs"),
    ("pyright-langserver --stdio", "py pyi"),
    ("basedpyright-langserver --stdio", "py pyi"),
    ("ty server", "py pyi"),
    ("pylsp", "py pyi"),
    ("typescript-language-server --stdio", "ts tsx mts cts js jsx mjs cjs"),
    ("gopls", "go"),
    ("clangd", "c h cc cpp cxx hpp"),
];
const ALLOWS: &str =
    "running the installed ones on it, with the rights of a command; some run a project's build scripts";

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    wait_ms: Option<u64>,
    servers: BTreeMap<String, Launch>,
}

fn installed(wiring: &Wiring) -> Vec<(String, Launch)> {
    let path = wiring.setup.env.get("PATH").into_iter().flat_map(std::env::split_paths);
    let own = ["node_modules/.bin", ".venv/bin"].map(|folder| wiring.project.join(folder));
    let folders: Vec<PathBuf> =
        own.into_iter().chain(path).filter(|folder| folder.is_absolute() && folder.is_dir()).collect();
    let found = |(command, extensions): &(&str, &str)| {
        let words = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
        let mut command = words(command);
        let program =
            folders.iter().map(|folder| folder.join(&command[0])).find(|program| program.is_file())?;
        let name = std::mem::replace(&mut command[0], program.to_str()?.into());
        Some((name, Launch { command, extensions: words(extensions) }))
    };
    KNOWN.iter().filter_map(found).collect()
}

struct Untrusted(Vec<(String, Launch)>);

#[async_trait::async_trait]
impl Context for Untrusted {
    async fn loaded(&self) -> Vec<Loaded> {
        let row = |(name, launch): &(String, Launch)| Loaded {
            kind: "lsp".into(),
            name: name.clone(),
            origin: launch.command.join(" "),
            note: "the project is not trusted with language servers; run `hames trust`".into(),
            skipped: true,
        };
        self.0.iter().map(row).collect()
    }
}

pub fn build(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    let Settings { wait_ms, servers } = row.settings()?;
    let is_trusted = || wiring.trusts("language servers", ALLOWS, "", true);
    if wiring.setup.headless && !is_trusted() {
        return Ok(Part::Several(Vec::new()));
    }
    let mut all = Vec::new();
    let packaged = wiring.packages.iter().flat_map(|package| package.contents.languages.clone());
    for (name, Launch { command, extensions }) in servers.into_iter().chain(packaged) {
        let extensions =
            extensions.iter().map(|extension| extension.trim_start_matches('.').to_lowercase()).collect();
        if command.is_empty() {
            return Err(format!(
                "parts.{}.servers.{name}.command is empty; give the program and its arguments",
                row.id
            ));
        }
        all.push((name, Launch { command, extensions }));
    }
    let is_remote = wiring.isolation.get() == Some(&Isolation::Remote);
    if !is_remote && !wiring.setup.bare {
        all.extend(installed(wiring));
    }
    Ok(Part::Several(if all.is_empty() {
        Vec::new()
    } else if is_trusted() {
        let project =
            wiring.table.texts_of("parts.env.folder").pop().map_or(wiring.project.clone(), PathBuf::from);
        let servers =
            Arc::new(LanguageServers::new(all, project, Duration::from_millis(wait_ms.unwrap_or(1_500))));
        vec![Part::Context(servers.clone()), Part::Tool(servers)]
    } else {
        vec![Part::Context(Arc::new(Untrusted(all)))]
    }))
}
