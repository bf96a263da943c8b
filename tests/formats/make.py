"""Store a small state directory in the current format: `python -m tests.formats.make`.

Run it once for each new format. The archives of released formats are never made again.
"""

import json
import tarfile
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.ledger.schema import MIGRATIONS
from tests.support.agent import Agent
from tests.support.broker import Broker, Message
from tests.support.lending import loans_model, messy_history


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(scratch):
    predictions, outcomes = messy_history(300)
    people = [Message({"id": e["id"], "sex": e["sex"]}, key=e["id"]) for e in predictions]
    for event in predictions:
        event["verdict"] = "approve" if event["age"] < 40 else "deny"
        event.pop("sex", None)
    model = loans_model(people={"topic": "people", "id": "id", "match": "id"})
    model["predictions"]["subject"] = "id"
    sent = {"predictions": ["lost", *predictions, "{"], "outcomes": outcomes, "people": people}
    notify = [{"webhook": "http://127.0.0.1:9/never-answers"}]
    with Broker(scratch / "broker").start() as broker:
        for stream, events in sent.items():
            broker.send(broker.topic(name=stream), events)
        broker.delete_records("predictions", 1)
        with Agent(scratch, broker.address, {"loans": model}, notify=notify).start() as agent:
            agent.until_read(
                predictions=len(predictions) + 1, outcomes=len(outcomes), people=len(people)
            )
            report = agent.until(lambda report: report["incidents"])
            agent.stop()
    waiting = min({e["id"] for e in predictions} - {e["id"] for e in outcomes})
    facts = {"models": {"loans": model}, "notify": notify, "report": report, "waiting": waiting}
    (agent.state / "facts.json").write_text(
        json.dumps(facts | {"now": datetime.now(UTC).isoformat()})
    )
    with tarfile.open(Path(__file__).with_name(f"{len(MIGRATIONS)}.tar.xz"), "w:xz") as archive:
        for file in sorted(agent.state.iterdir()):
            archive.add(file, file.name, filter=anonymous)


if __name__ == "__main__":
    with TemporaryDirectory() as directory, chdir(directory):
        main(Path())  # Relative, since alerts hold the config's path.
