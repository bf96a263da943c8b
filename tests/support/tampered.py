"""`fairmon` with faults that a test switches on by writing files into a directory.

`clock` holds the seconds by which the wall clock is wrong. While `throw` or `hang` exists, every
evaluation does that. While `die-in` names a ledger step, the process is killed just before that
step's transaction would commit.
"""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path
from threading import Thread

import time_machine

from monitor.agent import runner, upkeep
from monitor.cli import main
from monitor.ledger import layout, ledger

switches = Path(sys.argv.pop(1))


def read(name):
    return (switches / name).read_text() if (switches / name).exists() else ""


def follow_clock():
    lead, wrong = time.time() - time.monotonic(), ""
    traveller = time_machine.travel(time.time()).start()
    while True:
        if (wanted := read("clock")) not in (wrong, ""):
            traveller.move_to(time.monotonic() + lead + float(wrong := wanted))
        yield


def keep_following(clock):
    for _ in clock:
        time.sleep(0.1)


def faulty(measure):
    def measured(*arguments):
        while read("hang"):
            time.sleep(0.1)
        if read("throw"):
            raise ZeroDivisionError
        return measure(*arguments)

    return measured


def fatal(step):
    def run(*arguments):
        step(*arguments)
        if read("die-in") == step.__name__:
            os.kill(os.getpid(), signal.SIGKILL)

    return run


clock = follow_clock()
next(clock)
Thread(target=keep_following, args=[clock], daemon=True).start()
runner.measure = faulty(runner.measure)
ledger.expire, ledger.compact = fatal(ledger.expire), fatal(ledger.compact)
layout.recount = fatal(layout.recount)
if read("impatient"):
    upkeep.STUCK_AFTER = timedelta(seconds=5)
main()
