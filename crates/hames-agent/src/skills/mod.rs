//! Skills and the user's own commands. The model gets a short list, and a body only when it is used.

mod finding;
mod listing;
pub(crate) mod template;
mod tool;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use finding::{Head, Kind, Skill, is_name_part};
use hames_kernel::parts::{Context, ContextRequest, Finished};
use hames_kernel::{CallContext, Turn};
use hames_protocol::methods::{CommandListing, Loaded};
use hames_protocol::{Content, Fragment};
use template::Filling;
pub use tool::SkillTool;

use crate::sources::touches::{Scans, Touches};
use crate::sources::{Owner, Places, Text, front_matter, tell_faults};

pub(crate) const UNCLOSED: &str = "its front matter has no end; close it with a line of ---";
const MAX_BYTES: usize = 128 << 10;
/// Beside the list: the skills that are announced as files are touched.
const MAX_ANNOUNCED: usize = 20;
const SESSION: &str = "${CLAUDE_SESSION_ID}";

/// The skills and commands of the user and the project.
pub struct Skills {
    places: Places,
    list_tokens: u64,
    has_tool: bool,
    scans: Scans<Skill>,
    /// The first turn can use what was read to decide on the tool.
    is_stale: AtomicBool,
    touches: Touches,
}

/// The user's first, so that a cloned project cannot take over a name; then the project's, the nearest first.
struct Catalogue(Vec<Arc<Vec<Skill>>>);

impl Catalogue {
    fn all(&self) -> impl Iterator<Item = &Skill> {
        self.0.iter().flat_map(|scan| scan.iter())
    }

    fn usable(&self) -> impl Iterator<Item = (&Skill, &Head)> {
        let mut names = HashSet::new();
        self.all()
            .filter_map(|skill| Some((skill, skill.head.as_ref().ok()?)))
            .filter(move |(skill, _)| names.insert(skill.name.clone()))
    }

    fn named(&self, name: &str) -> Option<(&Skill, &Head)> {
        let by_alias = || self.usable().find(|(skill, _)| skill.alias == name);
        self.usable().find(|(skill, _)| skill.name == name).or_else(by_alias)
    }
}

impl Skills {
    /// The list of skills may take `list_tokens`.
    pub fn new(places: Places, list_tokens: u64) -> Self {
        let touches = Touches::new("skills:", &places.project);
        let mut skills = Self {
            places,
            list_tokens,
            has_tool: false,
            scans: Scans::new(),
            is_stale: false.into(),
            touches,
        };
        let catalogue = skills.catalogue(&[]);
        skills.has_tool = catalogue.usable().any(|(_, head)| head.for_model);
        skills
    }

    /// Whether there is any skill for [`SkillTool`] to load.
    pub fn needs_tool(&self) -> bool {
        self.has_tool
    }

    fn catalogue(&self, touched: &[PathBuf]) -> Catalogue {
        let places = &self.places;
        let folders = places.standing_folders().into_iter().rev().chain(places.nested_folders(touched));
        let of_project =
            folders.map(|folder| self.scans.of(&folder, || finding::of_project(places, &folder)));
        Catalogue(
            [self.scans.of(Path::new(""), || finding::of_user(places))]
                .into_iter()
                .chain(of_project)
                .collect(),
        )
    }

    /// A path that the model's tools take, which `~` is not.
    fn for_tools(&self, path: &Path) -> String {
        if path.starts_with(&self.places.project) {
            self.places.shown(path)
        } else {
            path.display().to_string()
        }
    }

    /// The skills that are offered to the model, each with its name and what is said of it.
    fn offered(&self, touched: &[PathBuf]) -> Vec<(String, String)> {
        let catalogue = self.catalogue(touched);
        let open = catalogue.usable().filter(|(_, head)| {
            head.for_model && head.gate.as_ref().is_none_or(|gate| gate.is_open(touched))
        });
        let name =
            |skill: &Skill| if self.has_tool { skill.name.clone() } else { self.for_tools(&skill.path) };
        open.map(|(skill, head)| (name(skill), head.description.clone())).collect()
    }

    fn how_to_load(&self) -> &'static str {
        if self.has_tool { "load it with the skill tool" } else { "read it" }
    }

    /// The skills that only the touched files bring in.
    fn announcements(&self, touched: &[PathBuf]) -> Vec<Fragment> {
        let (listed, mut offered) = (self.offered(&[]), self.offered(touched));
        let listed: HashSet<_> = listed.iter().map(|(name, _)| name).collect();
        offered.retain(|(name, _)| !listed.contains(name));
        let announce = |(name, description)| {
            let text = format!("If this skill fits the task, {}: {description}", self.how_to_load());
            Fragment::new(format!("skill {name}"), text)
        };
        offered.into_iter().take(MAX_ANNOUNCED).map(announce).collect()
    }

    fn read(&self, path: &Path, owner: Owner) -> Result<String, String> {
        let read = self.places.read(path, owner, MAX_BYTES);
        let Text { text, is_cut, .. } =
            read.map_err(|why| format!("{} is left out: {why}", self.places.shown(path)))?;
        Ok(if is_cut {
            format!("{text}\n[{} goes on. Read the rest of it.]", self.for_tools(path))
        } else {
            text
        })
    }

    fn body(&self, skill: &Skill, arguments: Option<&str>) -> Result<String, String> {
        let text = self.read(&skill.path, skill.owner)?;
        let unclosed = || format!("{} is left out: {UNCLOSED}", self.places.shown(&skill.path));
        let (head, body) = front_matter::split(&text).ok_or_else(unclosed)?;
        let folder = skill.path.parent().unwrap_or(&skill.path);
        let names =
            head.list("arguments").iter().flat_map(|names| names.split(' ')).map(String::from).collect();
        let (own_folder, project) = (&*folder.to_string_lossy(), &*self.places.project.to_string_lossy());
        let variables = self.places.package_of(&skill.path).map_or(&[][..], |package| &package.variables);
        let filled = template::fill(body, &Filling { arguments, names, own_folder, project, variables });
        let mut text = filled + &template::legend(body);
        if skill.kind == Kind::Skill && folder.read_dir().is_ok_and(|mut entries| entries.nth(1).is_some()) {
            text.push_str(&format!(
                "\n\nThe files of the skill {} are in {}",
                skill.name,
                self.for_tools(folder)
            ));
            if self.has_tool && skill.owner == Owner::User {
                text.push_str("; the skill tool's `file` reads them");
            }
        }
        Ok(text)
    }

    fn row(&self, skill: &Skill, note: String, skipped: bool) -> Loaded {
        let kind = match skill.kind {
            Kind::Skill => "skill",
            Kind::Command => "command",
            Kind::Rule => "rule",
        };
        Loaded {
            kind: kind.into(),
            name: skill.name.clone(),
            origin: self.places.shown(&skill.path),
            note,
            skipped,
        }
    }
}

