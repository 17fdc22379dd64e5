"""Stalls a running loop's threads at random moments, to see what its standby thread saves.

    strehl accept --preset xao --out stalled &
    sudo python3 tests/python/stalls.py $! --per-second 10 --length-us 2000

It finds the cores of the loop's thread and of its standby, and takes one of them at a time with a real-time
priority. Each of those cores is stalled at the same rate, so a loop with a standby meets twice as many stalls.
It ends when the loop does, and prints how many stalls it made on each core.
"""

import argparse
import os
import random
import time
from collections import Counter
from pathlib import Path

THREADS = ("strehl-loop", "strehl-standby")
ABOVE_THE_LOOP = 99


def loop_cores(pid):
    """The cores to which the loop's threads are pinned. There are none before it starts, or after it ends."""
    cores = []
    try:
        for task in Path(f"/proc/{pid}/task").iterdir():
            if (task / "comm").read_text().strip() in THREADS:
                cores.append(os.sched_getaffinity(int(task.name)))
    except OSError:
        return []
    return [min(allowed) for allowed in cores] if all(len(allowed) == 1 for allowed in cores) else []


def stall(core, after_s, length_s):
    """Sleeps on the core, and then keeps it. A timer wakes this process, so the moment owes nothing to the loop."""
    os.sched_setaffinity(0, {core})
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(ABOVE_THE_LOOP))
    time.sleep(after_s)
    end = time.perf_counter() + length_s
    while time.perf_counter() < end:
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pid", type=int, help="the process of the loop")
    parser.add_argument("--per-second", type=float, default=10, help="stalls of each core")
    parser.add_argument("--length-us", type=float, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, counts, home = random.Random(options.seed), Counter(), os.sched_getaffinity(0)
    while not (cores := loop_cores(options.pid)) and Path(f"/proc/{options.pid}/task").exists():
        time.sleep(0.01)
    length_s = options.length_us / 1e6
    while cores:
        mean_pause_s = 1 / (options.per_second * len(cores)) - length_s
        core = chance.choice(cores)
        stall(core, chance.uniform(0.5, 1.5) * mean_pause_s, length_s)
        counts[core] += 1
        os.sched_setaffinity(0, home - set(cores) or home)
        cores = loop_cores(options.pid)
    print("stalls on each core:", dict(counts))


if __name__ == "__main__":
    main()
