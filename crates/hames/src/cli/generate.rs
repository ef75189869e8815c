//! `hames generate`: completions and the man page, from the definitions of the flags.

use std::io::{self, Write};

use clap::{Arg, Command, CommandFactory, ValueEnum};
use clap_complete::aot::{self, Bash, Fish, Zsh};
use clap_mangen::Man;

use super::Failure;
use super::args::Cli;
use super::output::print;

const DESCRIPTION: &str = ".SH DESCRIPTION
Without a command, hames opens a session in the terminal. Its commands run in a sandbox, and each step is logged.
The options under MODEL AND LIMITS, PERMISSIONS and CONFIGURATION also go with most of the commands below.";

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Bash,
    Zsh,
    Fish,
    Man,
}

pub fn run(kind: Kind) -> Result<(), Failure> {
    let (mut hames, mut text) = (visible(), Vec::new());
    match kind {
        Kind::Bash => aot::generate(Bash, &mut hames, "hames", &mut text),
        Kind::Zsh => aot::generate(Zsh, &mut hames, "hames", &mut text),
        Kind::Fish => aot::generate(Fish, &mut hames, "hames", &mut text),
        Kind::Man => manual(hames, &mut text).map_err(Failure::failed)?,
    }
    print(String::from_utf8_lossy(&text).trim_end())
}

/// The command line without its hidden commands, which the generators would offer too.
fn visible() -> Command {
    let all = Cli::command();
    Command::new("hames")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

/// One page, with a section for each command.
fn manual(mut hames: Command, page: &mut Vec<u8>) -> io::Result<()> {
    hames.build();
    let man = Man::new(hames.clone());
    man.render_title(page)?;
    man.render_name_section(page)?;
    writeln!(page, ".SH SYNOPSIS\n{}\n{DESCRIPTION}", usage(&hames))?;
    man.render_options_section(page)?;
    hames.get_subcommands().try_for_each(|command| section(command, &hames, page))?;
    page.write_all(include_bytes!("manual.roff"))
}

fn usage(command: &Command) -> String {
    let text = command.clone().render_usage().to_string().replace("Usage:", "").replace('-', "\\-");
    Vec::from_iter(text.lines().map(str::trim)).join("\n.br\n")
}

fn section(command: &Command, hames: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    // Flags that many commands share are described once, at the top.
    let is_shared = |flag: &Arg| {
        !flag.is_positional()
            && hames
                .get_arguments()
                .any(|top| top.get_id() == flag.get_id() && top.get_help() == flag.get_help())
    };
    let own = command.clone().mut_args(|flag| if is_shared(&flag) { flag.hide(true) } else { flag });
    let (whole, mut text) = (Man::new(command.clone()), Vec::new());
    whole.render_description_section(&mut text)?;
    writeln!(text, ".PP\n{}", usage(command))?;
    Man::new(own).render_options_section(&mut text)?;
    if command.get_after_help().is_some() {
        whole.render_extra_section(&mut text)?;
    }
    writeln!(page, ".SH \"{}\"", command.get_bin_name().unwrap_or_default().to_uppercase())?;
    for line in String::from_utf8_lossy(&text).lines() {
        writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
    }
    command.get_subcommands().try_for_each(|inner| section(inner, hames, page))
}
