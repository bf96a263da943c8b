"""A model's job, as SQL. The job itself is in `templates/`."""

import json
import math
import re
from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined

from monitor.config.model import Attribute, Model
from monitor.config.root import Kafka
from monitor.config.streams import StreamName
from monitor.config.values import minutes
from monitor.counts import ALL_VERSIONS
from monitor.events import limits, times
from monitor.events.fields import MAY_HOLD_JSON, NOT_A_VALUE, OPENS_JSON, cuts
from monitor.events.identity import ROUNDED
from monitor.events.records import locate
from monitor.events.values import UUID
from monitor.flink import contract, sql
from monitor.flink.client import java_client
from monitor.flink.folding import SPACE, folds_to


def job_sql(model: Model, kafka: Kafka) -> str:
    """For a model that `check_flink_models` has passed."""
    templates = Environment(
        loader=PackageLoader("monitor.flink"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "text": sql.text,
        "double": sql.double,
        "json_paths": sql.json_paths,
        "json_walks": sql.json_walks,
        "remark": json.dumps,
        "minutes": minutes,
    }
    templates.globals |= {
        "model": model,
        "client": java_client(kafka),
        "contract": contract,
        "limits": limits,
        "times": times,
        "locate": locate,
        "folds_to": folds_to,
        "bin_values": _bin_values,
        "columns": {name: _columns(_fields(model, name)) for name in model.streams},
        "holders": {name: _holders(_fields(model, name)) for name in model.streams},
        "cuts": cuts,
        "MAY_HOLD_JSON": MAY_HOLD_JSON,
        "OPENS_JSON": OPENS_JSON,
        "ALL_VERSIONS": ALL_VERSIONS,
        "NOT_A_VALUE": sql.text(NOT_A_VALUE),
        "ROUNDED": ROUNDED,
        "SPACE": SPACE,
        "UUID": UUID,
    }
    return templates.get_template("job.sql").render()


def _fields(model: Model, stream: StreamName) -> list[str]:
    attributes = model.attributes.values() if stream == "predictions" else ()
    return [*model.streams[stream].fields, *(each.field for each in attributes)]


def _columns(fields: Iterable[str]) -> dict[str, str]:
    """A name for each field's column that recalls it, and is safe whatever the field is called."""
    return {
        field: f"f{number}_{re.sub(r'[^A-Za-z0-9]+', '_', field).strip('_')[:30]}"
        for number, field in enumerate(dict.fromkeys(fields), start=1)
    }


def _holders(fields: Iterable[str]) -> dict[str, str]:
    """The paths at which a string may hold a field, outermost first, each with its column."""
    places = (locate(field, in_rows=False) for field in fields)
    starts = {start for at in places if at.place == "$event" for start, _ in cuts(at.path)}
    ordered = sorted(starts, key=lambda start: (start.count("."), start))
    return {start: f"held{number}" for number, start in enumerate(ordered, start=1)}


def _bin_values(attribute: Attribute) -> list[str]:
    """One number from each bin. The agent bins these, and whatever the job took for no number."""
    first = attribute.bins[0]
    below = min(first - 1, math.nextafter(first, -math.inf))
    return [repr(float(value)) for value in (below, *attribute.bins)]
