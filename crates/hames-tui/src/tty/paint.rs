//! Rows as escape sequences. Text takes the terminal's own palette, so that it suits light and dark.

use ratatui_core::style::{Color, Modifier};

use crate::view::text::{Row, Tint};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Palette {
    pub colour: bool,
    pub true_colour: bool,
    /// Rows are tinted only if this is known.
    pub background: Option<[u8; 3]>,
}

impl Palette {
    fn is_light(&self) -> bool {
        self.background.is_some_and(|[r, g, b]| 3 * u32::from(r) + 6 * u32::from(g) + u32::from(b) > 1280)
    }

    fn tint(&self, tint: Tint, is_deeper: bool) -> Option<String> {
        let background = self.background.filter(|_| self.colour)?;
        let (toward, dark, light) = match tint {
            Tint::Own => ([128, 128, 128], 236, 254),
            Tint::Added if is_deeper => ([20, 200, 70], 28, 157),
            Tint::Added => ([20, 200, 70], 22, 194),
            Tint::Removed if is_deeper => ([255, 50, 50], 88, 217),
            Tint::Removed => ([255, 50, 50], 52, 224),
        };
        let share = if is_deeper { 40 } else { 16 };
        let [r, g, b] =
            [0, 1, 2].map(|at| (u32::from(background[at]) * (100 - share) + toward[at] * share) / 100);
        Some(match (self.true_colour, self.is_light()) {
            (true, _) => format!(";48;2;{r};{g};{b}"),
            (false, is_light) => format!(";48;5;{}", if is_light { light } else { dark }),
        })
    }

    fn ink(&self, colour: Option<Color>) -> &'static str {
        match colour.filter(|_| self.colour) {
            // Most palettes' yellow and cyan are too pale for a light background.
            Some(Color::Yellow) if self.is_light() => ";38;5;130",
            Some(Color::Cyan) if self.is_light() => ";38;5;30",
            Some(Color::Red) => ";31",
            Some(Color::Green) => ";32",
            Some(Color::Yellow) => ";33",
            Some(Color::Blue) if self.is_light() => ";34",
            Some(Color::Blue) => ";94",
            Some(Color::Magenta) => ";35",
            Some(Color::Cyan) => ";36",
            _ => "",
        }
    }

    /// With `fill`, a tint reaches the right edge, by erasing: spaces would be copied.
    pub fn paint(&self, row: &Row, fill: bool) -> String {
        const MARKS: [(Modifier, &str); 6] = [
            (Modifier::BOLD, ";1"),
            (Modifier::DIM, ";2"),
            (Modifier::ITALIC, ";3"),
            (Modifier::UNDERLINED, ";4"),
            (Modifier::REVERSED, ";7"),
            (Modifier::CROSSED_OUT, ";9"),
        ];
        let [tint, deeper] =
            [false, true].map(|is_deeper| row.tint.and_then(|tint| self.tint(tint, is_deeper)));
        let in_place_of_tint = match (row.tint, &tint) {
            (Some(Tint::Added), None) => Some(Color::Green),
            (Some(Tint::Removed), None) => Some(Color::Red),
            _ => None,
        };
        let mut text =
            tint.as_ref().filter(|_| fill).map(|tint| format!("\x1b[0{tint}m\x1b[K")).unwrap_or_default();
        let mut current = tint.clone().filter(|_| fill).unwrap_or_default();
        for span in row.spans() {
            let background =
                if span.style.bg.is_some() { deeper.as_deref().or(Some(";7")) } else { tint.as_deref() };
            let mut codes =
                background.unwrap_or_default().to_owned() + self.ink(in_place_of_tint.or(span.style.fg));
            codes.extend(
                MARKS.iter().filter(|(mark, _)| span.style.add_modifier.contains(*mark)).map(|mark| mark.1),
            );
            if codes != current {
                text += &format!("\x1b[0{codes}m");
                current = codes;
            }
            text += &span.content;
        }
        if current.is_empty() { text } else { text + "\x1b[0m" }
    }
}
