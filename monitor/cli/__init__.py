"""The `fairmon` command. A command imports what it needs when it runs, so `--help` is quick."""

from monitor.cli.main import app, main

__all__ = ["app", "main"]
