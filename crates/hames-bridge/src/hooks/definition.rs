//! From the JSON under `hooks` to a flat list. What is wrong with one hook is kept with it, and spoils no other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hames_protocol::Rule;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::events::{Event, Occasion, Shape};
use super::scripts::{self, Script};

const MAX_NAME: usize = 100;
const MAX_SECONDS: f64 = 86_400.0;

/// Where some hooks are written, and what their paths mean.
#[derive(Debug, Default)]
pub struct Source {
    /// Their file.
    pub origin: String,
    /// Where their commands start.
    pub folder: PathBuf,
    /// What `CLAUDE_PROJECT_DIR` holds for them.
    pub base: PathBuf,
    /// What the agent can change, so that a script in it must be watched.
    pub project: PathBuf,
    /// The user's home.
    pub home: Option<PathBuf>,
    /// Further variables, such as a plugin's folder.
    pub variables: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Handler {
    Command {
        command: String,
        /// With these, no shell is involved.
        args: Option<Vec<String>>,
    },
    Http {
        url: String,
        #[serde(default)]
        headers: BTreeMap<String, String>,
        #[serde(default, rename = "allowedEnvVars")]
        variables: Vec<String>,
    },
    McpTool {
        server: String,
        tool: String,
        #[serde(default)]
        input: Value,
    },
}

#[derive(Debug)]
pub enum Matcher {
    All,
    Names(Vec<String>),
    Pattern(Regex),
}

impl Matcher {
    fn parse(written: &Value, shape: Shape) -> Result<Self, String> {
        let text = written.as_str().or(written.is_null().then_some("")).ok_or("its `matcher` is not text")?;
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-|, ".contains(c));
        match text.trim() {
            "" | "*" => Ok(Self::All),
            _ if is_plain && shape == Shape::Claude => {
                Ok(Self::Names(text.split(['|', ',']).map(|name| name.trim().into()).collect()))
            }
            _ => Regex::new(text).map(Self::Pattern).map_err(|error| {
                let error = error.to_string();
                format!(
                    "its `matcher` is not a usable regular expression ({})",
                    error.lines().last().unwrap_or("")
                )
            }),
        }
    }

    /// An occasion without subjects ignores matchers.
    pub fn matches(&self, subjects: &[String]) -> bool {
        subjects.is_empty()
            || subjects.iter().any(|subject| match self {
                Self::All => true,
                Self::Names(names) => names.iter().any(|name| name.eq_ignore_ascii_case(subject)),
                Self::Pattern(pattern) => pattern.is_match(subject),
            })
    }
}

/// One handler under one event.
#[derive(Debug)]
pub struct Hook {
    /// Its event, matcher and handler, in short.
    pub name: String,
    /// All that is written of it.
    pub written: String,
    /// Where.
    pub source: Arc<Source>,
    /// The project's files that it runs, as they were when it was read.
    pub scripts: Vec<Script>,
    pub(super) event: Option<Event>,
    pub(super) matcher: Matcher,
    /// If there are any, one of them must cover the call.
    pub(super) conditions: Vec<Rule>,
    pub(super) handler: Result<Handler, String>,
    pub(super) timeout: Duration,
    pub(super) is_async: bool,
    is_guard: bool,
    is_idle: bool,
}

/// Translates one of Claude's permission rules.
type Translate<'a> = &'a dyn Fn(&str) -> Result<Vec<Rule>, String>;

/// The items of a list, or a lone item.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(if value.is_null() { &[] } else { std::slice::from_ref(value) }, Vec::as_slice)
}

