//! Judges a script's commands one by one against the words of a rule.
//!
//! A rule that restricts matches generously, and one that allows matches strictly.

mod parse;
#[cfg(test)]
mod tests;

use hames_kernel::rules::wildcard;
pub use parse::Script;
use parse::{Simple, WRAPPERS, Word, program};

/// As a pattern's last word, it allows no further arguments.
const END: &str = "$";
/// What any arguments make of these, no subcommand tells.
const ONLY_EXACTLY: &[&str] = &[
    "awk", "bash", "chmod", "chown", "cp", "curl", "dd", "eval", "kill", "ln", "mv", "node", "perl", "php",
    "python", "python3", "rm", "rsync", "ruby", "scp", "sed", "sh", "sort", "source", "ssh", "tar", "tee",
    "wget", "zsh",
];
/// These only read, whatever their arguments.
const WHOLLY: &[&str] =
    &["cat", "cd", "cut", "echo", "grep", "head", "ls", "pwd", "tail", "tr", "true", "wc", "which"];
/// Subcommands that only say which further subcommand runs.
const GROUPS: &[&str] =
    &["run", "exec", "compose", "pip", "pr", "issue", "stash", "remote", "tool", "x", "dlx"];

/// Whether a rule applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    /// Only running the script would tell.
    Maybe,
    Yes,
}

/// Fails unless `pattern` is the start of one command.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    let is_operator = |word: &str| matches!(word, "|" | "||" | "&&" | "&") || word.ends_with(';');
    match shlex::split(pattern) {
        None => Err(format!("a quote in {pattern:?} is not closed")),
        Some(_) if !pattern.contains(['\'', '"']) && pattern.split_whitespace().any(is_operator) => Err(
            format!("{pattern:?} is several commands, which are judged one by one; write a rule for each"),
        ),
        Some(words)
            if words.first().is_some_and(|name| name.contains(' ') && !name.contains('/'))
                || pattern.ends_with(":*") && !pattern.contains(" run ") =>
        {
            Err(format!(
                "{pattern:?} would match no command; write just its first words, as in command(git push)"
            ))
        }
        Some(_) => Ok(()),
    }
}

fn words_of(pattern: &str) -> Vec<String> {
    let mut words = shlex::split(pattern).unwrap_or_default();
    words.pop_if(|last| last == "*");
    words
}

impl Script {
    pub fn is_restricted_by(&self, pattern: &str) -> Match {
        let mut wanted = words_of(pattern);
        wanted.pop_if(|last| last == END);
        let spanning =
            Some(format!("{} *", wanted.join(" "))).filter(|_| wanted.iter().any(|word| word.contains('*')));
        let Some((name, wanted)) = wanted.split_first() else { return Match::Yes };
        let one = |simple: &Simple| match simple.words.split_first() {
            // Here a `*` may stand for several words.
            _ if spanning.as_ref().is_some_and(|pattern| wildcard(pattern, &line(&simple.words))) => {
                Match::Yes
            }
            // This is a piece of a path, anywhere in a command, and its last part names no program.
            _ if name.starts_with('*') && name.contains('/') && program(name).contains('*') => Match::No,
            Some((Some(word), arguments)) if wildcard(program(name), program(word)) => {
                follow(wanted, arguments)
            }
            Some((None, arguments)) if simple.wrapped && simple.words.len() > 1 => {
                follow(wanted, arguments).min(Match::Maybe)
            }
            _ => Match::No,
        };
        let floor = if self.is_opaque { Match::Maybe } else { Match::No };
        self.commands.iter().map(one).fold(floor, Match::max)
    }

    /// `None` if `patterns` allow all of it. Otherwise the narrowest patterns that would allow the rest, if any can.
    pub fn lacks(&self, patterns: &[&str], exactly: bool) -> Option<Vec<String>> {
        let patterns: Vec<_> = patterns.iter().map(|pattern| words_of(pattern)).collect();
        if patterns.iter().any(Vec::is_empty) {
            return None;
        }
        if self.is_opaque || self.has_side_effects || self.commands.is_empty() {
            return Some(Vec::new());
        }
        let written = self
            .commands
            .iter()
            .filter(|simple| !simple.wrapped)
            .map(|simple| [&simple.settings[..], &simple.words].concat());
        let open: Vec<_> =
            written.filter(|words| !patterns.iter().any(|pattern| starts_with(words, pattern))).collect();
        let mut narrow = open
            .iter()
            .map(|words| narrowest(words, exactly))
            .collect::<Option<Vec<_>>>()
            .unwrap_or_default();
        narrow.dedup();
        (!open.is_empty()).then_some(narrow)
    }
}

