"""Only an unfair model exits with 1."""

import errno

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
    monkeypatch.setattr("monitor.agent.agent.run_lean", lambda: None)
    monkeypatch.setattr("os.environ", {})
    for name in ("stdout", "stderr", "excepthook"):
        monkeypatch.setattr(cli.sys, name, getattr(cli.sys, name))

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
