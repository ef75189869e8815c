//! Codex's servers, rules for commands, instructions and memory.

use std::path::Path;

use hames_protocol::RuleKind;
use serde_json::{Map, Value, json};

use super::{Reader, Thing, fields, files, items, left, other_settings, quoted_length, rule, server, texts};

const MAX_ALTERNATIVES: usize = 100;

pub fn survey(reader: &mut Reader, folder: &Path) {
    reader.convert(&folder.join("config.toml"), config);
    for path in files(&folder.join("rules"), "rules") {
        reader.convert(&path, |text| Ok(calls(text).iter().flat_map(|call| prefix_rule(call)).collect()));
    }
    if !reader.is_projects {
        for (file, name) in [("memory_summary.md", "codex-summary"), ("MEMORY.md", "codex")] {
            reader.convert(&folder.join("memories").join(file), |text| {
                let head = "---\ndescription: What Codex learned in earlier sessions";
                Ok(vec![Thing::Memory(name.into(), format!("{head} ({file})\n---\n{text}"))])
            });
        }
    }
}

fn config(text: &str) -> Result<Vec<Thing>, String> {
    let config: Value = toml::from_str(text).map_err(|error: toml::de::Error| {
        let line = error
            .span()
            .map_or(0, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count());
        format!("line {} is not TOML: {}", line + 1, error.message())
    })?;
    let mut things = Vec::new();
    for (name, theirs) in fields(&config["mcp_servers"]) {
        let copied = |key: &str| theirs[key].as_object().cloned().unwrap_or_default();
        let variable = |name: &str| format!("${{{name}:-}}");
        let (mut env, mut headers): (Map<_, _>, Map<_, _>) = (copied("env"), copied("http_headers"));
        env.extend(texts(&theirs["env_vars"]).map(|name| (name.into(), variable(name).into())));
        let from_variables = fields(&theirs["env_http_headers"]);
        headers.extend(
            from_variables.filter_map(|(key, name)| Some((key.clone(), variable(name.as_str()?).into()))),
        );
        let token = theirs["bearer_token_env_var"].as_str();
        headers.extend(token.map(|name| ("Authorization".into(), format!("Bearer ${{{name}}}").into())));
        let is_limited = !theirs["enabled_tools"].is_null();
        let entry = json!({
            "type": theirs["url"].is_string().then_some("http"),
            "url": theirs["url"],
            "headers": headers,
            "command": theirs["command"],
            "args": theirs["args"],
            "env": env,
            "cwd": theirs["cwd"],
            "enabled": (is_limited || theirs["enabled"] == false).then_some(false),
            "required": theirs["required"],
            "toolTimeout": theirs["tool_timeout_sec"].as_f64().map(|seconds| seconds.ceil() as u64),
        });
        things.push(server(name, entry));
        things.extend(
            texts(&theirs["disabled_tools"])
                .map(|tool| rule("deny", RuleKind::Tool, &format!("mcp__{name}__{tool}"))),
        );
        things.extend(is_limited.then(|| {
            left(
                format!("enabled_tools of {name}"),
                "the server comes disabled; deny its other tools, then enable it",
            )
        }));
    }
    let instructions = config["developer_instructions"].as_str();
    things.extend(instructions.map(|text| Thing::File("rules/codex.md".into(), text.into())));
    things.extend(other_settings(&config, &["mcp_servers", "developer_instructions", "projects", "notice"]));
    Ok(things)
}

/// The statements of a Starlark file, without comments and each on one line.
fn calls(text: &str) -> Vec<String> {
    let (mut all, mut current, mut depth, mut rest) = (Vec::new(), String::new(), 0, text);
    while let Some(c) = rest.chars().next() {
        let length = match c {
            '#' => rest.find('\n').unwrap_or(rest.len()),
            '"' | '\'' => quoted_length(rest),
            _ => c.len_utf8(),
        };
        depth += i32::from("([".contains(c)) - i32::from(")]".contains(c));
        match c {
            '\n' if depth <= 0 => all.push(std::mem::take(&mut current)),
            '\n' | '#' => current.push(' '),
            _ => current.push_str(&rest[..length]),
        }
        rest = &rest[length..];
    }
    all.into_iter()
        .chain([current])
        .map(|call| call.trim().to_owned())
        .filter(|call| !call.is_empty())
        .collect()
}

fn prefix_rule(call: &str) -> Vec<Thing> {
    let converted = || {
        // Keyword arguments that are strings and lists read as an inline table.
        let arguments = call.strip_prefix("prefix_rule(")?.strip_suffix(')')?.trim().trim_end_matches(',');
        let rule_of = toml::from_str::<Value>(&format!("rule = {{{arguments}}}")).ok()?["rule"].take();
        let (effect, kind) = match rule_of["decision"].as_str().unwrap_or("allow") {
            "allow" => ("allow", RuleKind::Unsandboxed),
            "prompt" => ("ask", RuleKind::Command),
            "forbidden" => ("deny", RuleKind::Command),
            _ => return None,
        };
        let mut commands = vec![Vec::new()];
        for word in Some(items(&rule_of["pattern"])).filter(|words| !words.is_empty())? {
            let choices: Vec<_> = word.as_str().into_iter().chain(texts(word)).collect();
            // There a `*` is a letter, and here it would allow more.
            let widens = effect == "allow" && choices.iter().any(|word| word.contains('*'));
            if widens || choices.is_empty() || commands.len() * choices.len() > MAX_ALTERNATIVES {
                return None;
            }
            commands = commands
                .iter()
                .flat_map(|start| choices.iter().map(|word| [&start[..], &[*word]].concat()))
                .collect();
        }
        commands.into_iter().map(|words| Some(rule(effect, kind, &shlex::try_join(words).ok()?))).collect()
    };
    converted().unwrap_or_else(|| vec![left(hames_kernel::shorten(call, 200), "write it as a rule yourself")])
}
