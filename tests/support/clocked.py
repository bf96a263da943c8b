"""`fairmon` with its wall clock started at the time in the first argument."""

import socket
import sys
from datetime import datetime
from importlib.metadata import entry_points

import time_machine

time_machine.travel(datetime.fromisoformat(sys.argv.pop(1))).start()
socket.gethostname = lambda: "agent-host"
[command] = entry_points(group="console_scripts", name="fairmon")
command.load()()
