"""Gathers the licences of what others wrote and the binary holds."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
NOTICE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
FONT = ROOT / "web/node_modules/@fontsource-variable/inter/LICENSE"
MUSL = Path("/usr/share/doc/musl/copyright")
PREFACE = """The hames binary holds these works, under these terms. Each crate is unchanged,
and its source is in Cargo's public registry, under its name and version."""


def output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def read(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace").strip()


def mit(holder: str) -> str:
    terms = read(ROOT / "LICENSE-MIT")
    return re.sub("Copyright .*", lambda _: f"Copyright (c) {holder}", terms, count=1)


def linked_crates(target: str) -> list[dict[str, Any]]:
    # Unlike the metadata, the tree leaves out what only tests or unused features need.
    flags = "--locked --package hames --edges normal,no-proc-macro --prefix none"
    tree = output("cargo", "tree", *flags.split(), "--target", target)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    flags = "--locked --format-version 1 --filter-platform"
    crates = json.loads(output("cargo", "metadata", *flags.split(), target))["packages"]
    return [
        crate
        for crate in crates
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked
    ]


def terms_of(crate: dict[str, Any]) -> list[str]:
    """Also those in its folders, where the C that it bundles has its own."""
    folder = Path(crate["manifest_path"]).parent
    found = [
        read(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and path.suffix != ".rs"
        and any(map(NOTICE.match, path.relative_to(folder).parts))
    ]
    if any(NOTICE.match(path.name) for path in folder.iterdir()):
        return found
    offered = re.split(" OR |/", crate["license"] or "")
    if "MIT" in offered:
        authors = ", ".join(crate["authors"]) or f"the authors of {crate['name']}"
        return [mit(authors), *found]
    if "Apache-2.0" in offered:
        return [read(ROOT / "LICENSE-APACHE"), *found]
    sys.exit(f"{crate['name']} comes without its licence's text; add it in {__file__}")


def works(target: str) -> Iterator[tuple[str, str]]:
    for crate in linked_crates(target):
        for terms in terms_of(crate):
            yield f"{crate['name']} {crate['version']} ({crate['license']})", terms
    yield "The web page's libraries", read(ROOT / "crates/hames-web/dist/licences.txt")
    yield "Inter, the web page's font", read(FONT)
    yield "LiteLLM's price table, the source of the catalogue", mit("2023 Berri AI")
    if target.endswith("musl"):
        if not MUSL.exists():
            sys.exit(
                f"a static binary needs musl's licence, {MUSL}; install musl-tools"
            )
        yield "musl", read(MUSL)


def write_notices(folder: Path, target: str) -> None:
    # Many copies of a licence differ only in their white space.
    users: dict[str, tuple[list[str], str]] = {}
    for work, terms in works(target):
        users.setdefault("".join(terms.split()), ([], terms))[0].append(work)
    parts = [PREFACE]
    for names, terms in users.values():
        parts.append("\n".join(dict.fromkeys(names)) + "\n\n" + terms)
    text = f"\n\n{'=' * 80}\n".join(parts) + "\n"
    (folder / "LICENSE-THIRD-PARTY").write_text(text, "utf-8")
    rust = Path(output("rustc", "--print", "sysroot").strip())
    library = rust / "share/doc/rust/COPYRIGHT-library.html"
    (folder / "LICENSE-RUST-LIBRARY.html").write_bytes(library.read_bytes())
