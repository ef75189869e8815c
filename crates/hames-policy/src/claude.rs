//! Claude Code's permission rules, as ours.

use std::path::Path;

use hames_protocol::{Rule, RuleKind, claude};

use crate::check_pattern;

/// Where the paths of one file's rules begin.
pub struct Anchors<'a> {
    /// For `/path`.
    pub source: &'a Path,
    /// For `path` and `./path`.
    pub folder: &'a Path,
}

/// The rules that `text` comes to, or why there are none. `allows` says that it is from the list `allow`.
pub fn translate(text: &str, allows: bool, anchors: &Anchors) -> Result<Vec<Rule>, String> {
    let parts = text.trim().strip_suffix(')').and_then(|text| text.split_once('('));
    let (name, detail) = parts.map_or((text.trim(), ""), |(name, detail)| (name.trim(), detail.trim()));
    let tool = claude::known_tools().find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name);
    let one = |kind, pattern: String| Ok(vec![Rule::new(kind, pattern)]);
    match (tool, detail) {
        ("Bash", "" | "*" | ":*") => one(RuleKind::Command, "*".into()),
        ("Bash", _) => one(RuleKind::Command, command(detail, allows)?),
        ("Read" | "Grep" | "Glob" | "LS", _) if allows => Err("reading needs no rule here".into()),
        (_, "" | "*") if tool.starts_with("mcp__") || (tool == "*" && !allows) => {
            let is_server = tool.matches("__").count() == 1 && !tool.contains('*');
            one(RuleKind::Tool, if is_server { format!("{tool}__*") } else { tool.into() })
        }
        ("Read" | "Grep" | "Glob" | "LS", _) if !detail.is_empty() => {
            one(RuleKind::Read, path(&widened(detail), anchors)?)
        }
        ("Edit" | "Write" | "MultiEdit", _) if !detail.is_empty() => {
            one(RuleKind::Write, path(&if allows { detail.into() } else { widened(detail) }, anchors)?)
        }
        _ if claude::our_tools(tool).next().is_none() => Err(format!("hames has no tool like {name}")),
        (_, "" | "*") => {
            // There, a rule about `Edit` is about every tool that changes files.
            let tools = claude::our_tools(tool).chain((tool == "Edit").then_some("write"));
            Ok(tools.map(|tool| Rule::new(RuleKind::Tool, tool)).collect())
        }
        ("WebFetch", _) => match detail.strip_prefix("domain:").map(str::trim) {
            Some("*") if allows => Err("it would open the whole network to commands too".into()),
            Some(host) => Ok(vec![format!("host({host})").parse()?]),
            None => Err("only `domain:` can follow WebFetch".into()),
        },
        _ => Err(format!("rules here cannot tell one call of {name} from another")),
    }
}

fn command(written: &str, allows: bool) -> Result<String, String> {
    let start = written.strip_suffix(":*").or(written.strip_suffix(" *")).map(str::trim_end);
    let words = start.unwrap_or(written);
    check_pattern(words)?;
    // Such a rule would match nothing, and its author must know.
    if words.contains(['|', '>', '<']) && !words.contains(['\'', '"']) {
        return Err("it has a pipe or a redirection, and a rule is about the words of one command".into());
    }
    match shlex::split(words).unwrap_or_default().first() {
        None => Err("it names no command".into()),
        Some(first) if allows && first.starts_with('*') => Err("to allow a command, name it".into()),
        Some(_) if start.is_none() && allows && !words.ends_with('*') => Ok(format!("{words} $")),
        Some(_) => Ok(words.into()),
    }
}

/// With `*` in place of each `?` and `[…]`, for a rule that may restrict too much but never too little.
fn widened(mut rest: &str) -> String {
    let mut wide = String::new();
    while let Some(sign) = rest.chars().next() {
        let set = rest.find(']').filter(|_| sign == '[');
        match sign == '?' || set.is_some() {
            true if wide.ends_with('*') => {}
            true => wide.push('*'),
            false => wide.push(sign),
        }
        rest = &rest[set.map_or(sign.len_utf8(), |end| end + 1)..];
    }
    wide
}

