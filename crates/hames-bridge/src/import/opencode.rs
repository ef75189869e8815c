//! OpenCode's servers, permissions, commands and further instructions.

use std::path::Path;

use hames_protocol::RuleKind;
use serde_json::{Value, json};

use super::{Reader, Thing, fields, items, left, other_settings, rule, server, texts};

pub fn survey(reader: &mut Reader, folder: &Path) {
    let is_projects = reader.is_projects;
    for at in Some(reader.project).filter(|_| is_projects).into_iter().chain([folder]) {
        for name in ["opencode.json", "opencode.jsonc"] {
            // From `.hames/rules`, or for the user from anywhere.
            let base = if is_projects { Path::new("../..") } else { at };
            reader.convert(&at.join(name), |text| Ok(config(&super::json(text)?, base)));
        }
    }
}

fn config(config: &Value, base: &Path) -> Vec<Thing> {
    let mut things: Vec<_> = fields(&config["mcp"]).map(|(name, theirs)| mcp(name, theirs)).collect();
    for (tool, setting) in fields(&config["permission"]) {
        things.extend(setting.as_str().map(|effect| permission(tool, "*", effect)));
        things.extend(
            fields(setting)
                .map(|(pattern, effect)| permission(tool, pattern, effect.as_str().unwrap_or_default())),
        );
    }
    things.extend(config["permission"].as_str().map(|effect| permission("*", "*", effect)));
    for (name, command) in fields(&config["command"]) {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        let head =
            format!("---\ndescription: {}\n---", json!(command["description"].as_str().unwrap_or_default()));
        things.push(match command["template"].as_str().filter(|_| is_plain) {
            Some(template) => Thing::File(format!("commands/{name}.md"), format!("{head}\n{template}\n")),
            None => left(
                format!("the command {name}"),
                "it needs a template, and a name of letters, digits and dashes",
            ),
        });
    }
    let (patterns, paths): (Vec<_>, Vec<_>) =
        texts(&config["instructions"]).partition(|path| path.contains(['*', ' ']) || path.contains("://"));
    let import = |path: &&str| {
        format!("@{}\n", if path.starts_with('~') { Path::new("") } else { base }.join(path).display())
    };
    things.extend(
        (!paths.is_empty())
            .then(|| Thing::File("rules/opencode.md".into(), paths.iter().map(import).collect())),
    );
    things.extend(
        patterns.iter().map(|pattern| left(pattern, "import its files from AGENTS.md, each as @PATH")),
    );
    things.extend(other_settings(config, &["$schema", "mcp", "permission", "command", "instructions"]));
    things
}

fn mcp(name: &str, theirs: &Value) -> Thing {
    let (program, arguments) = items(&theirs["command"]).split_first().unzip();
    let entry = json!({
        "type": theirs["url"].is_string().then_some("http"),
        "url": theirs["url"],
        "headers": theirs["headers"],
        "command": program,
        "args": arguments,
        "env": theirs["environment"],
        "enabled": (theirs["enabled"] == false).then_some(false),
        "oauth": theirs["oauth"]["clientId"].is_string().then(|| {
            let ours = fields(&theirs["oauth"]).filter(|(key, _)| key.starts_with("client"));
            ours.map(|(key, value)| (key, value.clone())).collect::<Value>()
        }),
    });
    let text = entry.to_string();
    match serde_json::from_str(&text.replace("{env:", "${")) {
        Ok(entry) if !text.contains("{file:") => server(name, entry),
        _ => {
            left(format!("the server {name}"), "it uses {file:…}; add it with `hames mcp add` and a variable")
        }
    }
}

fn permission(tool: &str, pattern: &str, effect: &str) -> Thing {
    let leave = |why| left(format!("{effect} {tool} {pattern}"), why);
    let Some(effect) = ["allow", "ask", "deny"].into_iter().find(|known| *known == effect) else {
        return leave("that is not allow, ask or deny");
    };
    // There `*` crosses folders.
    let is_anywhere = pattern.starts_with('*') && !pattern.starts_with("**/");
    let path = if is_anywhere { format!("**/{pattern}") } else { pattern.into() };
    match tool {
        "webfetch" | "websearch" if pattern == "*" && effect != "allow" => {
            rule(effect, RuleKind::Tool, &tool.replace("web", "web_"))
        }
        // There the last match wins, and here the strictest, so this would undo its exceptions.
        _ if pattern == "*" => leave("choose a --mode instead"),
        "bash" if effect == "allow" && !pattern.ends_with('*') => {
            rule(effect, RuleKind::Command, &format!("{pattern} $"))
        }
        "bash" => rule(effect, RuleKind::Command, pattern.trim_end_matches(" *")),
        "read" | "edit" if effect == "allow" => leave("the sandbox allows that in the project"),
        "read" => rule(effect, RuleKind::Read, &path),
        "edit" => rule(effect, RuleKind::Write, &path),
        _ => leave("write it as a rule yourself"),
    }
}
