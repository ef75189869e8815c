//! A scratch project, a scratch home and a scripted model, with the binary run between them.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use hames_testkit::{Answer, ScriptedModel};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_hames");
pub const KEY: &str = "sk-test-4f9a1c77e2b05d38";

pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    pub model: ScriptedModel,
    /// Further variables for every command.
    pub variables: Vec<(&'static str, String)>,
    /// Who runs the commands, if not the tester.
    user: Option<u32>,
    binary: String,
    _scratch: TempDir,
}

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new() -> Self {
        Self::under(std::env::temp_dir())
    }

    pub fn under(folder: impl AsRef<Path>) -> Self {
        let scratch = tempfile::tempdir_in(folder).unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (home, project) = (root.join("home"), root.join("project"));
        [&home, &project.join(".git"), &root.join("tmp")]
            .into_iter()
            .for_each(|folder| fs::create_dir_all(folder).unwrap());
        Self {
            root,
            home,
            project,
            model: ScriptedModel::start().unwrap(),
            variables: Vec::new(),
            user: None,
            binary: BINARY.into(),
            _scratch: scratch,
        }
    }

    /// If the tester is root, gives the world as it is now to another user, who then runs all commands.
    pub fn leave_root(&mut self) {
        if rustix::process::geteuid().is_root() {
            self.binary = self.root.join("hames").display().to_string();
            run(self.command("cp").args([BINARY, &self.binary])).ok();
            run(self.command("chown").args(["-R", "65534:65534"]).arg(&self.root)).ok();
            self.user = Some(65_534);
        }
    }

    /// Runs a script in the project, outside the sandbox.
    pub fn sh(&self, script: &str) -> String {
        run(self.command("bash").args(["-ec", script])).ok().stdout
    }

    /// Whether the best sandbox here is one with mounts.
    pub fn has_bubblewrap(&self) -> bool {
        has("bubblewrap", run(&mut self.hames(&["sandbox", "--json"])).stdout.contains("bubblewrap"))
    }

    /// `program`, in the project, with nothing of the tester's environment but PATH.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", &self.root)
            .env("HAMES_HOME", &self.home)
            .envs(self.variables.clone());
        command.env("TMPDIR", self.root.join("tmp")).current_dir(&self.project);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The binary, with no model configured.
    pub fn hames(&self, args: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command.args(args);
        command
    }

    /// `hames exec` on the scripted model.
    pub fn agent(&self, args: &[&str]) -> Command {
        let mut command = self.hames(&["exec"]);
        self.configure(&mut command).args(args);
        command
    }

    /// `hames exec` where no file can grow past `kilobytes`, as on a full disk.
    pub fn agent_with_little_space(&self, kilobytes: u32, args: &[&str]) -> Command {
        let mut command = self.command("bash");
        self.configure(&mut command)
            .args(["-c", &format!("trap '' XFSZ; ulimit -f {kilobytes}; exec \"$@\""), "-", BINARY, "exec"])
            .args(args);
        command
    }

    pub fn configure<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("HAMES_BASE_URL", self.model.url())
            .env("HAMES_MODEL", "scripted")
            .env("HAMES_API_KEY", KEY)
    }

    pub fn exec(&self, args: &[&str]) -> Run {
        run(&mut self.agent(args))
    }

    pub fn sessions(&self, args: &[&str]) -> Run {
        run(self.hames(&["sessions"]).args(args))
    }

    /// Runs a new session in which the model gives these answers, and returns the results of its calls.
    pub fn results(&self, answers: impl IntoIterator<Item = Answer>) -> Vec<String> {
        self.model.will(answers);
        self.exec(&["go"]).ok();
        self.model.last().results()
    }

    pub fn result(&self, tool: &str, arguments: Value) -> String {
        self.results([Answer::call(tool, arguments)]).remove(0)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project.join(path)).unwrap_or_default()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.project.join(path).exists()
    }

    pub fn session_ids(&self) -> Vec<String> {
        names(&self.home.join("sessions"))
    }

    /// The id of the only session.
    pub fn session(&self) -> String {
        let [id] = <[String; 1]>::try_from(self.session_ids()).unwrap();
        id
    }

    pub fn log_path(&self) -> PathBuf {
        self.home.join("sessions").join(self.session()).join("log.jsonl")
    }

    /// The only session's log as far as it is written.
    pub fn log(&self) -> String {
        if self.session_ids().is_empty() {
            String::new()
        } else {
            fs::read_to_string(self.log_path()).unwrap_or_default()
        }
    }

    /// The payloads of the only session's events of this type.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events =
            self.log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect::<Vec<_>>();
        events
            .into_iter()
            .filter(|event| event["type"] == kind)
            .map(|mut event| event["data"].take())
            .collect()
    }

    /// The process whose id a command writes to this file, by its id outside the sandbox. 0 if it is gone.
    pub fn pid(&self, path: &str) -> u32 {
        until(path, || self.read(path).ends_with('\n'));
        let inside = self.read(path).trim().to_owned();
        if !cfg!(target_os = "linux") {
            return inside.parse().unwrap();
        }
        let is_it = |pid: &String| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status
                .lines()
                .any(|line| line.starts_with("NSpid") && line.split_whitespace().last() == Some(&inside))
                && fs::read_link(format!("/proc/{pid}/cwd"))
                    .is_ok_and(|folder| folder.starts_with(&self.root))
        };
        names(Path::new("/proc")).into_iter().find(is_it).and_then(|pid| pid.parse().ok()).unwrap_or(0)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if names(&self.home).iter().any(|name| name.starts_with("daemon-")) {
            let _ = self.hames(&["daemon", "stop"]).output();
        }
        if !std::thread::panicking() {
            assert_eq!(self.model.faults(), [""; 0], "a provider would have refused a request");
        }
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, message: &str) -> Self {
        assert!(
            self.code == code && self.stderr.contains(message) && !self.stderr.contains("panicked"),
            "wanted {code} and {message:?}: {self:#?}"
        );
        self
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The data of the one final event.
    #[track_caller]
    pub fn account(&self) -> Value {
        let mut lines = self.json_lines();
        assert_eq!(lines.iter().position(|line| line["type"] == "run.ended"), Some(lines.len() - 1));
        lines.pop().unwrap()["data"].take()
    }
}

