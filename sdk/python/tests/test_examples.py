"""Each example, as a user would run it."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[3] / "examples/python"
PRINTS = {
    "first_agent.py": "Bergen: 4 °C and rain\n",
    "stream.py": '[order_status]\n{"status":"lost in transit"}\nOrder 17 is lost, urgent: True\n',
    "approve_later.py": "waiting: refund {'order': 17}\nrefunded order 17 to ada\nrequests: 2\n",
    "coding.py": "asked: write\nhello.txt: hello\n",
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example(name: str) -> None:
    command = [sys.executable, "-W", "default", str(EXAMPLES / name)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if name == "coding.py" and run.returncode and "sandbox" in run.stderr:
        pytest.skip("no sandbox works here")
    assert (run.stdout, run.stderr, run.returncode) == (PRINTS[name], "", 0)
