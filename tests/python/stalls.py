"""Runs a command, and stalls its loop's threads at random moments, to show what the standby thread saves.

    python3 tests/python/stalls.py --per-second 20 -- strehl accept --preset xao --out with
    python3 tests/python/stalls.py --per-second 20 -- strehl accept --preset xao --out without --set loop.standby=false

It stops one thread at a time, as a debugger would, which needs no privilege. Each thread is stalled at the same
rate, so a loop with a standby meets twice as many stalls. The count of stalls goes to standard error.
"""

import argparse
import ctypes
import os
import random
import subprocess
import sys
import time
from pathlib import Path

THREADS = ("strehl-loop", "strehl-standby")
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
# Lets waitpid wait for a thread.
WAIT_FOR_ALL = 0x40000000

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = [ctypes.c_long] * 4


def ptrace(request, thread, signal=0):
    if libc.ptrace(request, thread, 0, signal) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def loop_threads(pid):
    """The ids of the loop's threads. There are none before it starts, or after it ends."""
    try:
        tasks = list(Path(f"/proc/{pid}/task").iterdir())
        return [
            int(task.name)
            for task in tasks
            if (task / "comm").read_text().strip() in THREADS
        ]
    except OSError:
        return []


def stall(thread, length_s):
    """Stops a thread for a while. Returns False if it has ended."""
    try:
        ptrace(PTRACE_SEIZE, thread)
        ptrace(PTRACE_INTERRUPT, thread)
        _, status = os.waitpid(thread, WAIT_FOR_ALL)
        time.sleep(length_s)
        # If a signal stopped the thread before the interrupt did, it is handed on.
        is_for_signal = os.WIFSTOPPED(status) and status >> 16 == 0
        ptrace(PTRACE_DETACH, thread, os.WSTOPSIG(status) if is_for_signal else 0)
    except OSError:
        # A thread that is just ending cannot be seized either.
        time.sleep(0.1)
        if thread in loop_threads(thread):
            raise
        return False
    return True


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--per-second", type=float, default=10, help="stalls of each thread"
    )
    parser.add_argument("--length-us", type=float, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    chance, length_s, stalls = random.Random(options.seed), options.length_us / 1e6, 0
    with subprocess.Popen(options.command) as child:
        while child.poll() is None:
            threads = loop_threads(child.pid)
            mean_pause_s = 1 / (options.per_second * max(len(threads), 1)) - length_s
            time.sleep(max(0, chance.uniform(0.5, 1.5) * mean_pause_s))
            stalls += bool(threads) and stall(chance.choice(threads), length_s)
    print(f"made {stalls} stalls", file=sys.stderr)
    return child.returncode


if __name__ == "__main__":
    sys.exit(main())
