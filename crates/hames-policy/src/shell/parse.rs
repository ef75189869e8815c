//! Finds the simple commands in a script, including those that other commands are handed as text.

use tree_sitter::{Node, Parser};

/// Beyond these, a script is not parsed, and counts as one that cannot be judged.
const MAX_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 8;
const MAX_WRAPPED_WORDS: usize = 64;

const SHELLS: &[&str] = &["bash", "sh", "dash", "zsh", "ksh", "ash", "fish", "su", "script"];
/// Their arguments are a script.
const EVALUATORS: &[&str] = &["eval", "trap", "watch"];
/// Somewhere in their arguments a command starts.
pub const WRAPPERS: &[&str] = &[
    "builtin", "busybox", "chronic", "chrt", "command", "coproc", "doas", "env", "exec", "find", "flock",
    "ionice", "nice", "nohup", "parallel", "setsid", "stdbuf", "strace", "sudo", "taskset", "time",
    "timeout", "unbuffer", "xargs",
];

/// A word with its quotes removed. `None` if only running the script would tell what it is.
pub type Word = Option<String>;

#[derive(Debug, PartialEq)]
pub struct Simple {
    /// The variables that are set for it.
    pub settings: Vec<Word>,
    pub words: Vec<Word>,
    /// It is a guess at what a wrapper such as `sudo` runs, and not written as a command of its own.
    pub wrapped: bool,
}

#[derive(Debug, Default)]
pub struct Script {
    pub commands: Vec<Simple>,
    /// It may run commands that are not among those.
    pub is_opaque: bool,
    /// It writes to a file, or sets a variable that later commands go by.
    pub has_side_effects: bool,
}

pub fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

impl Script {
    pub fn parse(text: &str) -> Self {
        let mut script = Self::default();
        script.add(text, 0);
        script
    }

    fn add(&mut self, text: &str, nesting: usize) {
        let mut parser = Parser::new();
        // The grammar splits a word at an escaped line break, and takes some controls for spaces. The shell does neither.
        let joins_words = text.match_indices("\\\n").any(|(at, _)| !text[..at].ends_with([' ', '\t']));
        self.is_opaque |= joins_words || text.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
        let fits = text.len() <= MAX_BYTES
            && nesting <= MAX_NESTING
            && parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok();
        let Some(tree) = fits.then(|| parser.parse(text, None)).flatten() else {
            self.is_opaque = true;
            return;
        };
        self.is_opaque |= tree.root_node().has_error();
        let mut pending = vec![tree.root_node()];
        while let Some(node) = pending.pop() {
            self.visit(node, text, nesting);
            pending.extend(children(node).into_iter().rev());
        }
    }

    fn visit(&mut self, node: Node, text: &str, nesting: usize) {
        let source = &text[node.byte_range()];
        match node.kind() {
            "command" => {
                let (mut settings, mut words) = (Vec::new(), Vec::new());
                let redirects =
                    node.parent().filter(|parent| parent.kind() == "redirected_statement").map(children);
                for child in children(node)
                    .into_iter()
                    .chain(redirects.into_iter().flatten().filter(|other| *other != node))
                {
                    match child.kind() {
                        "variable_assignment" => settings.push(word(child, text)),
                        // The grammar takes the arguments after a redirection for further targets.
                        "file_redirect" => {
                            words.extend(targets(child).into_iter().skip(1).map(|extra| word(extra, text)))
                        }
                        "heredoc_redirect" => words.extend(
                            child
                                .children_by_field_name("argument", &mut child.walk())
                                .map(|extra| word(extra, text)),
                        ),
                        "herestring_redirect" | "comment" => {}
                        _ => words.push(word(child, text)),
                    }
                }
                self.command(Simple { settings, words, wrapped: false }, nesting);
            }
            "file_redirect" => {
                let (operator, target) = (
                    source.trim_start_matches(|c: char| c.is_ascii_digit()),
                    targets(node).first().and_then(|target| word(*target, text)),
                );
                let is_harmless = |target: &str| {
                    target == "/dev/null"
                        || (operator.starts_with(">&") && (target == "-" || target.parse::<u8>().is_ok()))
                };
                let only_reads = operator.starts_with('<')
                    && !operator.starts_with("<>")
                    && target.as_ref().is_some_and(|target| !target.starts_with("/dev/"));
                self.has_side_effects |= !only_reads && !target.as_deref().is_some_and(is_harmless);
                // After a list or pipeline, such arguments belong to a command that is not this node's sibling.
                let is_placed = node.parent().is_some_and(|parent| {
                    parent.kind() == "command" || parent.child(0).is_some_and(|body| body.kind() == "command")
                });
                self.is_opaque |= targets(node).len() > 1 && !is_placed;
            }
            "variable_assignment" if node.parent().is_some_and(|parent| parent.kind() == "command") => {}
            "variable_assignment"
            | "declaration_command"
            | "unset_command"
            | "function_definition"
            | "for_statement" => self.has_side_effects = true,
            // Arithmetic and some expansions evaluate the text of variables.
            "arithmetic_expansion" | "subscript" => self.has_side_effects = true,
            "expansion" => {
                self.has_side_effects |= source.contains(['=', '@', '!']);
                self.is_opaque |= source.contains('`') || source.contains("@P");
            }
            "command_substitution" if source.starts_with('`') && source.contains('\\') => {
                self.is_opaque = true
            }
            "heredoc_body" => {
                let start = node
                    .parent()
                    .map(children)
                    .unwrap_or_default()
                    .into_iter()
                    .find(|start| start.kind() == "heredoc_start");
                let is_quoted =
                    start.is_some_and(|start| text[start.byte_range()].contains(['\'', '"', '\\']));
                let parsed =
                    children(node).iter().filter(|part| part.kind() == "command_substitution").count();
                self.is_opaque |=
                    !is_quoted && (source.contains('`') || source.matches("$(").count() > parsed);
            }
            _ => {}
        }
    }

