//! A page's readable part as Markdown. It is for a model to read, so nothing is escaped for a renderer.

use url::Url;

use super::MAX_URL_BYTES;
use super::html::{Tag, Token, tokens};

const MAX_OUTPUT_BYTES: usize = 5 << 20;
/// Lists and quotes that nest deeper are indented no further.
const MAX_DEPTH: usize = 12;
const LEFT_OUT: [&str; 11] = [
    "script", "style", "textarea", "nav", "footer", "noscript", "template", "svg", "select", "iframe",
    "dialog",
];
const PARAGRAPHS: [&str; 11] =
    ["p", "article", "section", "header", "aside", "figure", "details", "dl", "form", "hr", "address"];
const LINES: [&str; 6] = ["div", "dt", "dd", "summary", "figcaption", "caption"];

#[derive(Default)]
struct Writer {
    out: String,
    /// What is owed before the next word: line breaks or a space, the start of a line, and opening marks.
    breaks: usize,
    space: bool,
    lead: String,
    marks: String,
    /// Each open inline element's name, opening mark and closing mark.
    inline: Vec<(String, &'static str, String)>,
    /// Each open list's next number, if it is numbered.
    lists: Vec<Option<u32>>,
    quotes: usize,
    is_in_cell: bool,
    /// The table's rows so far, and the cells in this row.
    table: (usize, usize),
    /// A block of code so far, and its language.
    code: Option<(String, String)>,
}

/// Links are made absolute against `base`.
pub fn convert(html: &str, base: &Url) -> String {
    let (mut writer, mut base, mut title) = (Writer::default(), base.clone(), None);
    let (mut hidden, mut main) = (None::<(String, usize)>, (None, None));
    let mut tokens = tokens(html);
    while let Some(token) = tokens.next() {
        match (token, &mut hidden) {
            _ if writer.out.len() > MAX_OUTPUT_BYTES => break,
            (Token::Open(tag), Some((name, depth))) if tag.name == *name && !tag.is_empty => *depth += 1,
            (Token::Close(closed), Some((name, depth))) if closed == *name => {
                *depth -= 1;
                hidden.take_if(|(_, depth)| *depth == 0);
            }
            (_, Some(_)) => {}
            (Token::Text(text), _) => writer.text(&text),
            (Token::Open(tag), _) if tag.name == "title" => {
                let pieces = tokens
                    .by_ref()
                    .map_while(|token| if let Token::Text(text) = token { Some(text) } else { None });
                title = title.or(Some(pieces.collect::<String>()));
            }
            (Token::Open(tag), _) if is_hidden(&tag) => hidden = (!tag.is_empty).then_some((tag.name, 1)),
            (Token::Open(tag), _) if tag.name == "base" => base = link(&tag, "href", &base).unwrap_or(base),
            (Token::Open(tag), _) if tag.name == "main" => main.0 = main.0.or(Some(writer.out.len())),
            (Token::Close(name), _) if name == "main" => main.1 = Some(writer.out.len()),
            (Token::Open(tag), _) => writer.open(&tag, &base),
            (Token::Close(name), _) => writer.close(&name),
        }
    }
    writer.close("pre");
    let main = main.0.and_then(|start| writer.out.get(start..main.1.unwrap_or(writer.out.len())));
    let body = main.filter(|main| !main.trim().is_empty()).unwrap_or(&writer.out).trim();
    let title = title.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
    if title.is_empty() || body.is_empty() || body.starts_with("# ") {
        body.into()
    } else {
        format!("# {title}\n\n{body}")
    }
}

/// Only elements that need an end tag are hidden by an attribute, or the rest of the page could go with one.
fn is_hidden(tag: &Tag) -> bool {
    LEFT_OUT.contains(&&*tag.name)
        || (matches!(&*tag.name, "div" | "span" | "section" | "ul")
            && (tag.get("hidden").is_some_and(|how| how != "until-found")
                || tag.get("role").is_some_and(|role| role == "navigation")
                || tag.get("style").is_some_and(|style| style.replace(' ', "").contains("display:none"))))
}

fn link(tag: &Tag, attribute: &str, base: &Url) -> Option<Url> {
    let target = tag.get(attribute).filter(|target| !target.starts_with('#'))?;
    let is_fit = |url: &Url| {
        matches!(url.scheme(), "http" | "https" | "mailto") && url.as_str().len() <= MAX_URL_BYTES
    };
    base.join(&target).ok().filter(is_fit)
}

fn language(tag: &Tag) -> Option<String> {
    let classes = tag.get("class")?;
    classes.split_whitespace().find_map(|class| class.strip_prefix("language-")).map(String::from)
}

fn heading(name: &str) -> Option<usize> {
    name.strip_prefix('h')?.parse().ok().filter(|level| (1..=6).contains(level))
}

impl Writer {
    fn text(&mut self, text: &str) {
        if let Some((code, _)) = &mut self.code {
            return code.push_str(text);
        }
        for (at, word) in text.split(char::is_whitespace).enumerate() {
            self.space |= at > 0;
            if !word.is_empty() {
                self.put(word);
            }
        }
    }

