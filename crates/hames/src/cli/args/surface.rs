//! Holds the commands and flags to `surface/commands.txt`.

use std::io::Write;
use std::process::{self, Stdio};

use clap::{Arg, ArgAction, Command, CommandFactory};

fn name(argument: &Arg) -> String {
    match (argument.get_long(), argument.get_short()) {
        (Some(long), _) => format!("--{long}"),
        (None, Some(short)) => format!("-{short}"),
        (None, None) => format!("<{}>", argument.get_index().unwrap()),
    }
}

fn facts(argument: &Arg) -> Vec<String> {
    let count = argument.get_num_args().unwrap();
    if !count.takes_values() {
        return vec!["is a switch".into()];
    }
    let mut facts = vec![format!("takes {count}")];
    facts.extend(matches!(argument.get_action(), ArgAction::Append).then(|| "may be repeated".into()));
    facts.extend(argument.get_possible_values().iter().map(|value| format!("may be {}", value.get_name())));
    facts.extend(argument.get_default_values().iter().map(|value| format!("is by default {value:?}")));
    facts
}

fn describe(path: &str, command: &Command, lines: &mut Vec<String>) {
    let mut required = Vec::from_iter(command.get_arguments().filter(|one| one.is_required_set()).map(name));
    required.extend(command.is_subcommand_required_set().then(|| "a command".into()));
    required.sort();
    lines.push(format!("{path} requires [{}]", required.join(", ")));
    lines.extend(command.get_all_aliases().map(|alias| format!("{path} is also {alias}")));
    for argument in command.get_arguments().filter(|one| !one.is_hide_set() && one.get_id() != "help") {
        let short = argument.get_long().and(argument.get_short()).map(|short| format!("is also -{short}"));
        let aliases = argument.get_all_aliases().into_iter().flatten().map(|one| format!("is also --{one}"));
        let all = facts(argument).into_iter().chain(short).chain(aliases);
        lines.extend(all.map(|fact| format!("{path} {} {fact}", name(argument))));
    }
    for inner in command.get_subcommands().filter(|one| !one.is_hide_set() && one.get_name() != "help") {
        describe(&format!("{path} {}", inner.get_name()), inner, lines);
    }
}

#[test]
#[expect(clippy::disallowed_methods, reason = "one script compares all snapshots")]
fn the_published_commands_and_flags_keep_working() {
    let mut lines = Vec::new();
    for mut command in [crate::cli::args::Cli::command(), crate::cli::codex::Cli::command()] {
        command.build();
        describe(command.get_name(), &command, &mut lines);
    }
    let mut check = process::Command::new("python3")
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/surface/check.py"), "commands"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    check.stdin.take().unwrap().write_all(lines.join("\n").as_bytes()).unwrap();
    let ended = check.wait_with_output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
}
