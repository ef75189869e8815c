//! One entry of `mcpServers`, as Claude Code and Cursor write it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hames_kernel::Exposure;
use hames_kernel::parts::Program;
use hames_protocol::Hash;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

const TOOL_TIMEOUT: u32 = 600;
const MAX_SCRIPT_BYTES: u64 = 4 << 20;
const SCRIPTS: &[&str] = &["sh", "bash", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php"];
const SECRET_ENDINGS: &[&str] = &["authorization", "auth", "key", "token", "secret", "password", "cookie"];

/// Gives a variable's value, `None` if it is not set, or why it may not be used.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Result<Option<String>, String>;

/// Other agents have further keys, which are passed over.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    r#type: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, Value>,
    env_file: Option<PathBuf>,
    cwd: PathBuf,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    headers_helper: Option<String>,
    #[serde(alias = "auth")]
    oauth: OAuth,
    required: bool,
    tool_timeout: Option<u32>,
    exposure: Option<Exposure>,
    always_load: bool,
}

/// How hames names itself to a server's authorization server.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OAuth {
    #[serde(alias = "CLIENT_ID")]
    pub client_id: Option<String>,
    #[serde(alias = "CLIENT_SECRET")]
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    pub callback_port: u16,
    #[serde(deserialize_with = "words")]
    pub scopes: Vec<String>,
    pub grant: Grant,
}

/// Claude Code has one text, and Cursor a list.
fn words<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(from)? {
        Value::String(text) => Ok(text.split_whitespace().map(String::from).collect()),
        list => Vec::deserialize(list).map_err(serde::de::Error::custom),
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    #[default]
    AuthorizationCode,
    ClientCredentials,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Streamable,
    Sse,
    /// The entry does not say.
    Either,
}

#[derive(Clone)]
pub struct Remote {
    pub url: Url,
    pub dialect: Dialect,
    pub headers: HeaderMap,
    pub oauth: OAuth,
}

pub enum Place {
    Local(Program),
    Remote(Remote),
}

/// A server, with its variables filled in.
pub struct Definition {
    pub(super) place: Place,
    pub(super) required: bool,
    pub(super) tool_timeout: Duration,
    pub(super) exposure: Option<Exposure>,
    /// Names and values.
    pub(super) secrets: Vec<(String, String)>,
    /// The project's files that it runs, as they were when the session began, if they were there.
    pub scripts: Vec<(PathBuf, Option<Hash>)>,
}

impl Definition {
    /// Reads an entry. Its relative paths start at `base`.
    pub fn read(entry: &Value, base: &Path, project: &Path, lookup: Lookup) -> Result<Self, String> {
        let entry: Entry = serde_path_to_error::deserialize(filled(entry, lookup)?).map_err(|error| {
            // The rest of the message would quote the value, which may be a key.
            let problem = error.inner().to_string();
            format!("`{}` must be {}", error.path(), problem.rsplit("expected ").next().unwrap_or_default())
                .replace("`.` must be struct Entry", "its entry must be an object")
        })?;
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let env_file = entry.env_file.as_ref().map(|path| base.join(path));
        let mut variables = env_file.as_deref().map(variables_in).transpose()?.unwrap_or_default();
        variables.extend(entry.env.iter().map(|(name, value)| (name.clone(), text(value))));
        let mut secrets: Vec<_> = variables.iter().cloned().chain(entry.headers.clone()).collect();
        let mut scripts = Vec::new();
        let place = match (entry.r#type.as_deref(), &entry.command, &entry.url) {
            (None | Some("stdio"), Some(command), _) if !command.trim().is_empty() => {
                let folder = base.join(&entry.cwd);
                let is_script =
                    |word: &&String| SCRIPTS.contains(&word.rsplit('.').next().unwrap_or_default());
                let named = Some(command).filter(|command| command.contains('/'));
                let paths = named.into_iter().chain(entry.args.iter().filter(is_script));
                scripts = paths
                    .map(|path| folder.join(path))
                    .chain(env_file)
                    .filter(|path| {
                        path.starts_with(project)
                            || path.canonicalize().is_ok_and(|real| real.starts_with(project))
                    })
                    .map(|path| (path.components().collect(), hash(&path)))
                    .collect();
                let command = [command].into_iter().chain(&entry.args).cloned().collect();
                Place::Local(Program { command, folder, variables, input: None })
            }
            (None | Some("http" | "streamable-http" | "streamableHttp" | "sse"), _, Some(url)) => {
                let remote = remote(&entry, url)?;
                secrets.extend(remote.url.query_pairs().map(|(name, value)| (name.into(), value.into())));
                secrets
                    .extend(remote.oauth.client_secret.clone().map(|value| ("clientSecret".into(), value)));
                Place::Remote(remote)
            }
            (None | Some("stdio" | "http" | "streamable-http" | "streamableHttp" | "sse"), ..) => {
                return Err("it needs a `command`, or for the types http and sse a `url`".into());
            }
            (Some(other), ..) => {
                return Err(format!("its type is {other:?}, and hames has stdio, http and sse"));
            }
        };
        secrets.retain(|(name, _)| SECRET_ENDINGS.iter().any(|ending| name.to_lowercase().ends_with(ending)));
        for (_, value) in &mut secrets {
            *value = value.trim_start_matches("Bearer ").trim_start_matches("Basic ").into();
        }
        // Such as the path of a key's file, which commands may well print.
        secrets.retain(|(_, value)| !value.starts_with('/'));
        Ok(Self {
            place,
            required: entry.required,
            tool_timeout: Duration::from_secs(entry.tool_timeout.unwrap_or(TOOL_TIMEOUT).max(1).into()),
            exposure: entry.exposure.or(entry.always_load.then_some(Exposure::Direct)),
            secrets,
            scripts,
        })
    }