    fn put(&mut self, word: &str) {
        if self.breaks > 0 || self.out.is_empty() {
            let indent = self.lists.len().min(MAX_DEPTH).saturating_sub(usize::from(!self.lead.is_empty()));
            self.out.extend([
                "\n".repeat(self.breaks),
                "> ".repeat(self.quotes.min(MAX_DEPTH)),
                "  ".repeat(indent),
            ]);
        } else if self.space {
            self.out.push(' ');
        }
        self.out.extend([&*std::mem::take(&mut self.lead), &std::mem::take(&mut self.marks), word]);
        (self.breaks, self.space) = (0, false);
    }

    /// A cell or a link that has begun stays on its line.
    fn cut(&mut self, breaks: usize) {
        if self.is_in_cell || (self.marks.is_empty() && self.inline.iter().any(|(name, ..)| name == "a")) {
            self.space = true;
        } else if self.lead.is_empty() || self.breaks == 0 {
            self.breaks = self.breaks.max(breaks);
        }
    }

    fn begin(&mut self, name: &str, opening: &'static str, closing: String) {
        if !self.inline.iter().any(|(open, ..)| open == name || open == "code") {
            self.marks += opening;
            self.inline.push((name.into(), opening, closing));
        }
    }

    /// Ends the inline elements from this one inwards. One that held no word leaves no mark.
    fn end(&mut self, from: usize) {
        for (_, opening, closing) in self.inline.drain(from..).rev() {
            match self.marks.strip_suffix(opening) {
                Some(rest) => self.marks.truncate(rest.len()),
                None => self.out += &closing,
            }
        }
    }

    fn end_row(&mut self) {
        let (rows, cells) = self.table;
        if cells > 0 {
            self.end(0);
            self.out += " |";
            (self.is_in_cell, self.table, self.breaks) = (false, (rows + 1, 0), 1);
            if rows == 0 {
                self.put(&format!("|{}", " --- |".repeat(cells)));
                self.breaks = 1;
            }
        }
    }

    fn open(&mut self, tag: &Tag, base: &Url) {
        match (&*tag.name, &mut self.code) {
            ("br", Some((code, _))) => code.push('\n'),
            (_, Some((_, known))) if known.is_empty() => *known = language(tag).unwrap_or_default(),
            (_, Some(_)) => {}
            ("pre", _) => self.code = Some((String::new(), language(tag).unwrap_or_default())),
            ("a", _) => {
                self.close("a");
                link(tag, "href", base).into_iter().for_each(|url| self.begin("a", "[", format!("]({url})")));
            }
            ("code", _) => self.begin("code", "`", "`".into()),
            (name @ ("strong" | "b"), _) => self.begin(name, "**", "**".into()),
            (name @ ("em" | "i"), _) => self.begin(name, "*", "*".into()),
            ("sup", _) => self.begin("sup", "^", String::new()),
            (name @ ("del" | "s"), _) => self.begin(name, "~~", "~~".into()),
            ("img", _) => {
                if let Some((about, url)) =
                    tag.get("alt").filter(|about| !about.trim().is_empty()).zip(link(tag, "src", base))
                {
                    self.text(&format!("![{}]({url})", about.trim()));
                }
            }
            (name @ ("ul" | "ol"), _) => {
                self.cut(if self.lists.is_empty() { 2 } else { 1 });
                self.lists.push(
                    (name == "ol")
                        .then(|| tag.get("start").and_then(|start| start.parse().ok()).unwrap_or(1)),
                );
            }
            ("li", _) => {
                self.cut(1);
                let number = self
                    .lists
                    .last_mut()
                    .and_then(Option::as_mut)
                    .map(|next| std::mem::replace(next, next.saturating_add(1)));
                self.lead = number.map_or("- ".into(), |number| format!("{number}. "));
            }
            ("blockquote", _) => {
                self.cut(2);
                self.quotes += 1;
            }
            ("td" | "th", _) => {
                self.end(0);
                self.space = true;
                self.put("|");
                (self.is_in_cell, self.space, self.table.1) = (true, true, self.table.1 + 1);
            }
            ("br", _) => self.cut(1),
            (name @ ("table" | "tr"), _) => self.close(name),
            (name, _) => {
                self.separate(name);
                heading(name).into_iter().for_each(|level| self.lead = "#".repeat(level) + " ");
            }
        }
    }

