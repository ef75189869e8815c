//! The notes on disk.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fmt, fs};

use hames_kernel::nearest;

use super::history::Git;

pub(super) const MAX_NOTE_BYTES: usize = 64 << 10;
const MAX_NOTES: usize = 1_000;
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 160;

/// Whom a note is for, from the widest to the narrowest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    /// Every session.
    User,
    /// Those in one project.
    Project,
    /// Those of one named agent.
    Agent,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["user", "project", "agent"][*self as usize])
    }
}

/// One Markdown file.
#[derive(Clone, Debug)]
pub struct Note {
    /// Its level and name, such as `user/indentation`.
    pub id: String,
    /// One line about it.
    pub description: String,
    /// What it says, without front matter.
    pub text: String,
    /// Its file.
    pub path: PathBuf,
    pub(super) level: Level,
    pub(super) changed: SystemTime,
}

/// The notes that one session sees.
#[derive(Clone)]
pub struct Library {
    pub(super) root: PathBuf,
    /// Each with its folder below the root.
    pub(super) levels: Vec<(Level, String)>,
    pub(super) git: Result<Git, String>,
}

/// `text` as a note's name.
pub fn slug(text: &str) -> String {
    let text = text.to_lowercase();
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-");
    let name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].trim_end_matches('-');
    if name.is_empty() { "note" } else { name }.into()
}

impl Library {
    /// The notes in `root` for the project with this id and for an agent. Nothing is read yet.
    pub fn new(root: PathBuf, project: &str, agent: Option<&str>) -> Self {
        let mut levels = vec![(Level::User, "user".into()), (Level::Project, format!("projects/{project}"))];
        levels.extend(agent.map(|agent| (Level::Agent, format!("agents/{}", slug(agent)))));
        Self { root, levels, git: Err("this memory is open only for reading".into()) }
    }

    /// Whether any of its levels has ever had a note.
    pub fn exists(&self) -> bool {
        self.levels.iter().any(|(_, folder)| self.root.join(folder).is_dir())
    }

    /// The file of the note `LEVEL/NAME`, whether or not it exists.
    pub fn path(&self, id: &str) -> Result<PathBuf, String> {
        let (level, name) = id.split_once('/').unwrap_or_default();
        let folder = self.levels.iter().find(|(own, _)| own.to_string() == level);
        let is_name = !name.is_empty()
            && !name.starts_with('.')
            && !name.contains(|c: char| c == '/' || c.is_control());
        match folder.filter(|_| is_name) {
            Some((_, folder)) => Ok(self.root.join(folder).join(format!("{name}.md"))),
            None => Err(format!(
                "{id:?} names no note; write user/NAME, project/NAME, or agent/NAME with parts.context.memory.agent set"
            )),
        }
    }