    /// Commands may have changed a script, which would then run outside the sandbox.
    pub(super) fn check_scripts(&self) -> Result<(), String> {
        match self.scripts.iter().find(|(path, before)| hash(path) != *before) {
            Some((path, _)) => {
                Err(format!("{} has changed since the session began; read it, then resume", path.display()))
            }
            None => Ok(()),
        }
    }
}

fn remote(entry: &Entry, url: &str) -> Result<Remote, String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("its `url` must be such as https://example.com/mcp")?;
    if entry.headers_helper.is_some() {
        return Err("hames has no `headersHelper`; use `headers` with a ${VARIABLE}".into());
    }
    let mut headers = HeaderMap::new();
    for (name, value) in entry.headers.iter().filter(|(_, value)| !value.trim().is_empty()) {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        headers
            .extend([header.ok_or_else(|| format!("the header {name:?} holds a character that none may"))?]);
    }
    let dialect = match entry.r#type.as_deref() {
        None => Dialect::Either,
        Some("sse") => Dialect::Sse,
        Some(_) => Dialect::Streamable,
    };
    Ok(Remote { url, dialect, headers, oauth: entry.oauth.clone() })
}

fn small(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_SCRIPT_BYTES)?;
    fs::read(path).ok()
}

/// A large program would take too long to read at each start.
fn hash(path: &Path) -> Option<Hash> {
    let file = path.metadata().ok().filter(|file| file.is_file())?;
    let stamp = || format!("{} {} {}", file.len(), file.ctime(), file.ctime_nsec()).into();
    Some(Hash::of(small(path).unwrap_or_else(stamp)))
}

fn variables_in(path: &Path) -> Result<Vec<(String, String)>, String> {
    let bytes = small(path).ok_or_else(|| format!("its `envFile` {} cannot be read", path.display()))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let pairs = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    Ok(pairs
        .filter_map(|line| line.trim_start_matches("export ").split_once('='))
        .map(|(name, value)| (name.trim().into(), value.trim().trim_matches(['"', '\'']).into()))
        .collect())
}

fn filled(value: &Value, lookup: Lookup) -> Result<Value, String> {
    Ok(match value {
        Value::String(text) => fill(text, lookup)?.into(),
        Value::Array(items) => items.iter().map(|item| filled(item, lookup)).collect::<Result<_, _>>()?,
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| Ok((key.clone(), filled(value, lookup)?)))
            .collect::<Result<_, String>>()?,
        other => other.clone(),
    })
}

/// Replaces `${NAME}`, `${NAME:-default}` and `${env:NAME}`. What is put in is not looked at again.
fn fill(text: &str, lookup: Lookup) -> Result<String, String> {
    let mut pieces = text.split("${");
    let mut done = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (inner, rest) = piece.split_once('}').unwrap_or_default();
        let inner = inner.strip_prefix("env:").filter(|name| !name.starts_with('-')).unwrap_or(inner);
        let (name, default) =
            inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            done = format!("{done}${{{piece}");
            continue;
        }
        let value = lookup(name)?.filter(|value| !value.is_empty() || default.is_none());
        let missing = || format!("the variable {name} is not set; set it, or write ${{{name}:-DEFAULT}}");
        done = done + value.as_deref().or(default).ok_or_else(missing)? + rest;
    }
    Ok(done)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn variables_are_filled_once_and_other_text_stays(value in "[${}Aé:-]{1,12}", other in "[${}é: -]{0,12}") {
            let lookup = |name: &str| Ok((name == "A").then(|| value.clone()));
            prop_assert_eq!(fill(&other, &lookup), Ok(other));
            let filled = fill("${A} ${env:A} ${A:-x} ${B:-y} ${B:-}.", &lookup);
            prop_assert_eq!(filled, Ok(format!("{value} {value} {value} y .")));
            let refusal = fill("${B}", &lookup).unwrap_err();
            prop_assert!(refusal.contains("B is not set"));
        }
    }
}
