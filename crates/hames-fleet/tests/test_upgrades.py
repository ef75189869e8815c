"""What an earlier release has stored."""

import tempfile
from pathlib import Path

import model
from services import Fleet


def test_a_database_of_version_1_goes_on_without_temporals_history() -> None:
    variables = {"HAMES_MODEL": "scripted", "HAMES_BASE_URL": model.serve()}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        (Path(name) / "secret").write_text("0" * 64)
        with Fleet(Path(name), variables) as fleet:
            fleet.postgres.sql(
                (Path(__file__).parent / "fixtures/fleet-1.sql").read_text()
            )
            fleet.file.write_text("folder = 'work'\n[tenants.acme]\n")
            client = fleet.client(fleet.gateway(), "acme")
            fleet.worker()
            [listed] = client.call("session/list", labels={"team": "a"})
            session = listed["session"]
            assert listed["activity"] == "waiting"
            assert "+1" in client.call("session/diff", session=session)
            for asked in client.call("session/status", session=session)["approvals"]:
                client.call(
                    "approval/answer",
                    session=session,
                    call=asked["call"],
                    answer={"allow": False},
                )
            assert client.call("turn/wait", session=session)["outcome"] == "done"
            again = client.call(
                "turn/start",
                session=session,
                text='call shell {"command": "cat first"}',
                wait=True,
            )
            assert again["ended"]["answer"].strip() == "1"
            assert (
                client.call("session/audit", session=session)["integrity"] == "verified"
            )
            same = fleet.run(
                "batch", "acme", "yearly", "say hello", "--cron", "0 0 1 1 *"
            )
            assert "made the schedule" in same.stdout