    fn command(&mut self, simple: Simple, nesting: usize) {
        let Simple { words, wrapped, .. } = &simple;
        let (name, arguments) = words
            .split_first()
            .map_or((None, &[][..]), |(name, arguments)| (name.as_deref().map(program), arguments));
        let is_option = |word: &Word| word.as_ref().is_some_and(|word| word.starts_with('-'));
        match name {
            None => self.is_opaque |= !wrapped,
            Some(name) if SHELLS.contains(&name) || name == "source" || (name == "." && !wrapped) => {
                let flag = arguments.iter().position(|word| {
                    is_option(word)
                        && word.as_ref().is_some_and(|word| word.contains('c') && !word.starts_with("--"))
                });
                let operand = arguments[flag.map_or(0, |at| at + 1)..].iter().find(|word| !is_option(word));
                match (flag, operand) {
                    (Some(_), Some(Some(script))) => self.add(script, nesting + 1),
                    // A script's file is a program like any other. Its standard input could be anything.
                    (None, Some(Some(file)))
                        if !file.starts_with("/dev/") && !arguments.contains(&Some("-s".into())) => {}
                    _ => self.is_opaque = true,
                }
            }
            Some(name) if EVALUATORS.contains(&name) => {
                let script = arguments.iter().skip_while(|word| is_option(word)).take(if name == "trap" {
                    1
                } else {
                    usize::MAX
                });
                match script.cloned().collect::<Option<Vec<_>>>() {
                    Some(words) => self.add(&words.join(" "), nesting + 1),
                    None => self.is_opaque = true,
                }
            }
            Some("alias" | "hash" | "enable") => self.is_opaque |= !wrapped,
            Some("git") => {
                self.is_opaque |=
                    arguments.iter().flatten().any(|word| word.to_lowercase().starts_with("alias."))
            }
            _ => {}
        }
        if let Some(name) =
            name.filter(|name| !wrapped && WRAPPERS.iter().chain(&["watch"]).any(|wrapper| wrapper == name))
        {
            let splits = name == "env"
                && arguments
                    .iter()
                    .flatten()
                    .any(|word| word.starts_with("-S") || word.starts_with("--split"));
            self.is_opaque |= splits || arguments.len() > MAX_WRAPPED_WORDS;
            for start in 0..arguments.len().min(MAX_WRAPPED_WORDS) {
                let mut words = arguments[start..].to_vec();
                // These add arguments of their own.
                words.extend(matches!(name, "xargs" | "parallel").then_some(None));
                self.command(Simple { settings: Vec::new(), words, wrapped: true }, nesting);
            }
        }
        self.commands.push(simple);
    }
}

fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

fn targets(redirect: Node) -> Vec<Node> {
    redirect.children_by_field_name("destination", &mut redirect.walk()).collect()
}

fn word(node: Node, text: &str) -> Word {
    let source = &text[node.byte_range()];
    let (mut quote, mut escaped) = (None, false);
    for c in source.chars() {
        match (c, quote) {
            _ if std::mem::take(&mut escaped) => {}
            ('\'' | '"', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            (_, Some('\'')) => {}
            ('\\', _) => escaped = true,
            ('$' | '`', _) | ('*' | '?' | '[' | '(', None) => return None,
            ('{', None) if source != "{}" => return None,
            _ => {}
        }
    }
    <[String; 1]>::try_from(shlex::split(source)?).ok().map(|[word]| word)
}
