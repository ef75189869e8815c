"""Reads the items of rustfmt-clean Rust, and finds what a name means in a module."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

CRATES = Path(__file__).resolve().parents[2] / "crates"
COMMENT_OR_LITERAL = re.compile(
    r"""//.*|/\*(?s:.*?)\*/|\bb?r(#*)"(?s:.*?)"\1|"(?s:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'"""
)
KINDS = "struct|enum|union|trait|fn|type|mod|use|impl|static|const"
HEAD = re.compile(
    rf"(pub )?(?:pub\(.*?\) )?(?:(?:async|unsafe|const(?= fn)) )*({KINDS})\b ?(\w*)"
)
FRAGMENT = r"(?:[^,()]|\([^()]*\))+?"


@dataclass(eq=False)
class Item:
    attributes: str
    head: str
    body: str | None
    module: "Module"

    def __post_init__(self) -> None:
        found = HEAD.match(self.head)
        public, self.kind, self.name = found.groups() if found else ("", "", "")
        self.is_hidden = "doc(hidden)" in self.attributes
        self.is_public = bool(public) and not self.is_hidden


@dataclass(eq=False)
class Module:
    parent: "Module | None"
    items: list[Item] = field(default_factory=list)
    children: dict[str, "Module"] = field(default_factory=dict)
    uses: list[tuple[Item, str, list[str]]] = field(default_factory=list)

    def walk(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def find(
        self, name: str, seen: tuple["Module", ...] = ()
    ) -> "Item | Module | None":
        if name in ("self", "super"):
            return self if name == "self" else self.parent
        if name == "crate":
            return self.parent.find(name) if self.parent else self
        if name in self.children:
            return self.children[name]
        if name.startswith("hames_"):
            return crate(name)
        if self in seen:
            return None
        for item in self.items:
            if item.name == name and item.kind not in ("use", "impl"):
                return item
        for _, alias, path in self.uses:
            if alias == name:
                return self.follow(path, (*seen, self))
        for _, alias, path in self.uses:
            source = self.follow(path, (*seen, self)) if alias == "*" else None
            if isinstance(source, Module) and name in source.public_names():
                return source.find(name, (*seen, self))
        return None

    def follow(
        self, path: list[str], seen: tuple["Module", ...] = ()
    ) -> "Item | Module | None":
        found: Item | Module | None = self
        for name in path:
            found = found.find(name, seen) if isinstance(found, Module) else None
        return found

    def public_names(self) -> set[str]:
        names = {
            item.name for item in self.items if item.is_public and item.kind != "use"
        }
        for item, alias, path in self.uses:
            if item.is_public:
                source = self.follow(path) if alias == "*" else None
                names |= (
                    source.public_names() if isinstance(source, Module) else {alias}
                )
        return names


def plain(source: str) -> str:
    """On one line, without comments, and with no punctuation in literals to mislead a search."""

    def replace(found: re.Match[str]) -> str:
        is_comment = found[0].startswith("/")
        return "" if is_comment else re.sub(r"[][(){}<>,;]", "_", found[0])

    text = " ".join(COMMENT_OR_LITERAL.sub(replace, source).split())
    return re.sub(r",? (?=[)\]]|>[,;) ]*(?:[({]|->))|(?<=[(\[]) ", "", text)


def closing(text: str, start: int) -> int:
    """Just past the bracket that closes the first one from `start` on."""
    depth = 0
    for bracket in re.compile(r"[][(){}]").finditer(text, start):
        depth += 1 if bracket[0] in "([{" else -1
        if depth == 0:
            return bracket.end()
    raise ValueError(f"unbalanced brackets in {text[start : start + 80]}")


def split(text: str) -> list[str]:
    """At the commas that are outside all brackets."""
    pieces, depth = [""], 0
    for token in re.findall(r"[-=]>|.", text):
        depth += (token in "([{<") - (token in ")]}>")
        if token == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces if piece.strip()]


def take_attributes(text: str) -> tuple[str, str]:
    end = 0
    while re.compile(r" *#!?\[").match(text, end):
        end = closing(text, end)
    return text[:end], text[end:].lstrip()


