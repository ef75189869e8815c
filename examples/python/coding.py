"""The coding agent, in a scratch folder, with this program approving each change."""

import tempfile
from pathlib import Path

from hames import Hames
from hames.protocol import Approval


def approve(approval: Approval) -> bool:
    print("asked:", approval["tool"])
    return approval["tool"] == "write"


with tempfile.TemporaryDirectory() as folder, Hames() as hames:
    session = hames.create(
        profile="coding", folder=folder, config={"mode": "ask"}, approve=approve
    )
    session.run("Create hello.txt containing the word hello.")
    print("hello.txt:", Path(folder, "hello.txt").read_text())
