//! A helper that runs one program, such as a language server, on its own streams, and ends it when they close.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::mpsc::channel;
use std::thread::spawn;
use std::time::Duration;

use hames_kernel::parts::Program;

use crate::processes;

/// For a program to exit by itself at the end of its input.
const GRACE: Duration = Duration::from_millis(500);
const NOT_FOUND: i32 = 127;

#[expect(clippy::disallowed_methods, reason = "every program starts here")]
pub fn run(
    Program { command, folder, variables, input: given }: Program,
    token: &str,
    mut input: File,
    mut output: File,
) -> io::Result<()> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let _unless_it_leads_a_group = rustix::process::setsid();
    let mut command = std::process::Command::new(program);
    command.args(arguments).current_dir(&folder).envs(variables).env(processes::MARK, token);
    // In a sandbox both streams are one socket, which a program such as Node would make non-blocking.
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap_or_else(|error| {
        eprintln!("cannot start {program} in {}: {error}", folder.display());
        std::process::exit(NOT_FOUND)
    });
    let copied = child.stdout.take().map(|mut said| {
        spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = said.read(&mut buffer)
                && output.write_all(&buffer[..count]).is_ok()
            {}
        })
    });
    // Two threads, so that a program which reads nothing cannot hide the end of hames.
    let ((chunks, unwritten), (report, ended), mut theirs) =
        (channel::<Vec<u8>>(), channel(), child.stdin.take());
    spawn(move || unwritten.iter().try_for_each(|chunk| theirs.as_mut()?.write_all(&chunk).ok()));
    // Dropping the sender is what ends the program's input.
    let is_streamed = given.map(|all| chunks.send(all)).is_none();
    let (exited, chunks) = (report.clone(), is_streamed.then_some(chunks));
    spawn(move || exited.send(child.wait().ok()));
    spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = input.read(&mut buffer) {
            let _ = chunks.as_ref().map(|chunks| chunks.send(buffer[..count].into()));
        }
        if let Some(chunks) = chunks {
            drop(chunks);
            std::thread::sleep(GRACE);
        }
        report.send(None)
    });
    let status = ended.recv().ok().flatten();
    let is_ours = |process: &processes::Process| {
        process.parent == std::process::id()
            || (!cfg!(target_os = "linux") && processes::is_marked(process, token))
    };
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?
        .block_on(processes::end(|| processes::trees(is_ours)));
    let _ = copied.map(|thread| thread.join());
    std::process::exit(
        status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal))).unwrap_or(1),
    )
}
