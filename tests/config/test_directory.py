import json

import pytest

from monitor.config.load import load_config
from monitor.errors import ConfigError
from tests.support.lending import loans_model

HOOK = {"webhook": "http://127.0.0.1/hook"}
CARDS = {"models": {"cards": loans_model()}, "notify": [HOOK]}


def load(directory, **files):
    for name, settings in {"cards": CARDS, **files}.items():
        (directory / f"{name}.yaml").write_text(json.dumps(settings))
    return load_config(directory)


def test_the_files_of_a_directory_are_one_config(tmp_path):
    for ignored in (".cards.yaml", "cards.yaml~", "README.md"):
        (tmp_path / ignored).write_text("{")
    (tmp_path / "later.yml").write_text("# Nothing yet.")
    kafka = {"kafka": {"bootstrap_servers": "k:1"}}
    loans = kafka | {"models": {"loans": loans_model()}, "notify": [HOOK]}
    config = load(tmp_path, loans=loans, platform=kafka)
    assert (list(config.models), len(config.notify)) == (["cards", "loans"], 2)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"z": CARDS}, "cards.yaml: models.cards: This is in z.yaml too"),
        ({"a": {"listen": "a:1"}, "b": {"listen": "b:1"}}, "a.yaml: listen: This is in b.yaml"),
        ({"z": {"models": {"z": loans_model(sample=2)}}}, "z.yaml: models.z.sample: "),
        ({"z": {"notify": [HOOK | {"match": {"a": []}}]}}, "z.yaml: notify.0.match.a: "),
        ({"z": {"notify": HOOK}}, "z.yaml: notify: This must be a list"),
        ({"z": {"models": {"z": loans_model(labels={"severity": "x"})}}}, "already use this label"),
        ({"z": {"models": {"z": loans_model(labels={"a-b": "x"})}}}, "letters, digits"),
    ],
)
def test_a_fault_names_its_file(tmp_path, files, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, **files)
