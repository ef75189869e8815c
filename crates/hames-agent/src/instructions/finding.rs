//! Finds the instructions and rules of one folder, with what they import.

use std::path::{Path, PathBuf};

use crate::sources::front_matter::{self, FrontMatter};
use crate::sources::touches::Gate;
use crate::sources::{Owner, Places, Text, exists, files, has_ending, spelled};

/// Instructions go with every request. The model can read the rest of a longer file.
pub const MAX_BYTES: usize = 32 << 10;
const MAX_IMPORT_DEPTH: usize = 5;
/// For one folder, imports included.
const MAX_FILES: usize = 300;
const WITH_RULES: [&str; 3] = [".hames", ".claude", ".cursor"];

/// A file and, after it, those that it imports.
pub struct Entry {
    pub kind: &'static str,
    pub owner: Owner,
    pub gate: Option<Gate>,
    pub files: Vec<Found>,
}

pub struct Found {
    pub name: String,
    pub importer: Option<String>,
    pub content: Result<Text, String>,
}

struct Scan<'a> {
    places: &'a Places,
    owner: Owner,
    entries: Vec<Entry>,
    files: usize,
}

pub fn of_user(places: &Places) -> Vec<Entry> {
    let mut scan = Scan { places, owner: Owner::User, entries: Vec::new(), files: 0 };
    // Ours come last, as what is said later weighs more.
    for (agent, folder) in places.user_folders().into_iter().rev().filter(|(_, folder)| folder.is_dir()) {
        let names: &[_] =
            if agent == ".claude" { &["CLAUDE.md"] } else { &["AGENTS.override.md", "AGENTS.md"] };
        scan.instructions(names.iter().find_map(|name| spelled(&folder, name)));
        scan.rules(agent, &folder, &places.project);
    }
    scan.entries
}

pub fn of_project(places: &Places, folder: &Path) -> Vec<Entry> {
    let is_nested = !places.folder.starts_with(folder);
    if is_nested && !folder.is_dir() {
        return Vec::new();
    }
    let mut scan = Scan { places, owner: Owner::Project, entries: Vec::new(), files: 0 };
    let exactly = |name: &str| Some(folder.join(name)).filter(|path| exists(path));
    // Further down, `agents.md` is more often a page about agents.
    let find = |name: &str| if is_nested { exactly(name) } else { spelled(folder, name) };
    scan.instructions(exactly("AGENTS.override.md").or_else(|| find("AGENTS.md")));
    scan.instructions(find("CLAUDE.md"));
    [".claude/CLAUDE.md", ".cursorrules"].into_iter().for_each(|name| scan.instructions(exactly(name)));
    WITH_RULES.into_iter().for_each(|agent| scan.rules(agent, &folder.join(agent), folder));
    ["AGENTS.local.md", "CLAUDE.local.md"].into_iter().for_each(|name| scan.instructions(find(name)));
    // What a dependency says to its own developers is not said to this project's.
    if is_nested && !scan.entries.is_empty() && places.is_ignored(folder) { Vec::new() } else { scan.entries }
}

/// Whether a rule of Cursor's waits to be asked for, as a skill does.
pub fn is_on_request(path: &Path, head: &FrontMatter) -> bool {
    has_ending(path, &["mdc"]) && head.flag("alwaysApply") != Some(true) && head.list("globs").is_empty()
}

impl Scan<'_> {
    fn read(&mut self, path: &Path) -> Result<Text, String> {
        self.files += 1;
        if self.files > MAX_FILES {
            return Err(format!("one folder's instructions may have {MAX_FILES} files"));
        }
        self.places.read(path, self.owner, MAX_BYTES)
    }

    fn instructions(&mut self, path: Option<PathBuf>) {
        if let Some(path) = path {
            let content = self.read(&path);
            self.add("instructions", &path, None, content);
        }
    }

    fn rules(&mut self, agent: &str, folder: &Path, root: &Path) {
        if !WITH_RULES.contains(&agent) {
            return;
        }
        for path in files(&folder.join("rules"), &["md", "mdc"]) {
            let parsed = self.read(&path).and_then(|content| {
                let (head, body) = front_matter::split(&content.text).ok_or(crate::skills::UNCLOSED)?;
                let text = body.into();
                Ok((is_on_request(&path, &head), Gate::of(&head, root)?, Text { text, ..content }))
            });
            match parsed {
                Ok((true, ..)) => {}
                Ok((_, gate, content)) => self.add("rule", &path, gate, Ok(content)),
                Err(why) => self.add("rule", &path, None, Err(why)),
            }
        }
    }

    fn add(&mut self, kind: &'static str, path: &Path, gate: Option<Gate>, content: Result<Text, String>) {
        let mut files = Vec::new();
        self.follow(Found { name: self.places.shown(path), importer: None, content }, 0, &mut files);
        self.entries.push(Entry { kind, owner: self.owner, gate, files });
    }

    fn follow(&mut self, found: Found, depth: usize, all: &mut Vec<Found>) {
        let (importer, mut wanted) = (found.name.clone(), Vec::new());
        if let Ok(Text { real, text, .. }) = &found.content {
            wanted.extend(imports(text).into_iter().filter_map(|word| self.imported(word, real)));
        }
        all.push(found);
        for path in wanted {
            let real = path.canonicalize().unwrap_or(path);
            let name = self.places.shown(&real);
            let is_it = |known: &Found| {
                known.name == name || known.content.as_ref().is_ok_and(|known| known.real == real)
            };
            if self.files > MAX_FILES || all.iter().any(is_it) {
                continue;
            }
            let content = if depth < MAX_IMPORT_DEPTH {
                self.read(&real)
            } else {
                Err(format!("imports go at most {MAX_IMPORT_DEPTH} deep"))
            };
            self.follow(Found { name, importer: Some(importer.clone()), content }, depth + 1, all);
        }
    }

    /// The file that `@word` names, unless it is rather a person or a package.
    fn imported(&self, word: &str, importer: &Path) -> Option<PathBuf> {
        let path = match word.strip_prefix("~/") {
            Some(rest) => self.places.home.as_ref()?.join(rest),
            None => importer.parent()?.join(word),
        };
        // Cursor's rules name files from the project's root.
        let is_cursors = has_ending(importer, &["mdc"]) && !word.starts_with('~') && !path.is_file();
        let path =
            if is_cursors && self.owner == Owner::Project { self.places.project.join(word) } else { path };
        let path: PathBuf = path.components().collect();
        (path.is_file() || has_ending(&path, &["md"])).then_some(path)
    }
}

/// The words that follow an `@`, outside code.
fn imports(text: &str) -> Vec<&str> {
    let mut fence = None;
    let prose = text.lines().filter(|line| {
        let mark = ["```", "~~~"].into_iter().find(|mark| line.trim_start().starts_with(mark));
        fence = if fence == mark { None } else { fence.or(mark) };
        fence.is_none()
    });
    let words = prose.flat_map(|line| line.split('`').step_by(2)).flat_map(str::split_whitespace);
    words
        .filter_map(|word| word.trim_start_matches(['(', '*']).strip_prefix('@')?.split('#').next())
        .map(|word| word.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '*']))
        .filter(|word| !word.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_prose_imports() {
        let text =
            "See @a.md, (@~/b.md#part) and `@no.md`; me@no.md @\n```\n@no.md\n~~~\n@no.md\n```\n- **@../c**.";
        assert_eq!(super::imports(text), ["a.md", "~/b.md", "../c"]);
    }
}
