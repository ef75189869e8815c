"""Stands in for Harbor's Docker environment: a folder is the root, with this machine's programs in it."""

import asyncio
import shutil
from pathlib import Path
from typing import override

from harbor.environments.base import BaseEnvironment, ExecResult


class Folder(BaseEnvironment):
    @staticmethod
    @override
    def type() -> str:
        return "folder"

    @override
    def _validate_definition(self) -> None:
        """It has none."""

    def _at(self, path: str) -> Path:
        return self.trial_paths.trial_dir / "root" / path.lstrip("/")

    @override
    async def start(self, force_build: bool) -> None:
        for folder in ("app", "tmp", "root", "logs/agent", "logs/verifier", "logs/artifacts"):
            self._at(folder).mkdir(parents=True)

    @override
    async def stop(self, delete: bool) -> None:
        await self.exec("HAMES_HOME=/installed-agent/home /installed-agent/hames daemon stop")
        shutil.rmtree(self._at("/"))

    @override
    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        shutil.copyfile(source_path, self._at(target_path))

    @override
    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        shutil.copytree(source_dir, self._at(target_dir), dirs_exist_ok=True)

    @override
    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        shutil.copyfile(self._at(source_path), target_path)

    @override
    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        shutil.copytree(self._at(source_dir), target_dir, dirs_exist_ok=True)

    @override
    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        # As with `docker exec`, what a command starts outlives it, and a cancelled one runs on.
        words = ["bwrap", "--bind", str(self._at("/")), "/", "--dev", "/dev", "--bind", "/proc", "/proc"]
        for folder in ("/usr", "/bin", "/lib", "/lib64", "/etc"):
            words += ["--ro-bind-try", folder, folder]
        words += ["--chdir", cwd or "/app", "bash", "-c", command]
        variables = {"PATH": "/usr/bin:/bin", "HOME": "/root", **(self._merge_env(env) or {})}
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*words, env=variables, stdout=pipe, stderr=pipe)
        stdout, stderr = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=await process.wait())
