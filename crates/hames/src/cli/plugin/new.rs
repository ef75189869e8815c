//! `hames plugin new`.

use std::fs;
use std::path::Path;

use hames::packages::{MANIFEST, check_name};

use crate::cli::Failure;
use crate::cli::output::{print, progress};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Python,
    /// Needs Node 22.18 or later
    Typescript,
    Javascript,
}

pub fn create(folder: &Path, shown: &Path, language: Language) -> Result<(), Failure> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    check_name(&name).map_err(Failure::usage)?;
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::usage(format!("{} is there already; choose another name", shown.display())));
    }
    // The same text is both languages, as the schema gives the arguments their types.
    let (program, file, code) = match language {
        Language::Python => ("python3", "plugin.py", include_str!("templates/plugin.py")),
        Language::Typescript => ("node", "plugin.mts", include_str!("templates/plugin.mjs")),
        Language::Javascript => ("node", "plugin.mjs", include_str!("templates/plugin.mjs")),
    };
    let manifest =
        format!(include_str!("templates/manifest.txt"), name = name, program = program, file = file);
    let written = fs::create_dir_all(folder)
        .and_then(|()| fs::write(folder.join(MANIFEST), manifest))
        .and_then(|()| fs::write(folder.join(file), code));
    written.map_err(|error| Failure::failed(format!("cannot write in {}: {error}", shown.display())))?;
    if matches!(language, Language::Typescript) {
        progress("TypeScript needs Node 22.18 or later; for an older one, use --lang javascript");
    }
    let path = Path::new(".").join(shown).display().to_string();
    let path = shlex::try_quote(&path).unwrap_or_default();
    print(format!(include_str!("templates/next.txt"), name = name, path = path, file = file).trim_end())
}
