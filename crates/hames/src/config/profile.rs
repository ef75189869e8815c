//! Profiles: named layers below the user's configuration.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Table, file, suggestion};

pub const CODING: &str = "coding";
pub const EMBEDDED: &str = "embedded";
const BUILT_IN: [(&str, &str); 3] = [
    (CODING, ""),
    ("minimal", include_str!("profiles/minimal.toml")),
    (EMBEDDED, include_str!("profiles/embedded.toml")),
];

#[derive(Clone)]
pub struct Profile {
    pub name: String,
    /// It is `embedded`, or extends that.
    pub is_embedded: bool,
    pub(super) table: Table,
}

pub fn folder(user_file: &Path) -> PathBuf {
    user_file.with_file_name("profiles")
}

pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(own, _)| *own == name)
}

impl Profile {
    pub fn load(name: &str, user_file: &Path) -> Result<Self, String> {
        Self::below(name, &folder(user_file), &mut Vec::new())
    }

    fn below(name: &str, folder: &Path, above: &mut Vec<String>) -> Result<Self, String> {
        let mut table = Table::default();
        if let Some((_, text)) = BUILT_IN.iter().find(|(own, _)| *own == name) {
            file::parse(Path::new(name), text, &mut table)?;
            table.0.values_mut().for_each(|entry| entry.origin = format!("the {name} profile"));
            return Ok(Self { name: name.into(), is_embedded: name == EMBEDDED, table });
        }
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        let own: Vec<String> =
            files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.into())).collect();
        if !own.iter().any(|own| own == name) {
            let known: Vec<_> =
                BUILT_IN.iter().map(|(name, _)| *name).chain(own.iter().map(String::as_str)).collect();
            return Err(format!(
                "there is no profile `{name}`, built in or in {}; {}",
                folder.display(),
                suggestion(name, &known)
            ));
        }
        if above.iter().any(|other| other == name) {
            return Err(format!("the profile `{name}` extends itself"));
        }
        above.push(name.into());
        file::apply(&folder.join(format!("{name}.toml")), &mut table)?;
        let mut base = match table.0.remove("extends") {
            Some(entry) => {
                let base = entry.value.as_str().ok_or_else(|| "`extends` takes a profile's name".to_owned());
                base.and_then(|base| Self::below(base, folder, above))
                    .map_err(|why| format!("{}: {why}", entry.origin))?
            }
            None => Self::below(CODING, folder, above)?,
        };
        base.table.extend(table);
        Ok(Self { name: name.into(), ..base })
    }
}