/// The names that follow a `$` at the start of a word. One in capitals is a shell's variable.
fn mentions(text: &str) -> Vec<String> {
    let words =
        text.split_whitespace().filter_map(|word| word.trim_start_matches(['(', '`', '"']).strip_prefix('$'));
    let names = words
        .filter_map(|word| word.split(|c| !is_name_part(c)).next())
        .filter(|name| *name != name.to_uppercase());
    names.map(|name| name.trim_end_matches(['.', ':']).to_lowercase()).collect()
}

#[async_trait]
impl Context for Skills {
    async fn fragments(&self, request: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        if self.is_stale.swap(true, Relaxed) {
            self.scans.forget();
        }
        self.touches.restore(request.values);
        let listed = self.offered(&[]);
        let listed: Vec<_> = listed.iter().map(|(name, description)| (&**name, &**description)).collect();
        let list = (!listed.is_empty()).then(|| {
            let lines = listing::fit(&listed, self.list_tokens);
            let text =
                format!("When one of these skills fits the task, first {}.\n{lines}", self.how_to_load());
            Fragment::new("skills", text)
        });
        Ok(list.into_iter().chain(self.announcements(&self.touches.paths())).collect())
    }

    async fn with_input(&self, input: &[Content], turn: &Turn) -> Result<Vec<Fragment>, String> {
        let (catalogue, said) = (self.catalogue(&self.touches.paths()), Content::join(input));
        let mut faults: Vec<_> = catalogue
            .all()
            .filter_map(|skill| Some(self.row(skill, skill.head.as_ref().err()?.clone(), true)))
            .collect();
        let (names, id, mut fragments) = (mentions(&said), turn.session_id().as_str(), Vec::new());
        let named: Vec<_> = names.iter().filter_map(|name| Some(&catalogue.named(name)?.0.name)).collect();
        for (skill, _) in catalogue
            .usable()
            .filter(|(skill, _)| skill.kind != Kind::Command && named.contains(&&skill.name))
        {
            match self.body(skill, None) {
                Ok(body) => {
                    fragments.push(Fragment::new(format!("${}", skill.name), body.replace(SESSION, id)))
                }
                Err(why) => faults.push(self.row(skill, why, true)),
            }
        }
        // A command is expanded before it is known which session it is for.
        fragments
            .extend(said.contains(SESSION).then(|| Fragment::new("variables", format!("{SESSION} is {id}"))));
        tell_faults(faults, turn).await;
        Ok(fragments)
    }

    async fn with_result(&self, result: &Finished<'_>, call: &CallContext) -> Vec<Fragment> {
        self.touches.news(result, call, |touched| self.announcements(touched))
    }

    fn commands(&self) -> Vec<CommandListing> {
        let (catalogue, mut taken) = (self.catalogue(&self.touches.paths()), HashSet::new());
        let names = catalogue.usable().map(|found| (&found.0.name, found));
        let aliases = catalogue.usable().map(|found| (&found.0.alias, found));
        names
            .chain(aliases)
            .filter(|(name, (_, head))| !name.is_empty() && taken.insert(*name) && head.for_person)
            .map(|(name, (_, head))| {
                CommandListing::new(name.clone(), head.description.clone()).hint(head.hint.clone())
            })
            .collect()
    }

    async fn expand(&self, name: &str, arguments: &str) -> Option<Result<String, String>> {
        let catalogue = self.catalogue(&self.touches.paths());
        let (skill, _) = catalogue.named(name).filter(|(_, head)| head.for_person)?;
        Some(self.body(skill, Some(arguments)))
    }

    async fn loaded(&self) -> Vec<Loaded> {
        let catalogue = self.catalogue(&self.touches.paths());
        let usable: Vec<_> = catalogue.usable().collect();
        let row = |skill: &Skill| {
            let head = match &skill.head {
                Ok(head) => head,
                Err(why) => return Some(self.row(skill, why.clone(), true)),
            };
            let (first, its) = usable.iter().find(|(other, _)| other.name == skill.name)?;
            if !std::ptr::eq(*first, skill) {
                let note = format!("{} has its name; rename one", self.places.shown(&first.path));
                return (its.real != head.real).then(|| self.row(skill, note, true));
            }
            let mut note = match &head.gate {
                _ if !head.for_model => format!("when you send /{}", skill.name),
                Some(gate) => format!("offered {}", gate.condition()),
                None => "offered to the model".into(),
            };
            if !head.unused.is_empty() {
                note = format!("{note}; without effect here: {}", head.unused.join(", "));
            }
            Some(self.row(skill, note, false))
        };
        catalogue.all().filter_map(row).collect()
    }
}