    fn separate(&mut self, name: &str) {
        if PARAGRAPHS.contains(&name) || heading(name).is_some() {
            self.cut(if self.lists.is_empty() { 2 } else { 1 });
        } else if LINES.contains(&name) {
            self.cut(1);
        }
    }

    fn close(&mut self, name: &str) {
        match (name, &mut self.code) {
            ("pre", code @ Some(_)) => {
                let (code, language) = code.take().unwrap_or_default();
                let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
                let (fence, code) = ("`".repeat(longest.max(2) + 1), code.replace("\r\n", "\n"));
                self.end(0);
                self.out +=
                    &format!("\n\n{fence}{language}\n{}\n{fence}", code.trim_start_matches('\n').trim_end());
                self.breaks = 2;
            }
            ("div", Some((code, _))) if !code.ends_with('\n') => code.push('\n'),
            (_, Some(_)) => {}
            ("ul" | "ol", _) => {
                self.lists.pop();
                self.lead.clear();
                self.cut(if self.lists.is_empty() { 2 } else { 1 });
            }
            ("blockquote", _) => {
                self.quotes = self.quotes.saturating_sub(1);
                self.cut(2);
            }
            ("tr", _) => self.end_row(),
            ("table", _) => {
                self.end_row();
                self.table = (0, 0);
                self.cut(2);
            }
            _ => match self.inline.iter().position(|(open, ..)| open == name) {
                Some(at) => self.end(at),
                None => {
                    self.lead.retain(|_| heading(name).is_none());
                    self.separate(name);
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn converted(html: &str) -> String {
        convert(html, &"https://docs.test/a/b".parse().unwrap())
    }

    #[test]
    fn structure_is_kept_and_clutter_is_not() {
        for (html, markdown) in [
            ("<TITLE>A &amp; B</TITLE><P>one\r\n two<p>three<br>four", "# A & B\n\none two\n\nthree\nfour"),
            (
                "<nav><nav>x</nav>x</nav>a<script>if (a<b) '</p>'</SCRIPT><!-- <p>x --><div hidden>x</div>b",
                "ab",
            ),
            ("x<main><h2>T<a href='#t'></a></h2>y</main>z", "## T\n\ny"),
            (
                "see <a href=../c?d=1&amp;e title='>'> <b>it</b> </a><i></i>now",
                "see [**it**](https://docs.test/c?d=1&e) now",
            ),
            (
                "<a href='javascript:x()'>go</a> <img alt=Map src=/m.png><img src=x>",
                "go ![Map](https://docs.test/m.png)",
            ),
            ("<ol start=3><li><p>a<ul><li>b</ul><li>c</ol>d", "3. a\n  - b\n4. c\n\nd"),
            (
                "<pre><code class='language-rs'>if a &lt; <b>b</b> {\n    ```\n}</code></pre>",
                "````rs\nif a < b {\n    ```\n}\n````",
            ),
            ("<table><tr><th>a<th>b<tr><td><p>1<td></table>c", "| a | b |\n| --- | --- |\n| 1 | |\n\nc"),
            ("2<sup>64</sup> <del>old</del>", "2^64 ~~old~~"),
            ("<blockquote>q</blockquote>1 < 2 &eacute;&#x41;&nope; AT&T", "> q\n\n1 < 2 éA&nope; AT&T"),
        ] {
            assert_eq!(converted(html), markdown, "{html}");
        }
    }

    #[test]
    fn deep_nesting_is_bounded() {
        let text = converted(&"<ul><li><blockquote><b>x".repeat(20_000));
        assert!(text.lines().all(|line| line.len() < 60) && text.matches('x').count() == 20_000);
    }

    const PIECES: &str = "<p> </p> <ul> </ul> <li> <ol> <table> <tr> <td> </td> </table> <pre> </pre> <b> </b> <i> <sup> </sup> <code> </code> \
                          <a\thref=/l> </a> <h1> </h1> <br> <blockquote> </blockquote> é &amp; &";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_order_of_tags_loses_a_word(tags in prop::collection::vec(prop::sample::select(Vec::from_iter(PIECES.split(' '))), 0..30)) {
            let html: String = tags.iter().map(|tag| format!("{tag}Ж")).collect();
            prop_assert_eq!(converted(&html).matches('Ж').count(), tags.len());
        }

        #[test]
        fn broken_markup_never_grows_much(html in "(<|>|/|=|\"|'|&|#|;|!--| |a|é|main|title|pre){0,40}") {
            prop_assert!(converted(&html).len() <= 2 * html.len() + 12);
        }
    }
}