def items(text: str, module: Module) -> Iterator[Item]:
    while True:
        attributes, text = take_attributes(text)
        if not text:
            return
        found = HEAD.match(text)
        has_block = not found or found[2] not in ("use", "const", "static", "type")
        end = 0
        while text[end] != ";" and not (has_block and text[end] == "{"):
            end = closing(text, end) if text[end] in "([{" else end + 1
        after = closing(text, end) if text[end] == "{" else end + 1
        body = text[end + 1 : after - 1] if text[end] == "{" else None
        if "cfg(test)" not in attributes:
            yield Item(attributes, text[:end].strip(), body, module)
        text = text[after:]


def paths(tree: str, prefix: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each name that a `use` brings in, or `*`, with its path."""
    start, brace, rest = tree.partition("{")
    start, _, alias = start.partition(" as ")
    path = [*prefix, *filter(None, start.split("::"))]
    if brace:
        for branch in split(rest[:-1]):
            yield from paths(branch, path)
    elif path[-1] == "*":
        yield "*", path[:-1]
    else:
        path = path[:-1] if path[-1] == "self" else path
        yield alias or path[-1], path


def repetitions(text: str) -> Iterator[tuple[str, str | None, str]]:
    """Cuts a macro's rule into plain text, the `$(...)*` that follows it, and that one's separator."""
    while (start := text.find("$(")) >= 0:
        end = closing(text, start)
        star = text.index("*", end)
        yield text[:start], text[start + 2 : end - 1], text[end:star]
        text = text[star + 1 :]
    yield text, None, ""


def expand(definition: str, call: str) -> str:
    """Applies a `macro_rules!` of one rule, whose repetitions are not nested."""

    def pattern(matcher: str) -> str:
        tokens = re.findall(r"\$(\w+):\w+|(\S)", matcher)
        return " ?".join(
            f"(?P<{name}>{FRAGMENT})" if name else re.escape(mark)
            for name, mark in tokens
        )

    def fill(text: str, values: dict[str, str]) -> str:
        return re.sub(r"\$(\w+)", lambda name: values[name[1]].strip(), text)

    end = closing(definition, 0)
    matcher = list(repetitions(definition[:end].strip()[1:-1]))
    template = definition[definition.index("{", end) + 1 : definition.rindex("}")]
    # So that a comma between a type's arguments ends no fragment.
    call = re.sub(r"<[^<>]*>", lambda found: found[0].replace(",", "\0"), call).strip()
    once: dict[str, str] = {}
    rows: list[dict[str, str]] = []
    for fixed, repeated, separator in matcher:
        found = re.match(pattern(fixed), call)
        if not found:
            raise ValueError(f"cannot expand a macro at {call[:80]}")
        once, call = once | found.groupdict(), call[found.end() :].lstrip()
        ending = rf"(?: ?{separator}|(?= ?\)))" if separator else ""
        while repeated and (found := re.match(pattern(repeated) + ending, call)):
            rows.append(found.groupdict())
            call = call[found.end() :].lstrip()
    if call:
        raise ValueError(f"cannot expand a macro at {call[:80]}")
    text = ""
    for fixed, repeated, separator in repetitions(template):
        names = set(re.findall(r"\$(\w+)", repeated or "")) - once.keys()
        own = [row for row in rows if names and names <= row.keys()]
        each = (fill(repeated or "", once | row) for row in own)
        text += fill(fixed, once) + f"{separator} ".join(each)
    return " ".join(text.replace("\0", ",").split())


def read(text: str, folder: Path, module: Module, macros: dict[str, str]) -> Module:
    for item in items(text, module):
        if item.head.startswith("macro_rules!"):
            macros[item.head.split()[-1] + "!"] = item.body or ""
        elif item.head.rpartition("::")[2] in macros:
            definition = macros[item.head.rpartition("::")[2]]
            read(expand(definition, item.body or ""), folder, module, macros)
        elif item.kind == "use":
            tree = item.head.partition("use ")[2]
            module.uses += [(item, name, path) for name, path in paths(tree, [])]
        elif item.kind == "mod":
            inner, source = folder / item.name, item.body
            if source is None:
                file = inner.with_suffix(".rs")
                file = file if file.exists() else inner / "mod.rs"
                source = plain(file.read_text())
            module.children[item.name] = read(source, inner, Module(module), macros)
        module.items.append(item)
    return module


@cache
def crate(name: str) -> Module:
    folder = CRATES / name.replace("_", "-") / "src"
    shared = plain((CRATES / "hames-protocol/src/builder.rs").read_text())
    macros: dict[str, str] = {}
    read(shared, folder, Module(None), macros)
    return read(plain((folder / "lib.rs").read_text()), folder, Module(None), macros)
