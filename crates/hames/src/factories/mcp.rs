//! Gathers the MCP servers of all files, and decides which of them may run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hames_bridge::mcp::{Definition, Means, ServerFile, Servers};
use hames_protocol::methods::{Loaded, Setup};
use hames_protocol::{Hash, RpcError};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::compose::credentials;
use crate::runtime::invalid;
use crate::{Part, Row, Runtime, Wiring};

const ALLOWS: &str = "these MCP servers to run outside the sandbox with all of your rights, \
    as does whatever they load, and to get the variables that they name";
const OF_SESSION: &str = "--mcp-config or the client";

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[schemars(with = "BTreeMap<String, Map<String, Value>>")]
    servers: BTreeMap<String, BTreeMap<Key, Value>>,
}

const KEYS: &[&str] = &[
    "type",
    "command",
    "args",
    "env",
    "envFile",
    "cwd",
    "url",
    "headers",
    "oauth",
    "required",
    "exposure",
    "toolTimeout",
    "enabled",
];

/// In hames's own configuration, a slip is an error.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key(String);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let key = String::deserialize(from)?;
        if KEYS.contains(&&*key) { Ok(Self(key)) } else { Err(serde::de::Error::unknown_field(&key, KEYS)) }
    }
}

/// The entries of one origin.
#[derive(Clone)]
struct Source {
    origin: String,
    /// Where their relative paths start.
    base: PathBuf,
    /// The agent or a clone may have written them.
    needs_trust: bool,
    entries: Map<String, Value>,
}

/// The files that are there, in the order in which a later entry replaces an earlier one.
fn files(wiring: &Wiring, skipped: &mut Vec<Loaded>) -> Vec<Source> {
    let Wiring { project, folder, host, setup, .. } = wiring;
    let (home, own) = (wiring.home(), host.config_file.with_file_name("mcp.json"));
    let claudes = setup.env.get("CLAUDE_CONFIG_DIR").map(PathBuf::from).filter(|path| path.is_absolute());
    let claudes = claudes.or(home.clone()).map(|folder| folder.join(".claude.json"));
    let users = [home.map(|home| home.join(".cursor/mcp.json")), claudes.clone(), Some(own.clone())];
    let projects =
        [project, folder].map(|base| [".cursor/mcp.json", ".mcp.json"].map(|name| (base.join(name), base)));
    let (mut sources, mut seen, mut local) = (Vec::new(), Vec::new(), None);
    for (path, base) in
        users.into_iter().flatten().map(|path| (path, folder)).chain(projects.into_iter().flatten())
    {
        if !path.is_file() || seen.contains(&path) {
            continue;
        }
        let (origin, needs_trust) = (path.display().to_string(), path.starts_with(project) && path != own);
        let source = |entries: Option<_>| Source {
            origin: origin.clone(),
            base: base.clone(),
            needs_trust,
            entries: entries.unwrap_or_default(),
        };
        match ServerFile::read(&path) {
            Ok(mut file) => {
                let here = [folder, project].into_iter().find_map(|at| file.projects.remove(at.to_str()?));
                if let Some(mut here) = here.filter(|_| Some(&path) == claudes.as_ref()) {
                    local = Some((source(here.mcp_servers.take()), here));
                }
                sources.push(source(file.mcp_servers));
            }
            Err(why) => {
                wiring.notices.borrow_mut().push(format!("{origin} is left out: {why}"));
                skipped.push(left_out("the whole file", &origin, why));
            }
        }
        seen.push(path);
    }
    let (local, choices) = local.unzip();
    let ServerFile { disabled_mcp_servers: off, disabled_mcpjson_servers: mut refused, .. } =
        choices.unwrap_or_default();
    let settings = wiring
        .foreign
        .iter()
        .filter_map(|file| file.json.as_ref().ok()?["disabledMcpjsonServers"].as_array());
    refused.extend(settings.flatten().filter_map(Value::as_str).map(String::from));
    let mut all = Vec::new();
    for mut source in sources.into_iter().chain(local) {
        for name in refused.iter().filter(|_| source.origin.ends_with("/.mcp.json")).chain(&off) {
            if let Some(Value::Object(entry)) = source.entries.get_mut(name) {
                entry.insert("enabled".into(), false.into());
            }
        }
        // A server of the user's may run a script that came with the project.
        let is_projects = |(_, entry): &(String, Value)| {
            source.needs_trust || !scripts(entry, &source.base, wiring).is_empty()
        };
        let (projects, own) = source.entries.clone().into_iter().partition(is_projects);
        all.push(Source { entries: own, ..source.clone() });
        all.push(Source { entries: projects, needs_trust: true, ..source });
    }
    all
}

fn scripts(entry: &Value, base: &Path, wiring: &Wiring) -> Vec<(PathBuf, Hash)> {
    let named = define(entry, base, wiring).into_iter().flat_map(|definition| definition.scripts);
    named.filter_map(|(path, hash)| Some((path, hash?))).collect()
}

fn left_out(name: &str, origin: &str, note: String) -> Loaded {
    Loaded { kind: "mcp".into(), name: name.into(), origin: origin.into(), note, skipped: true }
}

fn define(entry: &Value, base: &Path, wiring: &Wiring) -> Result<Definition, String> {
    let text = |path: &Path| Some(path.to_string_lossy().into_owned());
    Definition::read(entry, base, &wiring.project, &|name| match name {
        "workspaceFolder" | "CLAUDE_PROJECT_DIR" | "HAMES_PROJECT_DIR" => Ok(text(base)),
        "workspaceFolderBasename" => Ok(text(base.file_name().unwrap_or_default().as_ref())),
        "userHome" => Ok(wiring.home().as_deref().and_then(text)),
        "pathSeparator" => Ok(Some("/".into())),
        _ => match wiring
            .managed
            .iter()
            .find(|managed| credentials::is_credential(name) && !managed.admits_credential(name))
        {
            Some(managed) => Err(managed.refusal(&format!("the credential {name}"))),
            None => Ok(wiring.setup.env.get(name).cloned()),
        },
    })
}

