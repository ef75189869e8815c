"""Reads from a binary which systems can run it."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# What a manylinux wheel may expect of a system, of the libraries that Rust links.
SYSTEM_LIBRARY = r"(lib(c|m|dl|rt|util|pthread|gcc_s)|ld-linux-[\w-]+)\.so\.\d"


@dataclass
class Platform:
    rust: str
    wheel: str
    npm: dict[str, list[str]]


def inspect(*command: str | Path) -> str:
    english = {**os.environ, "LC_ALL": "C"}
    return subprocess.check_output(command, text=True, env=english)


def platform_of(binary: Path) -> Platform:
    with binary.open("rb") as file:
        magic = file.read(4)
    if magic == b"\x7fELF":
        return linux(inspect("readelf", "--wide", "-h", "-d", "-V", binary))
    if magic == b"\xcf\xfa\xed\xfe":
        arch = inspect("lipo", "-archs", binary).strip()
        return macos(arch, inspect("otool", "-l", binary))
    sys.exit(f"{binary} is not a binary for one Linux or macOS platform")


def linux(headers: str) -> Platform:
    machine = re.search(r"Machine:.*(X86-64|AArch64)", headers)
    if not machine:
        sys.exit("the binary is for neither x86-64 nor arm64")
    arch, cpu = ("x86_64", "x64") if machine[1] == "X86-64" else ("aarch64", "arm64")
    npm = {"os": ["linux"], "cpu": [cpu]}
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", headers)
    if not needed:
        tags = f"manylinux_2_17_{arch}.musllinux_1_1_{arch}"
        return Platform(f"{arch}-unknown-linux-musl", tags, npm)
    refuse([name for name in needed if not re.fullmatch(SYSTEM_LIBRARY, name)])
    minors = [int(minor) for minor in re.findall(r"Name: GLIBC_2\.(\d+)", headers)]
    if "GLIBC_ABI_DT_RELR" in headers:
        minors.append(36)
    tag = f"manylinux_2_{max(17, *minors)}_{arch}"
    return Platform(f"{arch}-unknown-linux-gnu", tag, {**npm, "libc": ["glibc"]})


def macos(arch: str, commands: str) -> Platform:
    needed = re.findall(r"LC_LOAD_DYLIB\n.*\n\s*name (\S+)", commands)
    refuse([name for name in needed if not name.startswith(("/usr/lib/", "/System/"))])
    oldest = re.search(
        r"(?:minos|LC_VERSION_MIN_MACOSX\n.*\n\s*version) (\d+)\.(\d+)", commands
    )
    if not oldest:
        sys.exit("the binary does not say which macOS it needs")
    major, minor = int(oldest[1]), int(oldest[2])
    # From macOS 11, pip knows only whole versions.
    if major >= 11 and minor:
        major, minor = major + 1, 0
    rust, cpu = ("aarch64", "arm64") if arch == "arm64" else ("x86_64", "x64")
    npm = {"os": ["darwin"], "cpu": [cpu]}
    return Platform(f"{rust}-apple-darwin", f"macosx_{major}_{minor}_{arch}", npm)


def refuse(libraries: list[str]) -> None:
    if libraries:
        names = ", ".join(libraries)
        sys.exit(f"the binary needs {names}, which a system may lack; link statically")
