//! Moves flags behind the command that they are meant for.
//!
//! Clap would take the command in `hames -C shop diff` for a task, and of a flag on both sides of a nested command,
//! such as `--policy`, it would keep only the later values.

use std::ffi::OsString;

use clap::{Arg, Command};

/// The flag that `words` begin with, and how many of them it takes up.
fn flag<'a>(command: &'a Command, words: &[OsString]) -> Option<(&'a Arg, usize)> {
    let word = words.first()?.to_string_lossy();
    let (own, has_value) = if let Some(long) = word.strip_prefix("--") {
        let name = long.split('=').next();
        (command.get_arguments().find(|one| one.get_long() == name)?, long.contains('='))
    } else {
        let mut letters = word.strip_prefix('-')?.chars();
        let letter = Some(letters.next()?);
        (command.get_arguments().find(|one| one.get_short() == letter)?, letters.next().is_some())
    };
    let value_follows = words.get(1).is_some_and(|next| !next.as_encoded_bytes().starts_with(b"-"));
    Some((own, 1 + usize::from(own.get_action().takes_values() && !has_value && value_follows)))
}

/// What stands where a command would.
pub fn first_word<'a>(top: &Command, words: &'a [OsString]) -> Option<&'a str> {
    let mut rest = words.get(1..)?;
    while let Some((_, length)) = flag(top, rest) {
        rest = &rest[length..];
    }
    rest.first()?.to_str()
}

pub fn flags_last(top: &Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let (mut nested, mut start) = (None::<Command>, 1);
    loop {
        let command = nested.as_ref().unwrap_or(top);
        let (mut at, mut stay, mut moved) = (start, Vec::new(), Vec::new());
        while let Some((own, length)) = words.get(at..).and_then(|rest| flag(command, rest)) {
            let side = if nested.is_none() || own.is_global_set() { &mut moved } else { &mut stay };
            side.extend_from_slice(&words[at..at + length]);
            at += length;
        }
        let Some(mut inner) = words.get(at).and_then(|word| command.find_subcommand(word)).cloned() else {
            return words;
        };
        stay.push(words[at].clone());
        let next = start + stay.len();
        words.splice(start..=at, stay.into_iter().chain(moved));
        inner.build();
        (nested, start) = (Some(inner), next);
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::args::Cli;

    #[test]
    fn flags_go_behind_a_command_and_values_and_tasks_stay() {
        for (given, expected) in [
            ("-C shop diff", "diff -C shop"),
            ("--model=m --bare exec go", "exec --model=m --bare go"),
            ("-Ca policy --policy b check --policy c ls", "policy check -Ca --policy b --policy c ls"),
            ("-C diff", "-C diff"),
            ("-C shop -- diff", "-C shop -- diff"),
            ("--bare mend diff", "--bare mend diff"),
            ("exec --bare diff", "exec --bare diff"),
            ("-C", "-C"),
        ] {
            let words = format!("hames {given}").split(' ').map(OsString::from).collect();
            assert_eq!(flags_last(&Cli::command(), words)[1..].join(" ".as_ref()), expected);
        }
    }
}