fn handler(written: &Value) -> Result<Handler, String> {
    let mut fields = written.as_object().ok_or(r#"it is not an object such as {"command": "..."}"#)?.clone();
    match fields.entry("type").or_insert("command".into()).as_str() {
        Some("command" | "http" | "mcp_tool") => {}
        other => {
            return Err(format!(
                "its type is {}, and hames has command, http and mcp_tool",
                other.unwrap_or("no text")
            ));
        }
    }
    if written["shell"].as_str().is_some_and(|shell| shell != "bash") {
        return Err("hames runs hooks with bash alone".into());
    }
    match serde_json::from_value(fields.into()).map_err(|error| error.to_string())? {
        Handler::Command { command, .. } if command.trim().is_empty() => Err("its `command` is empty".into()),
        handler => Ok(handler),
    }
}

fn timeout(written: &Value, occasion: Option<Occasion>) -> Result<Duration, String> {
    let usual = match occasion {
        Some(Occasion::SessionEnd) => 1.5,
        Some(Occasion::Prompt) => 30.0,
        _ => 600.0,
    };
    let seconds = written.as_f64().or(written.is_null().then_some(usual)).filter(|seconds| *seconds > 0.0);
    Ok(Duration::from_secs_f64(seconds.ok_or("its `timeout` is not a number of seconds")?.min(MAX_SECONDS)))
}

impl Hook {
    /// What a hook, or a group of them, may have. The last is Claude Code's, and does nothing here.
    pub const KEYS: &str = "matcher hooks type command args shell url headers allowedEnvVars server tool input \
        if timeout async asyncRewake failClosed onFailure statusMessage";

    /// The first other key in what is `listed` under an event.
    pub fn unknown_key(listed: &Value) -> Option<&str> {
        let written = items(listed).iter().flat_map(|group| items(&group["hooks"]).iter().chain([group]));
        let mut keys = written.filter_map(Value::as_object).flat_map(|fields| fields.keys());
        keys.find(|key| !Self::KEYS.split(' ').any(|known| known == *key)).map(String::as_str)
    }

    /// The hooks that are `listed` under an event, with matcher groups around them or without.
    pub fn all(event: &str, listed: &Value, source: &Arc<Source>, translate: Translate) -> Vec<Self> {
        let mut all = Vec::new();
        for group in items(listed) {
            for written in group.get("hooks").map_or(std::slice::from_ref(group), items) {
                let matcher = written.get("matcher").unwrap_or(&group["matcher"]);
                all.push(Self::new(event, matcher, written, source, translate));
            }
        }
        all
    }

    fn new(name: &str, pattern: &Value, written: &Value, source: &Arc<Source>, translate: Translate) -> Self {
        let event = Event::named(name);
        let (occasion, is_idle) = (event.map(|event| event.occasion), Event::never_happens(name));
        let matcher = Matcher::parse(pattern, event.map_or(Shape::Claude, |event| event.shape));
        let conditions = written["if"].as_str().map_or(Ok(Vec::new()), |rule| {
            translate(rule).map_err(|why| format!("its `if` cannot be translated: {why}"))
        });
        let timeout = timeout(&written["timeout"], occasion);
        let missing = event.is_none().then(|| {
            if is_idle {
                "hames has no occasion for this event".into()
            } else {
                format!("there is no event {name}")
            }
        });
        let faults =
            [missing.as_ref(), matcher.as_ref().err(), conditions.as_ref().err(), timeout.as_ref().err()];
        let handler = faults.into_iter().flatten().next().cloned().map_or_else(|| handler(written), Err);

        let is_async = written["async"] == true || written["asyncRewake"] == true;
        let closed =
            written["failClosed"].as_bool().or(written["onFailure"].as_str().map(|how| how == "block"));
        let what = ["command", "url", "tool", "type"].into_iter().find_map(|key| written[key].as_str());
        // A query may hold a key.
        let what = what.and_then(|what| what.split(['\n', '?']).next()).unwrap_or_default();
        let scope = pattern.as_str().filter(|text| !text.is_empty()).map(|text| format!("({text})"));
        let label = format!("{name}{} {what}", scope.unwrap_or_default());
        Self {
            name: label.trim_end().chars().filter(|c| !c.is_control()).take(MAX_NAME).collect(),
            written: json!({"event": name, "matcher": pattern, "hook": written}).to_string(),
            scripts: handler.as_ref().map(|handler| scripts::of(handler, source)).unwrap_or_default(),
            source: source.clone(),
            // What cannot be narrowed down applies to everything.
            matcher: matcher.unwrap_or(Matcher::All),
            conditions: conditions.unwrap_or_default(),
            timeout: timeout.unwrap_or_default(),
            is_guard: match occasion {
                Some(Occasion::BeforeTool) => !is_async && closed != Some(false),
                Some(Occasion::Prompt | Occasion::Permission) => !is_async && closed == Some(true),
                _ => false,
            },
            event,
            handler,
            is_async,
            is_idle,
        }
    }

    /// Whether what it is asked about is denied when it fails.
    pub fn is_guard(&self) -> bool {
        self.is_guard
    }

    /// Whether its event is one that never happens here.
    pub fn is_idle(&self) -> bool {
        self.is_idle
    }

    /// Why it cannot run.
    pub fn fault(&self) -> Option<&str> {
        self.handler.as_ref().err().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn all(event: &str, listed: Value) -> Vec<Hook> {
        Hook::all(event, &listed, &Arc::default(), &|_| Err("unknown".into()))
    }

    #[test]
    fn plain_matcher_names_whole_tools_and_any_other_is_a_pattern() {
        for (event, matcher, subject, expected) in [
            ("PreToolUse", "Edit|Write", "Write", true),
            ("PreToolUse", "Edit, write", "Write", true),
            ("PreToolUse", "Write", "TodoWrite", false),
            ("PreToolUse", "mcp__my-db", "mcp__my-db__drop", false),
            ("PreToolUse", "mcp__.*__drop", "mcp__my-db__drop", true),
            ("PreToolUse", "*", "Bash", true),
            ("beforeShellExecution", "curl|nc ", "ls; curl x", true),
            ("beforeShellExecution", "curl|nc ", "func", false),
        ] {
            let hooks = all(event, json!({"matcher": matcher, "command": "true"}));
            assert_eq!(hooks[0].matcher.matches(&[subject.into()]), expected, "{matcher} {subject}");
        }
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let text = prop_oneof!["command|http|mcp_tool|prompt|\\(|", "\\PC{0,8}"].prop_map(Value::from);
        let leaf = prop_oneof![Just(Value::Null), any::<f64>().prop_map(Value::from), text];
        leaf.prop_recursive(3, 24, 4, |inner| {
            let key = "hooks|matcher|type|command|args|url|timeout|if|shell";
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((key, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_listed_before_a_tool_is_a_guard_that_can_run_or_says_why_not(listed in any_json()) {
            for hook in all("PreToolUse", listed) {
                prop_assert!(hook.is_guard() && hook.fault().is_none_or(|why| !why.is_empty()));
            }
        }
    }
}
