"""Keeps a `hames serve` running beside the board. In production, that is a service manager's job."""

import logging
import os
import secrets
import subprocess
import threading
import time

from hames import errors

log = logging.getLogger("shipments")
# Ends hames when the board ends, in whatever way. SIGKILL leaves its turns open for the next start, where a gentler
# signal would interrupt them.
WATCHDOG = ["sh", "-c", 'read -r _; kill -9 "$0"']


class Server:
    def __init__(self, port: int) -> None:
        self.token = secrets.token_urlsafe(32)
        self.address = f"http://127.0.0.1:{port}"
        self._start()
        threading.Thread(target=self._keep, daemon=True).start()

    def _start(self) -> None:
        command = [os.environ.get("HAMES_BIN") or "hames", "serve", "--http", self.address.removeprefix("http://")]
        variables = os.environ | {"HAMES_TOKEN": self.token}
        hames = self._hames = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, start_new_session=True)
        self._watchdog = subprocess.Popen([*WATCHDOG, str(hames.pid)], stdin=subprocess.PIPE, start_new_session=True)
        if not hames.stdout or not (address := hames.stdout.readline().decode().strip()):
            self._wait()
            raise errors.Unreachable("hames did not start, for the reason above; --hames-port chooses its port")
        self.address = address
        log.info("hames is on port %s, as process %d", address.rpartition(":")[2], hames.pid)

    def _wait(self) -> int:
        status = self._hames.wait()
        self._watchdog.kill()
        self._watchdog.wait()
        return status

    def _keep(self) -> None:
        while True:
            log.warning("hames exited with status %d; starting it again", self._wait())
            time.sleep(0.5)
            try:
                self._start()
            except (errors.Unreachable, OSError) as error:
                log.error("%s", error)