    /// The notes by level and name, and each file that is none, with the reason.
    pub fn read(&self) -> (Vec<Note>, Vec<(PathBuf, String)>) {
        let (mut notes, mut skipped) = (Vec::new(), Vec::new());
        for (level, folder) in &self.levels {
            let folder = self.root.join(folder);
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
            let mut files: Vec<_> = entries
                .filter(|path| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md")))
                .collect();
            files.sort();
            if files.len() > MAX_NOTES {
                files.truncate(MAX_NOTES);
                skipped.push((folder, format!("only its first {MAX_NOTES} notes are read; forget some")));
            }
            for path in files {
                match load(*level, &path) {
                    Ok(note) => notes.push(note),
                    Err(why) => skipped.push((path, why)),
                }
            }
        }
        (notes, skipped)
    }

    /// The note with this id, or the only one with this name.
    pub fn find(&self, name: &str) -> Result<Note, String> {
        let (notes, wanted) = (self.read().0, name.trim().to_lowercase());
        let wanted = wanted.trim_end_matches(".md");
        let is_it = |note: &&Note| {
            let id = note.id.to_lowercase();
            id == wanted || id.split_once('/').is_some_and(|(_, name)| name == wanted)
        };
        match &notes.iter().filter(is_it).collect::<Vec<_>>()[..] {
            [only] => Ok((*only).clone()),
            [] => Err(match nearest(wanted, notes.iter().map(|note| note.id.as_str())) {
                Some(near) => format!("there is no note {name:?}; did you mean {near}?"),
                None => format!("there is no note {name:?}; `hames memory list` has them all"),
            }),
            [first, second, ..] => Err(format!("{name:?} may be {} or {}; name one", first.id, second.id)),
        }
    }
}

/// A note's file as text: by its byte order mark, else as UTF-8, else as Windows saves Western text.
pub fn decode(bytes: &[u8]) -> String {
    let encoding = if str::from_utf8(bytes).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    encoding.decode(bytes).0.replace("\r\n", "\n")
}

fn load(level: Level, path: &Path) -> Result<Note, String> {
    let file = path.metadata().map_err(|error| error.to_string())?;
    if !file.is_file() || file.len() > MAX_NOTE_BYTES as u64 {
        return Err(format!("a note is a file of at most {} KB; split it", MAX_NOTE_BYTES >> 10));
    }
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    let (description, text) = parse(&decode(&bytes)).ok_or("it is empty")?;
    let id = format!("{level}/{}", path.file_stem().unwrap_or_default().to_string_lossy());
    Ok(Note {
        id,
        description,
        text,
        path: path.into(),
        level,
        changed: file.modified().unwrap_or(SystemTime::UNIX_EPOCH),
    })
}

/// A file's description and text.
fn parse(file: &str) -> Option<(String, String)> {
    let lines: Vec<_> = file.trim().lines().map(str::trim_end).collect();
    let end = lines.iter().skip(1).position(|line| *line == "---").filter(|_| lines[0] == "---");
    let (head, body) = end.map_or((&[][..], &lines[..]), |end| (&lines[1..=end], &lines[end + 2..]));
    let described = head.iter().filter_map(|line| line.split_once(':')).find_map(|(key, value)| {
        let value = value.trim().trim_matches(['"', '\'']);
        (key.eq_ignore_ascii_case("description") && value.contains(char::is_alphanumeric)).then_some(value)
    });
    let body = body.join("\n");
    let text = Some(body.trim()).filter(|text| !text.is_empty()).or(described)?;
    let line = described.or(text.lines().next())?.trim_start_matches(['#', ' ']);
    Some((line[..line.floor_char_boundary(MAX_DESCRIPTION_BYTES)].into(), text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_is_optional_and_may_be_written_loosely() {
        let parsed = |description: &str, text: &str| Some((description.into(), text.into()));
        assert_eq!(
            parse("\r\n---\r\nname: x\r\nDescription: \"When: shipping\"\r\n--- \r\n\r\nA\r\nB\r\n"),
            parsed("When: shipping", "A\nB")
        );
        assert_eq!(parse("# Tabs\n\nUse them."), parsed("Tabs", "# Tabs\n\nUse them."));
        assert_eq!(parse("---\ndescription: >\n  folded\n---\nBody"), parsed("Body", "Body"));
        assert_eq!(parse("---\ndescription: All\n---"), parsed("All", "All"));
        assert_eq!([" \n", "---\n---"].map(parse), [None, None]);
    }

    #[test]
    fn a_note_is_read_as_windows_saves_it_too() {
        assert_eq!([&b"\xc3\xa9"[..], b"\xe9", b"\xff\xfe\xe9\x00"].map(decode), ["é"; 3]);
    }

    #[test]
    fn no_name_leads_out_of_its_folder() {
        let library = Library::new("/m".into(), "p", Some("../Code Review"));
        assert_eq!(library.path("agent/a"), Ok("/m/agents/code-review/a.md".into()));
        assert!(["user/../a", "user/", "user/.git", "a", "/a"].iter().all(|id| library.path(id).is_err()));
        assert_eq!(["../../x", "//"].map(slug), ["x", "note"]);
    }
}
