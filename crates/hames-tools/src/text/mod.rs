//! Pure functions on text: a file's bytes, matching, patches and terminal output.

pub mod document;
pub mod matching;
pub mod patch;
pub mod terminal;
