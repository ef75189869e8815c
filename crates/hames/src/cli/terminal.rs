//! `hames` without a subcommand, `hames attach` and `hames review`.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{fs, time};

use clap::Args;
use hames_protocol::methods::{FindParams, Setup};
use hames_protocol::{Client, ErrorCode, Hash, RpcError};
use hames_tui::{Options, Preferences, Start};
use serde_json::Value;

use super::args::{AgentArgs, AttachArgs, ConfigArgs};
use super::signals::Signals;
use super::{Failure, daemon, host};

/// The variable that shows a clipboard, then the commands that copy text to it and print its picture.
const CLIPBOARDS: [(&str, &str, &str); 2] = [
    ("WAYLAND_DISPLAY", "wl-copy", "wl-paste --type image/png"),
    ("DISPLAY", "xclip -selection clipboard", "xclip -selection clipboard -target image/png -out"),
];
const MAC_CLIPBOARD: (&str, &str) =
    ("pbcopy", "osascript -e 'the clipboard as «class PNGf»' | sed 's/^«data PNGf//; s/»$//' | xxd -r -p");
const LISTING_TIMEOUT: time::Duration = time::Duration::from_secs(10);
const PASTED_IMAGES_LAST: time::Duration = time::Duration::from_secs(7 * 24 * 3_600);

#[derive(Args)]
pub struct TerminalArgs {
    /// The first task
    pub prompt: Option<String>,
    /// Go on with this folder's latest session
    #[arg(short = 'c', long = "continue", conflicts_with = "resume")]
    latest: bool,
    /// Go on with this session, or without an id choose one
    #[arg(short, long, value_name = "ID")]
    resume: Option<Option<String>>,
    /// Work in a git worktree, on the branch hames/NAME; it is made if it is not there
    #[arg(short, long, value_name = "NAME")]
    worktree: Option<Option<String>>,
    /// For a screen reader: no colour, marks or animation
    #[arg(long)]
    plain: bool,
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub config: ConfigArgs,
}

#[derive(Args)]
pub struct ReviewArgs {
    /// A branch, a commit, or what to look at; by default, the uncommitted changes
    what: Vec<String>,
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub config: ConfigArgs,
}

pub async fn run(args: TerminalArgs) -> Result<(), Failure> {
    let name =
        args.worktree.map(|name| name.unwrap_or_else(|| hames_kernel::new_session_id().as_str()[..8].into()));
    let setup = host::in_worktree(host::setup(&args.config, &args.agent)?, name.as_deref()).await?;
    let start = match args.resume {
        Some(Some(id)) => Start::Find(FindParams::Id(id)),
        Some(None) => Start::Choose,
        None if args.latest => Start::Find(FindParams::Latest(setup.folder.clone())),
        None => Start::New,
    };
    open(setup, start, args.prompt, args.plain).await
}

pub async fn attach(args: AttachArgs) -> Result<(), Failure> {
    let start = args.id.map_or(Start::Attach, |id| Start::Find(FindParams::Id(id)));
    open(host::setup(&args.config, &args.agent)?, start, None, false).await
}

pub async fn review(args: ReviewArgs) -> Result<(), Failure> {
    let prompt = format!("/review {}", args.what.join(" "));
    open(host::setup(&args.config, &args.agent)?, Start::New, Some(prompt), false).await
}

async fn open(setup: Setup, start: Start, prompt: Option<String>, plain: bool) -> Result<(), Failure> {
    if !io::stdin().is_terminal()
        || !io::stdout().is_terminal()
        || setup.env.get("TERM").is_some_and(|term| term == "dumb")
    {
        return Err(Failure::usage("this needs a terminal. Without one, use: hames exec \"your task\""));
    }
    let setup = Setup { headless: false, bound: true, entry: "terminal".into(), ..setup };
    let places = host::host(&setup)?;
    let file = places.config_file.with_file_name("terminal.toml");
    let mut preferences =
        preferences(&file).map_err(|problem| Failure::usage(format!("{}: {problem}", file.display())))?;
    preferences.plain |= plain;
    let data = places.data_folder.join("terminal");
    let desk = Desk { setup: setup.clone(), data: data.clone(), has_stepped_aside: Cell::new(false) };
    let (mut signals, mut stopped) = (Signals::listen().map_err(Failure::failed)?, None);
    let stop = async {
        // An editor shares the terminal, and with it each ctrl+c that is pressed there.
        loop {
            let signal = signals.next().await;
            if !(desk.has_stepped_aside.take() && signal.code == super::exit::SIGNAL + 2) {
                break stopped = Some(signal);
            }
        }
    };
    hames_tui::run(Options { setup, start, prompt, preferences, data }, &desk, stop).await?;
    stopped.map_or(Ok(()), Err)
}

