//! A command's raw output as plain text: what a terminal would have left on its screen, roughly.

use vte::{Parser, Perform};

#[derive(Default)]
struct Line {
    text: String,
    /// After a carriage return, the next character starts the line anew, as a progress bar does.
    rewound: bool,
}

impl Perform for Line {
    fn print(&mut self, c: char) {
        if std::mem::take(&mut self.rewound) {
            self.text.clear();
        }
        if c == '\t' || !c.is_control() {
            self.text.push(c);
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => self.rewound = true,
            b'\x08' => drop(self.text.pop()),
            b'\t' => self.print('\t'),
            b'\0' => self.print('␀'),
            _ => {}
        }
    }
}

pub fn plain(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    // Line by line, so that an escape sequence which never ends swallows no more than one.
    let lines = text.split('\n').map(|raw| {
        let mut line = Line::default();
        Parser::new().advance(&mut line, raw.as_bytes());
        line.text
    });
    lines.collect::<Vec<_>>().join("\n")
}
