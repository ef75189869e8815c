"""What the crate `hames` exports, without hidden items.

What a user must supply in full is on one line, so that adding to it changes that line: the fields of a
closed struct, the variants of a closed enum and the required items of a trait.
"""

import re
from collections.abc import Iterator

from rust_source import Item, Module, closing, crate, items, split, take_attributes

Line = tuple[str, str, Module]
"""A path, what is said of it, and the module in which the types that it names are found."""


def exports(module: Module, prefix: str) -> Iterator[tuple[str, Item]]:
    for name in sorted(module.public_names()):
        found = module.find(name)
        if found is None:
            raise SystemExit(f"cannot find what {prefix}::{name} re-exports")
        if isinstance(found, Module):
            yield from exports(found, f"{prefix}::{name}")
        elif not found.is_hidden:
            yield f"{prefix}::{name}", found


def signature(item: Item) -> str:
    """Without what no caller depends on: the names of parameters, and the values of constants."""
    head = item.head.removeprefix("pub ")
    head = re.sub(rf"\b{item.kind} {item.name}\b", item.kind, head, count=1)
    if item.kind != "fn":
        return head.partition(" = ")[0] if item.kind == "const" else head
    start = head.index("(")
    end = closing(head, start)
    types = (
        re.sub(r"^(mut )?(\w+: )?", "", parameter)
        for parameter in split(head[start + 1 : end - 1])
    )
    return f"{head[:start]}({', '.join(types)}){head[end:]}".rstrip(",")


def derived(item: Item) -> list[str]:
    lists = re.findall(r"derive\((.*?)\)", item.attributes)
    return [name for names in lists for name in split(names)]


def members(item: Item) -> list[tuple[str, str]]:
    return [take_attributes(member) for member in split(item.body or "")]


def of_struct(path: str, item: Item) -> Iterator[Line]:
    fields = members(item)
    public = dict(
        text.removeprefix("pub ").split(": ", 1)
        for attributes, text in fields
        if text.startswith("pub ") and "doc(hidden)" not in attributes
    )
    head = re.sub(r"\((?!pub ).*", "", signature(item))
    if "non_exhaustive" in item.attributes or len(public) < max(len(fields), 1):
        shape = ".."
    else:
        shape = "..Default" if "Default" in derived(item) else ", ".join(sorted(public))
    yield path, f"{head} {{ {shape} }}", Module(None)
    yield from ((f"{path}.{name}", kind, item.module) for name, kind in public.items())


def of_enum(path: str, item: Item) -> Iterator[Line]:
    variants = dict(re.findall(r"(\w+) ?(.*)", text)[0] for _, text in members(item))
    shape = ".." if "non_exhaustive" in item.attributes else ", ".join(sorted(variants))
    yield path, f"{signature(item)} {{ {shape} }}", Module(None)
    for name, rest in variants.items():
        text = f"variant {rest}".replace(", }", " }").strip()
        yield f"{path}::{name}", text, item.module


def of_trait(path: str, item: Item) -> Iterator[Line]:
    own = list(items(item.body or "", item.module))
    required = [one.name for one in own if one.body is None and " = " not in one.head]
    boxed = "#[async_trait] " * ("async_trait" in item.attributes)
    text = f"{boxed}{signature(item)} {{ {', '.join(sorted(required))} }}"
    yield path, text, item.module
    yield from ((f"{path}::{one.name}", signature(one), item.module) for one in own)


def of_impl(block: Item, names: dict[Item, str]) -> Iterator[Line]:
    found = re.fullmatch(r"impl(<.*?>)? (?:(.*) for )?(?:dyn )?(\w+).*", block.head)
    if not found:
        return
    trait, owner = found[2], block.module.find(found[3])
    path = names.get(owner) if isinstance(owner, Item) else None
    inner = list(items(block.body or "", block.module)) if path else []
    if not trait:
        for one in filter(lambda one: one.is_public, inner):
            yield f"{path}::{one.name}", signature(one), block.module
        return
    own = block.module.follow(trait.partition("<")[0].split("::"))
    if isinstance(own, Item):
        # An impl for a type parameter is listed under its trait.
        path = (path if owner else names[own]) if own in names else None
    if path:
        values = [one.head for one in inner if one.kind in ("type", "const")]
        yield path, ", ".join([block.head, *values]), block.module


def lines() -> Iterator[str]:
    exported = list(exports(crate("hames"), "hames"))
    names = {item: path for path, item in exported}
    kinds = {"struct": of_struct, "enum": of_enum, "trait": of_trait}
    found: list[Line] = []
    for path, item in exported:
        if item.kind in kinds:
            found += kinds[item.kind](path, item)
        else:
            found.append((path, signature(item), item.module))
        found += [(path, f"impl {name}", Module(None)) for name in derived(item)]
    for name in ("hames", "hames_kernel", "hames_protocol"):
        for module in crate(name).walk():
            for block in module.items:
                if block.kind == "impl" and not block.is_hidden:
                    found += of_impl(block, names)
    for path, text, module in found:
        for named in re.findall(r"(?:\b[a-z_]+::)*\b[A-Z]\w*", text):
            used = module.follow(named.split("::"))
            if isinstance(used, Item) and used not in names:
                raise SystemExit(
                    f"{path} names {named}, which `hames` does not export; "
                    "export that, or hide this with #[doc(hidden)]"
                )
        # Neither an import nor writing out a derived trait changes a line.
        text = re.sub(r"\b[a-z_]+::", "", text)
        yield f"{path}: " + re.sub(r"^(impl .*) for \w+", r"\1", text)
