//! Compresses the built page in `dist` into a table, so that building hames needs no Node.js.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::Path;
use std::{env, fs};

use flate2::Compression;
use flate2::read::GzEncoder;

#[allow(clippy::disallowed_methods, reason = "Cargo speaks to a build script through variables")]
fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=dist");
    let (out, mut table) = (env::var("OUT_DIR").map_err(io::Error::other)?, String::new());
    let mut files = fs::read_dir("dist")?.collect::<io::Result<Vec<_>>>()?;
    files.sort_by_key(fs::DirEntry::file_name);
    for file in files {
        let (name, mut gzip, mut hasher) = (file.file_name(), Vec::new(), DefaultHasher::new());
        GzEncoder::new(fs::File::open(file.path())?, Compression::best()).read_to_end(&mut gzip)?;
        gzip.hash(&mut hasher);
        let (path, tag) = (Path::new(&out).join(&name), format!("W/\"{:x}\"", hasher.finish()));
        fs::write(&path, gzip)?;
        table += &format!("File {{ name: {name:?}, tag: {tag:?}, gzip: include_bytes!({path:?}) }},\n");
    }
    fs::write(Path::new(&out).join("files.rs"), format!("&[{table}]"))
}
