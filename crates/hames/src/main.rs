//! The `hames` binary. It alone reads the process's arguments and environment.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