/// The known words, each followed by a space, with the program under its bare name.
fn line(words: &[Word]) -> String {
    let word = |(at, word): (usize, &Word)| {
        let word = word.as_deref().unwrap_or_default();
        format!("{} ", if at == 0 { program(word) } else { word })
    };
    words.iter().enumerate().map(word).collect()
}

fn starts_with(words: &[Word], pattern: &[String]) -> bool {
    let (pattern, is_exact) =
        pattern.strip_suffix(&[END.to_owned()]).map_or((pattern, false), |pattern| (pattern, true));
    let fits = |(wanted, word): (&String, &Word)| word.as_ref().is_some_and(|word| wildcard(wanted, word));
    (words.len() == pattern.len() || (words.len() > pattern.len() && !is_exact))
        && pattern.iter().zip(words).all(fits)
}

/// Whether `arguments` hold the `wanted` options anywhere, and the other wanted words as their first operands.
fn follow(wanted: &[String], arguments: &[Word]) -> Match {
    let (options, operands): (Vec<_>, Vec<_>) = wanted.iter().partition(|word| word.starts_with('-'));
    let has = |option: &str| {
        let is_short = |word: &str| word.starts_with('-') && !word.starts_with("--");
        let letters: String =
            arguments.iter().flatten().filter(|word| is_short(word)).map(String::as_str).collect();
        let is_named = |word: &String| wildcard(option, word.split('=').next().unwrap_or(word));
        arguments.iter().flatten().any(is_named)
            || (is_short(option) && option.chars().all(|letter| letters.contains(letter)))
    };
    let unknown = if arguments.contains(&None) { Match::Maybe } else { Match::No };
    let of_options = options
        .iter()
        .map(|option| if has(option) { Match::Yes } else { unknown })
        .min()
        .unwrap_or(Match::Yes);

    // Each number says how many operands can have been seen. The word after an option may be its value.
    let (mut seen, mut after_option, mut of_operands) = (vec![0], false, Match::No);
    for word in arguments {
        let Some(word) = word.as_ref().filter(|_| !seen.contains(&operands.len())) else {
            of_operands = if seen.is_empty() { of_operands } else { Match::Maybe };
            if after_option && !seen.contains(&operands.len()) { continue } else { break }
        };
        let is_option = word.starts_with(['-', '+']);
        let matched = seen.iter().filter(|at| wildcard(operands[**at], word)).map(|at| at + 1);
        seen = matched.chain(seen.iter().copied().filter(|_| is_option || after_option)).collect();
        seen.sort_unstable();
        seen.dedup();
        after_option = is_option && !word.contains('=');
    }
    of_options.min(if seen.contains(&operands.len()) { Match::Yes } else { of_operands })
}

fn narrowest(words: &[Word], exactly: bool) -> Option<String> {
    let name = words.first()?.as_deref()?;
    let is_subcommand = |at: usize| {
        let word = words.get(at).and_then(Option::as_deref).unwrap_or("-");
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_:".contains(&byte))
    };
    let is_group =
        words.get(1).is_some_and(|word| word.as_deref().is_some_and(|word| GROUPS.contains(&word)));
    let kept = match () {
        () if exactly
            || name.contains('=')
            || ONLY_EXACTLY.iter().chain(WRAPPERS).any(|exact| *exact == program(name)) =>
        {
            None
        }
        () if WHOLLY.contains(&name) => Some(1),
        () if is_group => is_subcommand(2).then_some(3),
        () => is_subcommand(1).then_some(2),
    };
    let quoted = |word: &Word| {
        let word = word.as_deref().filter(|word| !word.contains('*') && *word != END)?;
        if word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_=./:".contains(&byte))
            && !word.is_empty()
        {
            Some(word.into())
        } else {
            shlex::try_quote(word).ok().map(String::from)
        }
    };
    let start =
        words[..kept.unwrap_or(words.len())].iter().map(quoted).collect::<Option<Vec<_>>>()?.join(" ");
    Some(if kept.is_some() { start } else { format!("{start} {END}") })
}