/// The pattern is one of `.gitignore`, with four ways to begin.
fn path(written: &str, Anchors { source, folder }: &Anchors) -> Result<String, String> {
    if written.contains(['?', '[', '{', '\\']) || written.starts_with('!') {
        return Err("of the signs in a path's pattern, hames has only * and **".into());
    }
    let is_anchored = written.trim_end_matches('/').contains('/');
    let whole = match written {
        _ if written.starts_with("//") => written[1..].into(),
        _ if written.starts_with("~/") || written == "~" => written.into(),
        _ if written.starts_with('/') => source.join(&written[1..]),
        "." | "./" | "*" | "**" => folder.into(),
        _ if is_anchored => folder.join(written.trim_start_matches("./")),
        _ => folder.join("**").join(written),
    };
    // A folder stands for all that is in it, which spares a walk.
    let whole = whole.to_string_lossy();
    let short = whole.trim_end_matches("/**/*").trim_end_matches("/**").trim_end_matches('/');
    Ok(if short.is_empty() { "/" } else { short }.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::shell::{Match, Script};

    fn ours(text: &str, allows: bool) -> Option<Vec<Rule>> {
        translate(text, allows, &Anchors { source: Path::new("/s"), folder: Path::new("/f") }).ok()
    }

    #[test]
    fn each_form_is_translated_or_refused() {
        for (text, allowing, restricting) in [
            ("Bash", "command(*)", "command(*)"),
            ("Bash(npm run test:*)", "command(npm run test)", "command(npm run test)"),
            (" bash( git push * )", "command(git push)", "command(git push)"),
            ("Bash(make)", "command(make $)", "command(make)"),
            ("Bash(ls*)", "command(ls*)", "command(ls*)"),
            ("Bash(curl * | sh)", "", ""),
            ("Bash(curl *|sh)", "", ""),
            ("Bash(echo * > /etc/*)", "", ""),
            ("Bash(*--force*)", "", "command(*--force*)"),
            ("Bash(# note:*)", "", ""),
            ("Read(./.env)", "", "read(/f/.env)"),
            ("Read(.env.*)", "", "read(/f/**/.env.*)"),
            ("Read(//etc/**)", "", "read(/etc)"),
            ("Read", "", "tool(read)"),
            ("Edit(/src/**/*.ts)", "write(/s/src/**/*.ts)", "write(/s/src/**/*.ts)"),
            ("Write(~/notes/)", "write(~/notes)", "write(~/notes)"),
            ("Edit(*.[ch])", "", "write(/f/**/*.*)"),
            ("Read(./key-??.pem)", "", "read(/f/key-*.pem)"),
            ("Read(*.{a,b})", "", ""),
            ("Write", "tool(write), tool(apply_patch)", "tool(write), tool(apply_patch)"),
            ("WebFetch(domain:Docs.rs)", "host(docs.rs)", "host(docs.rs)"),
            ("WebFetch(domain:*)", "", "host(*)"),
            ("mcp__db", "tool(mcp__db__*)", "tool(mcp__db__*)"),
            ("mcp__db__query", "tool(mcp__db__query)", "tool(mcp__db__query)"),
            ("Agent(Explore)", "", ""),
            ("NotebookEdit", "", ""),
            ("*", "", "tool(*)"),
        ] {
            let shown = |allows| Rule::list(&ours(text, allows).unwrap_or_default());
            assert_eq!([shown(true), shown(false)], [allowing, restricting], "{text}");
        }
    }

    #[test]
    fn star_in_a_rule_that_restricts_spans_words() {
        for (text, command, expected) in [
            ("Bash(git * main)", "/usr/bin/git push origin main", Match::Yes),
            ("Bash(git * main)", "git push origin maintenance", Match::No),
            ("Bash(git push*--force*)", "cd a && git push origin --force-with-lease", Match::Yes),
            ("Bash(*DROP TABLE*)", "psql -c 'DROP TABLE users'", Match::Yes),
            ("Bash(*/etc/*)", "cat /etc/hosts", Match::Yes),
            ("Bash(*/etc/*)", "cat hosts", Match::No),
        ] {
            let rule = ours(text, false).unwrap().remove(0);
            assert_eq!(Script::parse(command).is_restricted_by(&rule.pattern), expected, "{text} {command}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn rule_about_some_commands_allows_no_other(start in "[ab#'\"*$]", rest in "[ab#'\"*$: ]{0,6}") {
            let detail = format!("{start}{rest}");
            for rule in ours(&format!("Bash({detail})"), true).into_iter().flatten() {
                let is_allowed = Script::parse("zzz y").lacks(&[&rule.pattern], false).is_none();
                prop_assert_eq!(is_allowed, detail.trim() == "*", "{}", rule);
            }
        }
    }
}
