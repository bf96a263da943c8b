"""Only an unfair model exits with 1."""

import errno
import subprocess
import sys

import pytest

from monitor import cli


class Panic(BaseException):
    pass


@pytest.fixture
def exit_status(tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    path.write_text("g,d\n" + "a,0\nb,1\n" * 100)
    arguments = ["audit", str(path), "--decision", "d=1", "--attribute", "g"]
    monkeypatch.setattr("sys.argv", ["fairmon", *arguments])
    # What a command sets for its process must not outlast the test.
    monkeypatch.setattr("sys.meta_path", [*sys.meta_path])
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    monkeypatch.setattr("os.environ", {})
    for name in ("stdout", "stderr", "excepthook"):
        monkeypatch.setattr(sys, name, getattr(sys, name))

    def run():
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code

    return run


def test_an_unfair_model_exits_with_1(exit_status):
    assert exit_status() == 1


@pytest.mark.parametrize(
    "crash",
    [ZeroDivisionError(), MemoryError(), Panic(), EOFError(), OSError(errno.EPIPE, "Closed")],
    ids=repr,
)
def test_a_crash_exits_with_2(exit_status, monkeypatch, crash):
    def fail(*_):
        raise crash

    monkeypatch.setattr("monitor.offline.audit.audit_report", fail)
    assert exit_status() == 2


HOST = """
import gc, logging, os, signal, sys
def settings():
    levels = [logging.getLogger(name).level for name in ("", "kafka", "httpx", "uvicorn")]
    return levels, gc.get_threshold(), signal.getsignal(signal.SIGTERM), os.umask(0o022)
os.umask(0o022)
before = settings()
import monitor.agent.agent, monitor.cli
from monitor import audit
assert settings() == before
"""


@pytest.mark.slow
def test_a_program_that_imports_the_package_keeps_its_settings():
    subprocess.run([sys.executable, "-c", HOST], check=True)


LOADED = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from monitor.cli import main
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "needed", "unneeded"),
    [
        ("audit a.csv --decision d=1 --attribute g", "monitor.pipeline", {"jinja2", "httpx"}),
        ("run -c absent.yaml", "monitor.agent.agent", {"pygments"}),
    ],
)
def test_a_command_loads_no_library_that_it_does_without(tmp_path, command, needed, unneeded):
    (tmp_path / "a.csv").write_text("g,d\n" + "a,0\nb,1\n" * 100)
    program = [sys.executable, "-c", LOADED, *command.split()]
    loaded = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True).stderr.split()
    assert needed in loaded
    assert not {"pandas", "pyarrow.fs", "python_calamine", *unneeded}.intersection(loaded)