/// What the person reads. It has no variable's value, and no absolute path, so that worktrees share the trust.
fn to_trust(Source { entries, base, .. }: &Source, wiring: &Wiring) -> String {
    let mut text = format!("{:#}\n", Value::from(entries.clone()));
    for (path, hash) in entries.values().flat_map(|entry| scripts(entry, base, wiring)) {
        let path = path.strip_prefix(&wiring.project).unwrap_or(&path);
        text += &format!("Also read {path:?}, whose hash is {hash}\n");
    }
    text
}

fn gather(row: &Row, wiring: &Wiring) -> Result<Servers, String> {
    let (Settings { servers }, mut skipped) = (row.settings()?, Vec::new());
    let mut sources = if wiring.profile.is_embedded || wiring.setup.bare {
        Vec::new()
    } else {
        files(wiring, &mut skipped)
    };
    for package in &wiring.packages {
        let (name, servers) = (package.name(), package.contents.servers.clone().into_iter());
        let entries = servers.map(|(server, entry)| (format!("plugin_{name}_{server}"), entry)).collect();
        sources.push(Source {
            origin: format!("the plugin {name}"),
            base: wiring.folder.clone(),
            needs_trust: false,
            entries,
        });
    }
    let plain =
        |entry: BTreeMap<Key, _>| Map::from_iter(entry.into_iter().map(|(Key(key), value)| (key, value)));
    let servers = servers.into_iter().map(|(name, entry)| (name, plain(entry)));
    let (whole, changes): (BTreeMap<_, _>, _) =
        servers.partition(|(_, entry)| entry.contains_key("command") || entry.contains_key("url"));
    let configured = whole.into_iter().map(|(name, entry)| (name, entry.into())).collect();
    for (origin, entries) in [
        (format!("parts.{}.servers", row.id), configured),
        (OF_SESSION.into(), wiring.setup.mcp_servers.clone()),
    ] {
        sources.push(Source { origin, base: wiring.folder.clone(), needs_trust: false, entries });
    }

    let mut chosen = BTreeMap::new();
    for source in sources.iter().filter(|source| !source.entries.is_empty()) {
        let is_trusted =
            !source.needs_trust || wiring.trusts(&source.origin, ALLOWS, &to_trust(source, wiring), false);
        for (name, entry) in &source.entries {
            if !is_trusted {
                skipped.push(left_out(
                    name,
                    &source.origin,
                    "it is not trusted; read it with `hames trust`".into(),
                ));
            } else if let Some((earlier, _)) = chosen.insert(name, (source, entry.clone())) {
                skipped.push(left_out(
                    name,
                    &earlier.origin,
                    format!("{} has one of this name", source.origin),
                ));
            }
        }
    }
    let launcher = (!chosen.is_empty()).then(|| wiring.outside("MCP servers")).transpose();
    let mut defined = Vec::new();
    for (name, (Source { origin, base, .. }, mut entry)) in chosen {
        if let Some((fields, changes)) = entry.as_object_mut().zip(changes.get(name)) {
            fields.extend(changes.clone());
        }
        if entry["enabled"].as_bool().map_or(entry["disabled"] == true, |enabled| !enabled) {
            skipped.push(left_out(name, origin, "it is disabled".into()));
            continue;
        }
        match launcher.clone().and_then(|_| define(&entry, base, wiring)) {
            Ok(definition) => defined.push((name.clone(), origin.clone(), definition)),
            Err(why) if entry["required"] == true => {
                return Err(format!("{origin}: the required MCP server `{name}` cannot be used: {why}"));
            }
            Err(why) => {
                wiring
                    .notices
                    .borrow_mut()
                    .push(format!("{origin}: the MCP server `{name}` is left out: {why}"));
                skipped.push(left_out(name, origin, why));
            }
        }
    }
    let means = launcher.ok().flatten().map(|launcher| {
        let variables = credentials::without_provider_keys(wiring);
        let own = if wiring.setup.confined { &wiring.folder } else { &wiring.project };
        Means {
            launcher,
            clients: Box::new(move |address| hames_models::client_builder(address, &variables)),
            tokens: wiring.host.data_folder.join("mcp-tokens"),
            roots: Some(own)
                .filter(|_| !wiring.profile.is_embedded)
                .into_iter()
                .chain(&wiring.added_folders)
                .cloned()
                .collect(),
            secrets: wiring.mcp.secrets.clone(),
        }
    });
    Ok(Servers::new(defined, skipped, means))
}

pub fn build(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    let servers = Arc::new(gather(row, wiring)?);
    let _a_second_row_is_not_for_hooks = wiring.mcp.servers.set(servers.clone());
    let tools = servers.has_any().then(|| Part::Tools(servers.clone()));
    Ok(Part::Several(tools.into_iter().chain([Part::Context(servers)]).collect()))
}

impl Runtime {
    /// The servers that a session would have, not yet started.
    #[doc(hidden)]
    pub fn mcp_servers(&self, setup: &Setup) -> Result<Servers, RpcError> {
        let (rows, wiring) = Wiring::resolve(self, setup, None).map_err(invalid)?;
        let row = rows.iter().find(|row| row.id == "tool.mcp" && row.enabled != Some(false));
        // So that no server's last words show a key.
        credentials::secrets(&wiring);
        gather(row.ok_or_else(|| invalid("`parts.tool.mcp` is disabled".to_owned()))?, &wiring)
            .map_err(invalid)
    }
}
