//! QR codes, for the page and for a terminal.

use qrcodegen::{QrCode, QrCodeEcc};

/// The light border that a reader needs.
const QUIET: i32 = 4;

/// The rows of `text`'s code with their border, where true is dark. Text too long for a code has none.
pub fn modules(text: &str) -> Vec<Vec<bool>> {
    let Ok(code) = QrCode::encode_text(text, QrCodeEcc::Low) else { return Vec::new() };
    let places = || -QUIET..code.size() + QUIET;
    places().map(|y| places().map(|x| code.get_module(x, y)).collect()).collect()
}

/// `text`'s code as lines for a terminal, black on white whatever its theme.
pub fn picture(text: &str) -> String {
    let line = |rows: &[Vec<bool>]| {
        let is_dark = |row: usize, x: usize| usize::from(rows.get(row).is_some_and(|row| row[x]));
        let blocks = (0..rows[0].len()).map(|x| [' ', '▀', '▄', '█'][is_dark(0, x) + 2 * is_dark(1, x)]);
        format!("\x1b[38;5;16;48;5;231m{}\x1b[0m\n", String::from_iter(blocks))
    };
    modules(text).chunks(2).map(line).collect()
}