fn preferences(file: &Path) -> Result<Preferences, String> {
    let text = match fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Preferences::default()),
        read => read.map_err(|error| error.to_string())?,
    };
    let preferences: Preferences = toml::from_str(&text).map_err(|error| error.to_string())?;
    preferences.check().map(|()| preferences)
}

/// The person's own programs.
struct Desk {
    setup: Setup,
    data: PathBuf,
    has_stepped_aside: Cell<bool>,
}

#[allow(clippy::disallowed_methods, reason = "these are the person's own programs, and are waited for")]
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "sh"]);
    command
}

impl Desk {
    fn variable(&self, name: &str) -> Option<&str> {
        self.setup.env.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn clipboard(&self) -> Option<(&str, &str)> {
        let found = CLIPBOARDS.into_iter().find(|(variable, ..)| self.variable(variable).is_some());
        cfg!(target_os = "macos").then_some(MAC_CLIPBOARD).or(found.map(|(_, copy, paste)| (copy, paste)))
    }

    fn save(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, String> {
        let path = self.data.join(name);
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.data)
            .and_then(|()| {
                fs::OpenOptions::new().create(true).write(true).truncate(true).mode(0o600).open(&path)
            })
            .and_then(|mut file| file.write_all(bytes))
            .map_err(|error| format!("Cannot write {}: {error}", path.display()))?;
        Ok(path)
    }
}

impl hames_tui::Host for Desk {
    async fn connect(&self) -> Result<Arc<dyn Client>, RpcError> {
        daemon::connect(&self.setup)
            .await
            .map_err(|failure| RpcError::new(ErrorCode::Failed, failure.message))
    }

    fn edit(&self, text: &str) -> Result<String, String> {
        let editor = self.variable("VISUAL").or(self.variable("EDITOR")).unwrap_or("vi");
        let path = self.save(&format!("message-{}.md", std::process::id()), text.as_bytes())?;
        let edited = match shell(&format!("trap : INT; {editor} \"$1\"")).arg(&path).status() {
            Ok(status) if status.success() => fs::read(&path).map_err(|error| error.to_string()),
            Ok(status) => Err(status.to_string()),
            Err(error) => Err(error.to_string()),
        };
        self.has_stepped_aside.set(true);
        let _ = fs::remove_file(&path);
        let edited = edited.map_err(|why| format!("The editor `{editor}` failed ({why}), so the draft is as it was. VISUAL or EDITOR names another."))?;
        Ok(String::from_utf8_lossy(&edited).replace("\r\n", "\n"))
    }

    fn subcommand(&self, arguments: &[String], folder: &Path) -> Result<(), String> {
        let run = |own| shell("exec \"$@\"").arg(own).args(arguments).current_dir(folder).status();
        let status = std::env::current_exe().and_then(run);
        self.has_stepped_aside.set(true);
        status.map(drop).map_err(|error| format!("Cannot run hames {}: {error}", arguments.join(" ")))
    }

    async fn served_models(&self, base_url: String) -> Result<Vec<String>, String> {
        let client =
            hames_models::client_builder(&base_url, &self.setup.env)?.timeout(LISTING_TIMEOUT).build();
        let request = client
            .map_err(|error| error.to_string())?
            .get(format!("{}/models", base_url.trim_end_matches('/')));
        let response = request.send().await.map_err(|_| format!("No server answers at {base_url}."))?;
        let listing: Value =
            serde_json::from_slice(&response.bytes().await.unwrap_or_default()).unwrap_or_default();
        Ok(listing["data"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|model| Some(model["id"].as_str()?.into()))
            .collect())
    }

    fn paste_image(&self) -> Result<PathBuf, String> {
        let instead = "Drop a picture's file here, or paste its path.";
        let (_, paste) = self.clipboard().ok_or(format!("This machine has no clipboard. {instead}"))?;
        let png = shell(paste)
            .output()
            .ok()
            .map(|output| output.stdout)
            .filter(|bytes| bytes.starts_with(b"\x89PNG"));
        let program = paste.split(' ').next().unwrap_or_default();
        let png = png.ok_or(format!("The clipboard holds no picture, or {program} is missing. {instead}"))?;
        // A session keeps its own copy of those that were sent.
        for old in fs::read_dir(&self.data).into_iter().flatten().flatten() {
            let age =
                old.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(PASTED_IMAGES_LAST)
                && old.path().extension().is_some_and(|extension| extension == "png")
            {
                let _ = fs::remove_file(old.path());
            }
        }
        self.save(&format!("{}.png", &Hash::of(&png).to_string()[..8]), &png)
    }

    fn copy(&self, text: &str) {
        let Some((copy, _)) = self.clipboard() else { return };
        if let Ok(mut child) =
            shell(copy).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        {
            let _ = child.stdin.take().map(|mut input| input.write_all(text.as_bytes()));
            let _ = child.wait();
        }
    }
}