pub fn run(command: &mut Command) -> Run {
    command.output().unwrap().into()
}

pub fn run_with_input(command: &mut Command, input: &[u8]) -> Run {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    // It may refuse the input before it has read all of it.
    let _ = child.stdin.take().unwrap().write_all(input);
    finish(child)
}

pub fn finish(child: Child) -> Run {
    child.wait_with_output().unwrap().into()
}

pub fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// Waits for something that must happen. The limit only turns a hang into a failure.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let since = Instant::now();
    while !holds() {
        assert!(since.elapsed() < Duration::from_secs(60), "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Whether a process runs. A zombie does not: in a container, nobody may ever collect it.
pub fn is_alive(pid: u32) -> bool {
    match fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => !stat.contains(") Z "),
        Err(_) => {
            Pid::from_raw(pid as i32).is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
        }
    }
}

#[track_caller]
pub fn assert_has(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "{piece:?} is not in:\n{text}");
    }
}

/// Says so, past the test runner's capture, if a test cannot run on this machine.
pub fn has(what: &str, is_there: bool) -> bool {
    if !is_there {
        let _ = writeln!(
            std::io::stderr(),
            "SKIPPED {}: this machine has no usable {what}",
            std::thread::current().name().unwrap_or_default()
        );
    }
    is_there
}

pub fn program(name: &str) -> Option<PathBuf> {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let found = path.split(':').map(|folder| Path::new(folder).join(name)).find(|program| program.is_file());
    has(name, found.is_some());
    found
}

/// A process that ends with the test.
pub struct Server(pub Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
