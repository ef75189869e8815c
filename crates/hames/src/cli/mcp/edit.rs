//! `hames mcp add` and `remove`, which change only hames's own `mcp.json` or the project's `.mcp.json`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use clap::Args;
use hames_bridge::mcp::Definition;
use hames_protocol::methods::Setup;
use serde_json::{Map, Value, json};

use crate::cli::files::read_text;
use crate::cli::output::progress;
use crate::cli::{Failure, host};

const PLAYWRIGHT: &str = "@playwright/mcp@0.0.86";
const BROWSERS: [&str; 4] = ["google-chrome", "google-chrome-stable", "chromium", "chromium-browser"];

#[derive(Args)]
pub struct Target {
    /// The server's name
    name: String,
    /// In the project's .mcp.json, and not in your own mcp.json
    #[arg(long)]
    project: bool,
}

#[derive(Args)]
pub struct AddArgs {
    #[command(flatten)]
    target: Target,
    /// Its address, or its command and arguments
    #[arg(value_name = "URL | -- COMMAND")]
    words: Vec<String>,
    /// A variable for its program, such as 'TOKEN=${MY_TOKEN}'; may be repeated
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for its address, such as 'Authorization: Bearer ${MY_TOKEN}'; may be repeated
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// How it is reached [default: stdio for a command, http for an address]
    #[arg(long, short, value_parser = ["stdio", "http", "sse"])]
    transport: Option<String>,
    /// The OAuth client that you have registered for hames
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Begin no turn without it
    #[arg(long)]
    required: bool,
}

fn playwright(setup: &Setup) -> Value {
    let mut args = ["-y", PLAYWRIGHT, "--isolated"].map(String::from).to_vec();
    let folders: Vec<_> = setup.env.get("PATH").into_iter().flat_map(std::env::split_paths).collect();
    let mut places = BROWSERS.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    if let Some(browser) = places.find(|path| path.is_absolute() && path.is_file()) {
        args.extend(["--executable-path".into(), browser.display().to_string()]);
    }
    // Chromium refuses to start its own sandbox as root.
    args.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
    // In a project, npx would go by that project's .npmrc and node_modules.
    json!({"command": "npx", "args": args, "cwd": "${userHome}"})
}

fn pairs(flag: &str, texts: &[String], between: char) -> Result<Value, Failure> {
    let pair = |text: &String| {
        let pair = text.split_once(between).filter(|(name, _)| !name.trim().is_empty());
        let (name, value) = pair.ok_or_else(|| Failure::usage(format!("{flag} takes NAME{between}VALUE")))?;
        Ok((name.trim().to_owned(), Value::from(value.trim())))
    };
    texts.iter().map(pair).collect()
}

fn entry(args: &AddArgs, setup: &Setup) -> Result<Value, Failure> {
    let is_address = |word: &str| word.starts_with("http://") || word.starts_with("https://");
    let mut entry = match (&args.words[..], args.transport.as_deref()) {
        ([], _) if args.target.name == "playwright" => playwright(setup),
        ([url], kind @ (None | Some("http" | "sse"))) if is_address(url) => {
            json!({"type": kind.unwrap_or("http"), "url": url})
        }
        ([command, rest @ ..], None | Some("stdio")) if !is_address(command) => {
            json!({"command": command, "args": rest})
        }
        _ => {
            return Err(Failure::usage(
                "give one address such as https://example.com/mcp, or `--` and a command; the only preset is `playwright`",
            ));
        }
    };
    let is_remote = entry["url"].is_string();
    if if is_remote { !args.env.is_empty() } else { !args.header.is_empty() || args.client_id.is_some() } {
        return Err(Failure::usage(
            "--env is for a command, and --header and --client-id are for an address",
        ));
    }
    for (key, value) in [
        ("env", pairs("--env", &args.env, '=')?),
        ("headers", pairs("--header", &args.header, ':')?),
        ("oauth", json!(args.client_id.as_ref().map(|id| json!({"clientId": id})))),
        ("required", json!(args.required.then_some(true))),
    ] {
        if !value.is_null() && value != json!({}) {
            entry[key] = value;
        }
    }
    // A variable need not be set yet, and this stands in wherever one can be.
    let checked = Definition::read(&entry, &setup.folder, &setup.folder, &|_| Ok(Some("1".into())));
    checked.map(|_| entry).map_err(|why| Failure::usage(format!("this server cannot be used: {why}")))
}

fn file(target: &Target, setup: &Setup) -> Result<PathBuf, Failure> {
    Ok(match target.project {
        true => host::runtime(setup)?.project(setup)?.join(".mcp.json"),
        false => host::host(setup)?.config_file.with_file_name("mcp.json"),
    })
}

/// Changes the servers in a file, and keeps the rest of it.
fn change(
    path: &Path,
    target: &Target,
    edit: impl FnOnce(&mut Map<String, Value>) -> Result<(), String>,
) -> Result<(), Failure> {
    let failed = |error| Failure::failed(format!("cannot write {}: {error}", path.display()));
    let folder = path.parent().unwrap_or(path);
    let locked = fs::create_dir_all(folder).and_then(|()| File::open(folder)).map_err(failed)?;
    locked.lock().map_err(failed)?;
    let text = if path.exists() { read_text("hames mcp", path)? } else { String::new() };
    let wrong = |why| Failure::usage(format!("{}: {why}", path.display()));
    let mut whole: Map<_, _> = serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text })
        .map_err(|error| wrong(format!("this is not a plain JSON object ({error}); edit it by hand")))?;
    let key = if whole.contains_key("servers") { "servers" } else { "mcpServers" };
    let servers = whole.entry(key).or_insert(json!({})).as_object_mut();
    servers.ok_or(format!("`{key}` must be an object")).and_then(edit).map_err(wrong)?;
    // The user's own link is kept. A project's could lead anywhere.
    let real = path.canonicalize().ok().filter(|_| !target.project).unwrap_or(path.into());
    let before = real.metadata().map(|file| file.permissions());
    hames_models::replace_file(&real, format!("{:#}\n", Value::from(whole)).as_bytes()).map_err(failed)?;
    before.map_or(Ok(()), |permissions| fs::set_permissions(&real, permissions)).map_err(failed)
}

pub fn add(args: AddArgs, setup: &Setup) -> Result<(), Failure> {
    let (name, path) = (&args.target.name, file(&args.target, setup)?);
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Err(Failure::usage("first give the server a name of letters, digits, - and _"));
    }
    let entry = entry(&args, setup)?;
    change(&path, &args.target, |servers| match servers.insert(name.clone(), entry) {
        Some(_) => Err(format!("it has a server `{name}` already; remove that first")),
        None => Ok(()),
    })?;
    let next = if args.target.project { "`hames trust` lets it run" } else { "`hames mcp list` tries it" };
    progress(&format!("`{name}` is in {}, and will run outside the sandbox; {next}", path.display()));
    Ok(())
}

pub async fn remove(target: Target, setup: &Setup) -> Result<(), Failure> {
    let (name, path) = (&target.name, file(&target, setup)?);
    let before = host::runtime(setup)?.mcp_servers(setup);
    let missing = || format!("it has no server `{name}`; `hames mcp list` shows where each is from");
    change(&path, &target, |servers| servers.shift_remove(name).map(drop).ok_or_else(missing))?;
    if let Ok(servers) = before {
        let _a_program_has_no_log_in = servers.logout(name).await;
    }
    progress(&format!("`{name}` is no longer in {}", path.display()));
    Ok(())
}
