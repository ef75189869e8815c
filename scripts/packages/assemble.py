"""Adds a binary to each SDK's package. scripts/package runs this.

In both, the command is the binary itself, so no interpreter starts before it.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from binary_platform import Platform, platform_of
from notices import ROOT, write_notices

GENERATED = {
    "man": "share/man/man1/hames.1",
    "bash": "share/bash-completion/completions/hames",
    "zsh": "share/zsh/site-functions/_hames",
    "fish": "share/fish/vendor_completions.d/hames.fish",
}
WHEEL_FILES = """
[tool.hatch.build.targets.wheel.shared-scripts]
"bin/hames" = "hames"

[tool.hatch.build.targets.wheel.shared-data]
"share" = "share"
"""


def run(*command: str | Path, cwd: Path = ROOT) -> str:
    return subprocess.check_output(command, cwd=cwd, text=True).strip()


def common_version(binary: Path) -> str:
    python = tomllib.loads((ROOT / "sdk/python/pyproject.toml").read_text())
    npm = json.loads((ROOT / "sdk/typescript/package.json").read_text())
    version = run(binary, "--version").removeprefix("hames ")
    if not version == python["project"]["version"] == npm["version"]:
        sys.exit(f"the binary's version, {version}, is not both SDKs'; build it again")
    return version


def gather(binary: Path, platform: Platform, shared: Path) -> None:
    """Lays out what every package holds, as under /usr/local."""
    (shared / "bin").mkdir(parents=True)
    shutil.copyfile(binary, shared / "bin/hames")
    (shared / "bin/hames").chmod(0o755)
    for kind, path in GENERATED.items():
        (shared / path).parent.mkdir(parents=True)
        (shared / path).write_text(run(binary, "generate", kind) + "\n")
    for licence in ROOT.glob("LICENSE-*"):
        shutil.copy(licence, shared)
    write_notices(shared, platform.rust)


def wheel(shared: Path, platform: Platform, stage: Path) -> Path:
    caches = shutil.ignore_patterns(".*", "__pycache__", "dist", "LICENSE-*")
    shutil.copytree(ROOT / "sdk/python", stage, ignore=caches)
    shutil.copytree(shared, stage, dirs_exist_ok=True)
    with (stage / "pyproject.toml").open("a") as project:
        project.write(WHEEL_FILES)
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=stage)
    (untagged,) = stage.glob("dist/*.whl")
    retag = ["-m", "wheel", "tags", "--platform-tag", platform.wheel]
    return untagged.with_name(run(sys.executable, *retag, untagged))


def npm_package(shared: Path, platform: Platform, stage: Path) -> Path:
    sdk = ROOT / "sdk/typescript"
    shutil.copytree(shared, stage)
    shutil.copy(sdk / "README.md", stage)
    run(sdk / "node_modules/.bin/tsc", "--outDir", stage / "dist", cwd=sdk)
    manifest = json.loads((sdk / "package.json").read_text())
    del manifest["scripts"], manifest["devDependencies"]
    manifest["files"] += ["bin", "share", "LICENSE-*"]
    manifest |= {"bin": {"hames": "bin/hames"}, **platform.npm}
    (stage / "package.json").write_text(json.dumps(manifest, indent=2) + "\n")
    return stage / run("npm", "pack", "--silent", cwd=stage)


def main(binary: Path, folder: Path) -> None:
    platform = platform_of(binary)
    version = common_version(binary)
    name = f"hames-{version}-{platform.rust}"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        shared = Path(scratch, name)
        gather(binary, platform, shared)
        python = wheel(shared, platform, Path(scratch, "python"))
        print(shutil.move(python, folder / python.name))
        npm = npm_package(shared, platform, Path(scratch, "npm"))
        print(shutil.move(npm, folder / f"{name}.npm.tgz"))
        print(shutil.make_archive(str(folder / name), "gztar", scratch, name))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
