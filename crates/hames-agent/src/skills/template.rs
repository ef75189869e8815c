//! Turns the text of a skill or command into what the model is told. Pure functions.

use hames_protocol::claude;

/// What a text's variables stand for.
#[derive(Default)]
pub struct Filling<'a> {
    /// As typed. `None` where there can be none, so that placeholders stay.
    pub arguments: Option<&'a str>,
    /// The names that the front matter gives to them.
    pub names: Vec<String>,
    pub own_folder: &'a str,
    pub project: &'a str,
    /// A plugin's.
    pub variables: &'a [(String, String)],
}

/// Replaces variables in one pass, so that what a person typed stays as it is.
pub fn fill(text: &str, filling: &Filling) -> String {
    let typed = filling.arguments.unwrap_or_default();
    // To a shell, `#12` would begin a comment.
    let words = shlex::split(typed)
        .filter(|_| !typed.split_whitespace().any(|word| word.starts_with('#')))
        .unwrap_or_else(|| typed.split_whitespace().map(String::from).collect());
    // Claude Code counts from 0; its older commands, Codex and OpenCode from 1.
    let first = usize::from(!text.contains("$0") && !text.contains("$ARGUMENTS["));
    let argument = |name: &str| match name.parse::<usize>() {
        _ if name == "ARGUMENTS" => filling.arguments,
        Ok(number) => words.get(number.checked_sub(first)?).map(String::as_str),
        Err(_) => {
            let named = filling.names.iter().position(|known| known == name).and_then(|at| words.get(at));
            let assigned = || words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
            named.map(String::as_str).or_else(assigned)
        }
    };
    let place = |name: &str| match name {
        "CLAUDE_SKILL_DIR" | "HAMES_SKILL_DIR" => Some(filling.own_folder),
        _ if claude::PROJECT_VARIABLES.contains(&name) => Some(filling.project),
        _ => filling.variables.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str()),
    };
    let mut pieces = text.split('$');
    let (mut filled, mut is_used) = (pieces.next().unwrap_or_default().to_owned(), false);
    for piece in pieces {
        let (name, rest) = variable(piece).unwrap_or_default();
        let given = Some(name).filter(|name| !name.is_empty()).and_then(argument);
        is_used |= given.is_some();
        filled.extend(place(name).or(given).map_or(["$", piece], |value| [value, rest]));
    }
    if !is_used && !typed.is_empty() {
        filled.extend(["\n\n", typed]);
    }
    filled
}

/// The name that starts what follows a `$`, and the rest.
fn variable(piece: &str) -> Option<(&str, &str)> {
    match (piece.strip_prefix("ARGUMENTS["), piece.strip_prefix('{')) {
        (Some(rest), _) => rest.split_once(']'),
        (_, Some(rest)) => rest.split_once('}'),
        _ => {
            Some(piece.split_at(
                piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()),
            ))
        }
    }
}

/// What the tools of Claude Code's that a text names are called here. The text is not rewritten, as
/// `Read` and `Edit` are mostly plain words.
pub fn tool_names(text: &str) -> String {
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let is_named = |tool: &&str| {
        let is_plain_word = *tool != "Bash" && !tool[1..].contains(char::is_uppercase);
        let marked = [format!("`{tool}`"), format!("{tool} tool"), format!("{tool}(")];
        words.contains(tool) && (!is_plain_word || marked.iter().any(|mark| text.contains(mark)))
    };
    let mut tools: Vec<_> = claude::known_tools().filter(is_named).collect();
    tools.sort_unstable();
    tools.dedup();
    let meaning =
        |tool: &&str| format!("{tool} is {}", claude::our_tools(tool).collect::<Vec<_>>().join(" or "));
    if tools.is_empty() {
        return String::new();
    }
    format!("\n\nTools have other names here: {}.", tools.iter().map(meaning).collect::<Vec<_>>().join(", "))
}

/// What the model needs in order to follow a skill or command that was written for Claude Code.
pub fn legend(text: &str) -> String {
    let mut legend = tool_names(text);
    // The model runs them, so that they pass the gate and the sandbox like any other command.
    if text.contains("```!") || text.split_whitespace().any(|word| word.starts_with("!`")) {
        legend.push_str("\n\nA command marked with ! above stands for its output. Run those first.");
    }
    legend
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn filled(text: &str, arguments: &str) -> String {
        let names = vec!["who".into()];
        fill(
            text,
            &Filling { arguments: Some(arguments), names, own_folder: "/s", project: "/p", variables: &[] },
        )
    }

    #[test]
    fn each_agents_placeholders_are_filled() {
        for (text, arguments, wanted) in [
            ("$1 then $2, $3", "a 'b c'", "a then b c, $3"),
            ("$0 then $ARGUMENTS[1]", "a b", "a then b"),
            ("$1: $2", "#12 it's", "#12: it's"),
            ("$who sees $FILE", "me FILE=\"a b\"", "me sees a b"),
            ("${CLAUDE_SKILL_DIR}/x $CLAUDE_PROJECT_DIR $HOME ${open $", "", "/s/x /p $HOME ${open $"),
            ("Costs $9.", "more", "Costs $9.\n\nmore"),
        ] {
            assert_eq!(filled(text, arguments), wanted);
        }
    }

    #[test]
    fn only_words_that_name_tools_are_explained() {
        assert_eq!(legend("Read the file, then Edit it. Bashful!`x`"), "");
        assert_eq!(
            legend("Use the Read tool and TodoWrite."),
            "\n\nTools have other names here: Read is read, TodoWrite is todo."
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_a_person_typed_stays_as_it_is(typed in "(\\$|ARGUMENTS|CLAUDE_SKILL_DIR|[01é{}\\[\\]'\" ])*") {
            prop_assert_eq!(filled("<$ARGUMENTS>", &typed), format!("<{typed}>"));
            prop_assert!(filled(&typed, "x").contains('x'));
        }
    }
}
