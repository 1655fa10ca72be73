"""The daemon beside Codex and pi, against one mock. The programs take turns, so drift reaches all alike."""

import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from itertools import pairwise

from tests.bench.drivers import Agentd, Codex, Pi
from tests.bench.peers import cpu_seconds, isolate, memory_megabytes, place, program, stop_checking
from tests.support.lifeline import Lifeline
from tests.support.mock_model import MockModel, calls, say

ROUNDS = int(os.environ.get("ROUNDS", 7))
LONG_REPLY = say("stream " * 20_000, piece=7)
# The least that a program on our libraries can do. It prints the CPU seconds that reading the reply took.
_FLOOR = """\
import sys, time
sys.modules["httpx._main"] = None
import anyio, httpx, msgspec
async def main():
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "hi"}]}
    async with httpx.AsyncClient(verify=False) as client:
        async with client.stream("POST", sys.argv[1] + "/chat/completions", json=body) as response:
            began = time.process_time()
            async for _ in response.stream:
                pass
            print(time.process_time() - began)
anyio.run(main)
"""


def first_turn(driver, mock, where):
    mock.script(say("Hello."))
    began = time.monotonic()
    with driver(where) as running:
        running.prompt("hi")
        running.wait_for_end()
        yield "Spawn to first request, ms", (mock.received[0].time - began) * 1000
        yield "First request, bytes", mock.received[0].size
        yield "Peak memory, MB", memory_megabytes(running.pid)


def tool_steps(driver, mock, where):
    for title, flags in ("One tool step, ms", ()), ("The same with --sandbox off, ms", ("--sandbox", "off")):
        mock.received.clear()
        mock.script(*(calls(driver.shell(f"echo {number}")) for number in range(50)), say("Done."))
        with driver(where, *flags if driver is Agentd else ()) as running:
            running.prompt("hi")
            running.wait_for_end()
        assert len(mock.received) == 51, running.daemon.lines[-4:]
        yield title, statistics.median(b.time - a.time for a, b in pairwise(mock.received)) * 1000


def deltas(driver, mock, where):
    mock.script(say("Hello."), LONG_REPLY)
    with driver(where) as running:
        running.prompt("hi")
        running.wait_for_end()
        before = cpu_seconds(running.pid)
        running.prompt("more")
        running.wait_for_end()
        yield "CPU for 20,000 deltas, ms", (cpu_seconds(running.pid) - before) * 1000


def interrupt(driver, mock, where):
    """After a write, agentd's turn ends only once /undo has a snapshot of it."""
    for title, first in ("Interrupt to turn end, ms", ""), ("The same after a write, ms", "echo x > new; "):
        lifeline = Lifeline(where.cwd)
        mock.script(calls(driver.shell(first + lifeline.polite_command)))
        with driver(where) as running:
            running.prompt("hi")
            lifeline.wait_for_start()
            time.sleep(0.2)
            began = time.monotonic()
            running.interrupt()
            running.wait_for_end()
            # Codex leaves the command running until it exits, so its figure is the turn's end alone.
            if driver is not Codex:
                lifeline.wait_for_end()
            yield title, (time.monotonic() - began) * 1000


def floor():
    with MockModel() as mock, place(mock.url) as where:
        mock.script(LONG_REPLY)
        began = time.monotonic()
        cpu = subprocess.check_output([sys.executable, "-c", _FLOOR, mock.url], cwd=where.cwd, env=where.env)
        yield "Spawn to first request, ms", (mock.received[0].time - began) * 1000
        yield "CPU for 20,000 deltas, ms", float(cpu) * 1000


def main():
    isolate()
    stop_checking()
    drivers = [driver for driver in (Agentd, Pi, Codex) if program(driver.name)]
    chosen = [test for test in (first_turn, tool_steps, deltas, interrupt) if test.__name__ in sys.argv[1:]]
    figures = defaultdict(lambda: defaultdict(list))
    for _ in range(ROUNDS):
        for measure in chosen or (first_turn, tool_steps, deltas, interrupt):
            for driver in drivers:
                with MockModel() as mock, place(mock.url) as where:
                    for title, figure in measure(driver, mock, where):
                        figures[title][driver.name].append(figure)
        for title, figure in floor():
            if title in figures:
                figures[title]["floor"].append(figure)
    for title, by_name in figures.items():
        ours = statistics.median(by_name.pop("agentd"))
        others = {name: statistics.median(values) for name, values in by_name.items()}
        beside = "".join(f"  {name} {value:9,.1f} ({ours / value:.2f} x)" for name, value in others.items())
        print(f"{title:<33} agentd {ours:8,.1f}{beside}")


if __name__ == "__main__":
    main()
