//! Turns this process's flags and environment into what the library is told.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hames::{Host, Runtime};
use hames_protocol::methods::{FindParams, Setting, Setup};
use hames_protocol::{Client, ErrorCode, SessionId};
use serde_json::{Value, json};

use crate::cli::Failure;
use crate::cli::args::{AgentArgs, ConfigArgs};

pub fn runtime(setup: &Setup) -> Result<Runtime, Failure> {
    host(setup).map(Runtime::new)
}

/// A client of a server in this process, or of the one at `HAMES_URL`.
pub fn client(setup: &Setup) -> Result<Arc<dyn Client>, Failure> {
    if let Some(far) = crate::cli::far::FarServer::named(setup)? {
        return Ok(far);
    }
    let runtime = runtime(setup)?;
    let store = runtime.store(setup)?;
    Ok(runtime.connect(store).into())
}

/// Tells this binary from one that has replaced it, or that it has replaced.
pub fn build() -> String {
    let file = fs::metadata("/proc/self/exe").or_else(|_| fs::metadata(std::env::current_exe()?));
    let (size, time) = file.map_or((0, 0), |file| (file.size(), file.mtime()));
    format!("{}+{size:x}.{time:x}", env!("CARGO_PKG_VERSION"))
}

pub fn host(setup: &Setup) -> Result<Host, Failure> {
    let variable = |name: &str| setup.env.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    // On Linux this still names the running binary after an update has replaced its file.
    let binary =
        if cfg!(target_os = "linux") { Ok(PathBuf::from("/proc/self/exe")) } else { std::env::current_exe() };
    let binary = binary.map_err(|error| Failure::failed(format!("cannot find the hames binary: {error}")))?;
    if let Some(home) = variable("HAMES_HOME") {
        return Ok(Host::new(absolute(&home)?, binary));
    }
    let xdg = |name: &str, default: &str| {
        let base = variable(name)
            .filter(|path| path.is_absolute())
            .or_else(|| Some(variable("HOME")?.join(default)));
        base.map(|base| base.join("hames")).ok_or_else(|| {
            Failure::usage("HOME is not set; set it, or set HAMES_HOME to a folder for sessions")
        })
    };
    let mut host = Host::new(xdg("XDG_DATA_HOME", ".local/share")?, binary);
    host.config_file = xdg("XDG_CONFIG_HOME", ".config")?.join("config.toml");
    Ok(host)
}

/// The session named, or else the latest of this folder, or of the nearest one above it in its repository.
pub async fn session(client: &dyn Client, setup: &Setup, id: Option<String>) -> Result<SessionId, Failure> {
    if let Some(id) = id {
        return Ok(client.call(FindParams::Id(id)).await?);
    }
    let root = hames_env::git_root(&setup.folder).unwrap_or(&setup.folder);
    for folder in setup.folder.ancestors().take_while(|folder| folder.starts_with(root)) {
        match client.call(FindParams::Latest(folder.into())).await {
            Err(error) if error.is(ErrorCode::NotFound) => {}
            other => return Ok(other?),
        }
    }
    Err(Failure::usage(format!(
        "no session has worked in {}; name one from `hames sessions list --all`",
        setup.folder.display()
    )))
}

pub async fn in_worktree(setup: Setup, name: Option<&str>) -> Result<Setup, Failure> {
    let Some(name) = name else { return Ok(setup) };
    let folder = runtime(&setup)?.worktree(&setup, name).await?;
    crate::cli::output::progress(&format!(
        "hames: working in {}, on the branch hames/{name}",
        folder.display()
    ));
    Ok(Setup { folder, ..setup })
}

fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    std::path::absolute(path)
        .map_err(|error| Failure::usage(format!("cannot use the path {path:?}: {error}")))
}

pub fn setup(config: &ConfigArgs, agent: &AgentArgs) -> Result<Setup, Failure> {
    let folder = config.folder.as_deref().unwrap_or(Path::new("."));
    let folder = folder.canonicalize().map_err(|error| {
        Failure::usage(format!("cannot work in {}: {error}; name a folder with -C", folder.display()))
    })?;
    let listed = |paths: &[PathBuf]| {
        let all = paths
            .iter()
            .map(|path| Ok(absolute(path)?.display().to_string()))
            .collect::<Result<Vec<_>, Failure>>();
        all.map(|all| json!(Some(all).filter(|all| !all.is_empty())))
    };
    let flags = [
        ("--model", "model", json!(agent.model)),
        ("--base-url", "base_url", json!(agent.base_url)),
        ("--api", "api", json!(agent.api)),
        ("--context-window", "context_window", json!(agent.context_window)),
        ("--mode", "mode", json!(agent.rights.mode)),
        ("--effort", "effort", json!(agent.effort)),
        ("--fallback", "fallback", json!(Some(&agent.fallback).filter(|models| !models.is_empty()))),
        ("--budget-usd", "budget_usd", json!(agent.budget_usd)),
        ("--budget-tokens", "budget_tokens", json!(agent.budget_tokens)),
        ("--max-steps", "max_steps", json!(agent.max_steps)),
        ("--max-time", "max_time", json!(agent.max_time)),
        ("--allow", "permissions.allow", json!(agent.rights.allow)),
        ("--deny", "permissions.deny", json!(agent.rights.deny)),
        ("--add-dir", "add_dirs", listed(&agent.rights.add_dir)?),
        ("--plugin", "plugins", listed(&config.plugin)?),
    ];
    let flags = flags
        .into_iter()
        .filter(|(.., value)| !value.is_null())
        .map(|(flag, key, value)| Ok(Setting { key: key.into(), value, source: flag.into() }));
    let settings = flags.chain(config.set.iter().map(|text| setting(text))).collect::<Result<_, _>>()?;
    let env: BTreeMap<_, _> = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect();
    let config_files = config.config.iter().map(|path| absolute(path)).collect::<Result<_, _>>()?;
    let policy_files = config.policy.iter().map(|path| absolute(path)).collect::<Result<_, _>>()?;
    let servers =
        config.mcp_config.iter().map(|path| crate::cli::mcp::named(path)).collect::<Result<Vec<_>, _>>()?;
    let server_files = config.mcp_config.iter().filter_map(|path| path.canonicalize().ok());
    let (trust_project, bare) = (config.trust_project, config.bare);
    Ok(Setup {
        profile: config.profile.clone(),
        folder,
        env,
        config_files,
        settings,
        policy_files,
        mcp_servers: servers.into_iter().flatten().collect(),
        guarded_files: server_files.filter(|path| path.is_file()).collect(),
        trust_project,
        bare,
        headless: true,
        ..Setup::default()
    })
}

/// A value is TOML where it can be read as such, and otherwise text, so that text needs no quotes.
fn setting(text: &str) -> Result<Setting, Failure> {
    let (key, value) = text.split_once('=').ok_or_else(|| {
        Failure::usage(format!("--set takes KEY=VALUE, such as max_steps=50, not {text:?}"))
    })?;
    let typed = toml::from_str::<Value>(&format!("value = {value}")).map(|mut table| table["value"].take());
    Ok(Setting {
        key: key.trim().into(),
        value: typed.unwrap_or_else(|_| value.into()),
        source: "--set".into(),
    })
}
