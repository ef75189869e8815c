//! The user's and the project's standing instructions and rules, read where other agents keep them.

pub(crate) mod finding;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use finding::{Entry, Found, MAX_BYTES};
use hames_kernel::parts::{Context, ContextRequest, Finished};
use hames_kernel::{CallContext, Turn};
use hames_protocol::methods::Loaded;
use hames_protocol::{Content, Fragment};

use crate::skills::template::tool_names;
use crate::sources::touches::{Scans, Touches};
use crate::sources::{Owner, Places, Text, tell_faults};

const MAX_TOTAL_BYTES: usize = 256 << 10;

/// Each file of instructions that applies, as a fragment: the user's, then the project's from the root down.
pub struct Instructions {
    places: Places,
    scans: Scans<Entry>,
    touches: Touches,
}

enum Standing<'a> {
    Sent(&'a Text),
    Waiting(String),
    SameAs(&'a str),
    Faulty(String),
}

impl Instructions {
    /// Reads nothing yet.
    pub fn new(places: Places) -> Self {
        Self { scans: Scans::new(), touches: Touches::new("instructions:", &places.project), places }
    }

    fn survey<T>(&self, touched: &[PathBuf], each: impl Fn(&Entry, &Found, Standing) -> Option<T>) -> Vec<T> {
        let places = &self.places;
        let mut scans = vec![(PathBuf::new(), self.scans.of(Path::new(""), || finding::of_user(places)))];
        for folder in [places.standing_folders(), places.nested_folders(touched)].concat() {
            scans.push((folder.clone(), self.scans.of(&folder, || finding::of_project(places, &folder))));
        }
        let (mut sent, mut bytes, mut all) = (Vec::<(&Path, &str, &str)>::new(), 0, Vec::new());
        for (folder, entry) in
            scans.iter().flat_map(|(folder, scan)| scan.iter().map(move |entry| (folder, entry)))
        {
            let closed = entry.gate.as_ref().filter(|gate| !gate.is_open(touched));
            for found in &entry.files {
                // The same words may be said of two folders side by side, and are then needed for both.
                let twin = |content: &Text| {
                    sent.iter().find(|(above, _, text)| *text == content.text && folder.starts_with(above))
                };
                let standing = match (&found.content, closed) {
                    (Err(why), _) => Standing::Faulty(why.clone()),
                    (Ok(content), _) if content.text.is_empty() => continue,
                    _ if sent.iter().any(|(_, name, _)| *name == found.name) => continue,
                    (_, Some(gate)) => Standing::Waiting(gate.condition()),
                    (Ok(content), None) => match twin(content) {
                        Some((_, name, _)) => Standing::SameAs(name),
                        None if bytes + content.text.len() > MAX_TOTAL_BYTES => Standing::Faulty(format!(
                            "all instructions together may have {} KB; shorten some",
                            MAX_TOTAL_BYTES >> 10
                        )),
                        None => {
                            bytes += content.text.len();
                            sent.push((folder, &found.name, &content.text));
                            Standing::Sent(content)
                        }
                    },
                };
                all.extend(each(entry, found, standing));
            }
        }
        all
    }

    fn render(&self, touched: &[PathBuf]) -> Vec<Fragment> {
        self.survey(touched, |entry, found, standing| {
            let Standing::Sent(Text { text, is_cut, .. }) = standing else { return None };
            let whose = if entry.owner == Owner::User { "user" } else { "project" };
            let lead = match (&found.importer, &entry.gate) {
                (Some(importer), _) => format!("{importer} includes this"),
                (_, Some(gate)) => format!("Follow these instructions of the {whose} {}", gate.condition()),
                _ => format!("Follow these instructions of the {whose}"),
            };
            let rest = if *is_cut { "\n[The file goes on. Read the rest of it.]" } else { "" };
            Some(Fragment::new(&found.name, format!("{lead}:\n\n{text}{rest}{}", tool_names(text))))
        })
    }
}

fn row(entry: &Entry, found: &Found, standing: Standing) -> Loaded {
    let (skipped, note) = match standing {
        Standing::Sent(Text { is_cut: true, .. }) => {
            (false, format!("only its first {} KB", MAX_BYTES >> 10))
        }
        Standing::Sent(Text { text, .. }) => (false, format!("{} tokens", hames_kernel::tokens(text))),
        Standing::Waiting(condition) => (false, condition),
        Standing::SameAs(other) => (true, format!("it says the same as {other}")),
        Standing::Faulty(why) => (true, why),
    };
    let importer = found.importer.as_ref().map(|importer| format!(" (imported by {importer})"));
    Loaded {
        kind: entry.kind.into(),
        name: found.name.rsplit('/').next().unwrap_or_default().into(),
        origin: format!("{}{}", found.name, importer.unwrap_or_default()),
        note,
        skipped,
    }
}

#[async_trait]
impl Context for Instructions {
    async fn fragments(&self, request: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        self.scans.forget();
        self.touches.restore(request.values);
        Ok(self.render(&self.touches.paths()))
    }

    async fn with_input(&self, _: &[Content], turn: &Turn) -> Result<Vec<Fragment>, String> {
        let faults = self.survey(&self.touches.paths(), |entry, found, standing| {
            matches!(standing, Standing::Faulty(_)).then(|| row(entry, found, standing))
        });
        tell_faults(faults, turn).await;
        Ok(Vec::new())
    }

    async fn with_result(&self, result: &Finished<'_>, call: &CallContext) -> Vec<Fragment> {
        self.touches.news(result, call, |touched| self.render(touched))
    }

    async fn loaded(&self) -> Vec<Loaded> {
        self.survey(&self.touches.paths(), |entry, found, standing| Some(row(entry, found, standing)))
    }
}
