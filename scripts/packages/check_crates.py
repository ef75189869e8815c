"""Checks, without compiling, that each .crate file named holds what its build reads."""

import posixpath
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

CRATES = Path(__file__).resolve().parents[2] / "crates"
INCLUSION = re.compile(
    r'(?:\binclude(?:_str|_bytes)?!\s*\(|#\[path\s*=)\s*("[^"]+"|.*)'
)


def faults(crate: Path) -> Iterator[str]:
    with tarfile.open(crate) as archive:
        files = {
            member.name.partition("/")[2]: content.read()
            for member in archive
            if member.isfile() and (content := archive.extractfile(member))
        }
    source = CRATES / re.sub(r"-\d.*", "", crate.name)
    tracked = subprocess.check_output(["git", "ls-files"], cwd=source, text=True)
    # The fleet's lock file is left out on purpose, and no build needs one.
    wanted_files = {"LICENSE-MIT", "LICENSE-APACHE", *tracked.splitlines()} - {
        "Cargo.lock"
    }
    for name in wanted_files:
        if not (name in files or name.startswith("tests/") or (source / name).is_dir()):
            yield f"{name} is missing"
    for name, text in files.items():
        # A build script only writes inclusions, of files that it makes.
        if not name.endswith(".rs") or name == "build.rs":
            continue
        for wanted in INCLUSION.findall(text.decode()):
            path = posixpath.join(posixpath.dirname(name), wanted.strip('"'))
            if "OUT_DIR" not in wanted and posixpath.normpath(path) not in files:
                yield f"{name} includes {wanted}, which is not in the package"


if __name__ == "__main__":
    crates = [Path(name) for name in sys.argv[1:]]
    found = [f"{crate.name}: {fault}" for crate in crates for fault in faults(crate)]
    if found:
        sys.exit("\n".join(found))
    print(f"{len(crates)} crates hold all that their builds read")
