"""Follows a page of the manual as its reader would, in an empty directory beside a clone's files.

| Block | What is done with it |
|---|---|
| `sh` | Each command is run, and must exit with 0. `fairmon run` is given `--once` |
| `text` | The last command must have printed it. `...` stands for lines that are left out |
| `yaml` that starts `# NAME` | It is saved as NAME, and checked by the program that reads it |
| `yaml` that starts `# Add to NAME` | It is merged into NAME, which is checked again |

A comment on the line before a block changes that:

| Comment | Meaning |
|---|---|
| `<!-- exits 1 -->` | The block's last command must exit with that status |
| `<!-- keeps running -->` | The block's last command is a server, and runs until the page ends |
| `<!-- broker -->` | The page's topics are made and filled on the tests' broker |
| `<!-- run by .ci/run -->` | It installs the package under test, so it runs before the tests |
| `<!-- needs Docker -->` | CI has no Docker engine, so only its files are looked for |

A page that needs more than a broker says `<!-- followed by tests/FILE -->`. That file follows it
beside the services that it has started.
"""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML
from typer.testing import CliRunner

from monitor.cli import app
from tests.support.agent import FAIRMON, Served
from tests.support.services import require

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
CHECKERS = {
    "prometheus.yml": ["promtool", "check", "config", "--syntax-only"],
    "alertmanager.yml": ["amtool", "check-config"],
}
TESTED_ELSEWHERE = {
    "deploy/kubernetes/mine/kustomization.yaml",  # tests/deploy/test_kubernetes.py builds it.
    "properties",  # tests/upstreams/test_debezium.py gives these settings to its connector.
}


class Block(NamedTuple):
    comment: str
    language: str
    text: str


def blocks_of(page):
    return [Block(*match) for match in BLOCK.findall(page.read_text())]


def needs_a_service(page):
    signs = ("<!-- broker -->", "<!-- keeps running -->", *(f"\n# {name}" for name in CHECKERS))
    return any(sign in page.read_text() for sign in signs)


def commands_of(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def merged(settings, additions):
    if not (isinstance(settings, dict) and isinstance(additions, dict)):
        return additions
    changed = {key: merged(settings.get(key), value) for key, value in additions.items()}
    return {**settings, **changed}


class Reader(ExitStack):
    """Set these before `follow`, to give a page its surroundings.

    `replacements` maps a page's text, such as an address, to what stands in its place. `programs`
    maps a program's name to a function of its arguments. `on_start` is given a server once it runs.
    """

    def __init__(self, directory, monkeypatch, caplog):
        super().__init__()
        self.monkeypatch, self.caplog = monkeypatch, caplog
        self.replacements, self.programs, self.on_start = {}, {}, lambda served: None
        self.output = ""
        for folder in ("examples", "deploy"):
            shutil.copytree(ROOT / folder, directory / folder)
        monkeypatch.chdir(directory)

    def use_broker(self, broker):
        """Send the tutorial's decisions and their outcomes to fresh topics, in the page's place."""
        self.run(["python", "examples/week.py", "launch"])
        decisions = [json.loads(line) for line in Path("decisions.jsonl").read_text().splitlines()]
        outcomes = [
            {"request_id": event["request_id"], "repaid": event["income"] > 33_000}
            for event in decisions[:1000]
        ]
        self.replacements |= dict.fromkeys(("localhost:9092", "broker:9092"), broker.address)
        for name, events in (("loan-decisions", decisions[:2000]), ("loan-outcomes", outcomes)):
            self.replacements[name] = broker.topic()
            broker.send(self.replacements[name], events)

    def follow(self, page):
        for comment, language, text in blocks_of(page):
            for written, actual in self.replacements.items():
                text = text.replace(written, actual)
            if language == "yaml":
                self.save(text)
            elif language == "text":
                self.compare(text)
            elif language != "sh":
                assert language in TESTED_ELSEWHERE, f"Nothing checks a block of {language!r}."
            elif comment == "needs Docker":
                for command in commands_of(text):
                    assert command[0] == "docker"
                    assert all(
                        Path(word).exists() for word in command if word.startswith("deploy/")
                    )
            elif comment != "run by .ci/run":
                *first, last = commands_of(text)
                for command in first:
                    self.run(command)
                if comment == "keeps running":
                    self.start(last)
                else:
                    self.run(last, status=int(comment[6:]) if comment.startswith("exits ") else 0)

    def save(self, text):
        heading = re.match(r"# (Add to )?(\S+\.ya?ml)", text)
        assert heading, f"A config must start with its file's name:\n{text}"
        path = Path(heading[2])
        if heading[2] in TESTED_ELSEWHERE:
            return
        path.parent.mkdir(exist_ok=True)
        if heading[1]:
            yaml = YAML()
            yaml.dump(merged(yaml.load(path), yaml.load(text)), path)
        else:
            path.write_text(text)
        if checker := CHECKERS.get(path.name):
            require(checker[0], install="prometheus prometheus-alertmanager")
            subprocess.run([*checker, path], check=True)
        elif re.search(r"^ +(topic|path): |\{topic: ", path.read_text(), re.MULTILINE):
            self.run(["fairmon", "check", "--offline", "-c", path.parts[0]])
        # A config with no stream to follow is for a file, and the page's audit of that checks it.

    def compare(self, text):
        parts = (re.escape(" ".join(part.split())) for part in re.split(r"(?m)^ *\.\.\.$", text))
        assert re.search(".*".join(parts), " ".join(self.output.split())), self.output

    def run(self, command, status=0):
        match command:
            case [*words, ">", file]:
                Path(file).write_text(self.run(words))
            case ["cd", directory]:
                self.monkeypatch.chdir(directory)
            case ["python", *arguments]:
                self.monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(arguments[0])
            case ["fairmon", *arguments]:
                if arguments[0] == "run" and "--once" not in arguments:
                    arguments.append("--once")
                self.caplog.clear()
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                self.output = "\n".join([*self.caplog.messages, result.output])
                assert result.exit_code == status, f"{shlex.join(command)}\n{self.output}"
                return result.stdout
            case [name, *arguments]:
                self.programs[name](*arguments)
        return None

    def start(self, command):
        name, *arguments = command
        assert name == "fairmon"
        served = self.enter_context(Served(Path("process").absolute()))
        if arguments[0] == "run":
            self.save(f"# Add to fairmon.yaml\nlisten: {served.address}")
        else:
            arguments += ["--listen", served.address]
        served.launch([FAIRMON, *arguments], served.is_ready)
        self.replacements["localhost:9788"] = served.address
        self.on_start(served)
