"""Each client scenario of the official MCP conformance suite, in each revision that it names."""

import re
import subprocess
import sys

import pytest

from conftest import HERE, World

SUITE = HERE / "node_modules/.bin/conformance"
LACKING = {
    "auth/client-credentials-jwt": "hames signs no client assertions",
    "auth/enterprise-managed-authorization": "hames exchanges no identity provider's tokens",
    "auth/dpop": "hames has only bearer tokens",
    "auth/wif-jwt-bearer": "hames has no workload identity federation",
    "sep-2640": "hames loads no skills from servers",
}


def scenarios() -> list[object]:
    listed = re.findall(r"- (\S+) \[(.*)\]", subprocess.check_output([SUITE, "list", "--client"], text=True))
    assert len(listed) == 48
    return [
        pytest.param(
            name,
            revision,
            marks=[
                pytest.mark.xfail(reason=why, strict=True) for start, why in LACKING.items() if name.startswith(start)
            ],
        )
        for name, revisions in listed
        for revision in revisions.split(",")
    ]


@pytest.mark.parametrize(("scenario", "revision"), scenarios())
def test_scenario(world: World, scenario: str, revision: str) -> None:
    world.env["HAMES_BIN"] = str(world.link("hames"))
    client = f"{sys.executable} {HERE / 'mcp_client.py'}"
    version = [] if revision == "extension" else ["--spec-version", revision]
    command = [str(SUITE), "client", "--command", client, "--scenario", scenario, "--timeout", "60000", *version]
    run = subprocess.run(command, env=world.env, cwd=world.project, capture_output=True, text=True, check=False)
    assert run.returncode == 0 and re.search(r"Passed: ([1-9]\d*)/\1, 0 failed, 0 warnings", run.stderr), run.stderr
