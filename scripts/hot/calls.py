"""Finds which functions of a program run, in all its threads and children. Linux on x86-64 only.

Each function of a copy begins with a breakpoint, which is taken out when it is first met.
"""

import ctypes
import os
import re
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

libc = ctypes.CDLL(None)
libc.ptrace.argtypes = [ctypes.c_long] * 4
libc.ptrace.restype = ctypes.c_long
TRACE_ME, PEEK, PEEK_REGISTER, POKE, POKE_REGISTER, GO_ON = 0, 1, 3, 4, 6, 7
SET_OPTIONS, FORKS_THREADS_AND_EXECS, END_WITH_TRACER = 0x4200, 0x1E, 0x100000
INSTRUCTION_POINTER, BREAKPOINT, THREADS_TOO = 16 * 8, 0xCC, 0x40000000


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


class Traced:
    def __init__(self, binary: Path, copy: Path) -> None:
        self.copy, self.code = copy, binary.read_bytes()
        text = re.search(r" \.text +\w+ +(\w+) (\w+)", output("readelf", "-SW", binary))
        assert text
        shift = int(text[1], 16) - int(text[2], 16)
        # By offset in the file. Symbols without a size may be labels inside an instruction.
        symbols = re.findall(
            r"^(\w+) (\w+) [tT] (.+)", output("nm", "-S", binary), re.MULTILINE
        )
        self.names: dict[int, list[str]] = {}
        self.sizes = {name: int(size, 16) for _, size, name in symbols}
        for address, _, name in symbols:
            self.names.setdefault(int(address, 16) - shift, []).append(name)
        patched = bytearray(self.code)
        for offset in self.names:
            patched[offset] = BREAKPOINT
        copy.write_bytes(patched)
        copy.chmod(0o755)

    def offset(self, thread: int, address: int) -> int:
        for line in Path(f"/proc/{thread}/maps").read_text().splitlines():
            start, end, _, offset = line.replace("-", " ", 1).split()[:4]
            if int(start, 16) <= address < int(end, 16):
                return address - int(start, 16) + int(offset, 16)
        raise LookupError(address)

    def run(self, become: Callable[[], object]) -> set[str]:
        """`become` runs in a child, and must exec the copy. Returns when all its descendants have ended."""
        if (child := os.fork()) == 0:
            libc.ptrace(TRACE_ME, 0, 0, 0)
            become()
        os.waitpid(child, 0)
        libc.ptrace(SET_OPTIONS, child, 0, FORKS_THREADS_AND_EXECS | END_WITH_TRACER)
        libc.ptrace(GO_ON, child, 0, 0)
        called: set[str] = set()
        alive = {child}
        while alive:
            thread, status = os.waitpid(-1, THREADS_TOO)
            alive.add(thread)
            if not os.WIFSTOPPED(status):
                alive.remove(thread)
                if thread == child and status:
                    raise RuntimeError(f"the program failed with wait status {status}")
                continue
            if status >> 8 == signal.SIGTRAP:
                at = libc.ptrace(PEEK_REGISTER, thread, INSTRUCTION_POINTER, 0) - 1
                offset = self.offset(thread, at)
                called.update(self.names[offset])
                word = libc.ptrace(PEEK, thread, at, 0)
                libc.ptrace(POKE, thread, at, word & ~0xFF | self.code[offset])
                libc.ptrace(POKE_REGISTER, thread, INSTRUCTION_POINTER, at)
            stop = os.WSTOPSIG(status)
            ours = stop in (signal.SIGTRAP, signal.SIGSTOP)
            libc.ptrace(GO_ON, thread, 0, 0 if ours else stop)
        return called
