"""Reads a dashboard's JSON and asks Prometheus what Grafana would."""

import json
import re
from operator import itemgetter
from pathlib import Path

import httpx

FOLDER = Path(__file__).parents[2] / "dashboards"
BOARDS = {file.stem: json.loads(file.read_text()) for file in sorted(FOLDER.glob("*.json"))}
CLIENT = httpx.Client(trust_env=False, timeout=60, headers={"Connection": "close"})
LABEL_VALUES = re.compile(r"label_values\((.*), (\w+)\)")
QUERY_RESULT = re.compile(r"query_result\((.*)\)")


def panels(board):
    return [panel for panel in BOARDS[board]["panels"] if panel["type"] != "row"]


def variables(board):
    return {v["name"]: v for v in BOARDS[board]["templating"]["list"] if v["type"] == "query"}


class Viewer:
    """One dashboard, with each variable as chosen, else at its default or first value."""

    def __init__(self, prometheus, board, at=None, **chosen):
        self.url, self.board = f"{prometheus.url}/api/v1", board
        self.when = {"time": at} if at else {}
        self.spelt = {"__rate_interval": "4m", "__range": "3h", "__interval": "1m"}
        self.spelt["segment"] = _spell(chosen.get("segment", ""), as_pattern=False)
        self.options, self.shown = {}, {}
        for name, variable in variables(board).items():
            self.options[name] = options = self._options(variable)
            default = variable.get("current", {}).get("value")
            if name not in chosen and default == "$__all":
                self.spelt[name] = variable["allValue"]
            else:
                first = default if default in options else next(iter(options), "")
                self.shown[name] = chosen.get(name, first)
                self.spelt[name] = _spell(self.shown[name], as_pattern=variable["multi"])

    def series(self, title):
        """What each of a panel's queries finds now, by legend."""
        [panel] = [panel for panel in panels(self.board) if panel["title"] == title]
        return {t["legendFormat"]: self.ask(t["expr"]) for t in panel["targets"]}

    def table(self, title):
        """Its rows, with the columns joined on the labels that they share."""
        (first, rows), *columns = self.series(title).items()
        table = [labels | {first: value} for labels, value in rows]
        for name, cells in columns:
            for labels, value in cells:
                for row in table:
                    if all(row.get(key) == labels.get(key) for key in self._keys(cells, rows)):
                        row |= labels | {name: value}
        [panel] = [panel for panel in panels(self.board) if panel["title"] == title]
        steps = {step["id"]: step["options"] for step in panel["transformations"]}
        for order in steps.get("sortBy", {}).get("sort", ()):
            column = steps["organize"]["renameByName"][order["field"]]
            table.sort(key=itemgetter(column), reverse=order["desc"])
        return table

    def ask(self, expression):
        found = self._get("query", query=self._fill(expression), **self.when)["result"]
        return [(row["metric"], float(row["value"][1])) for row in found]

    @staticmethod
    def _keys(*columns):
        return set.intersection(*({key for row, _ in cells for key in row} for cells in columns))

    def _get(self, path, **params):
        answer = CLIENT.get(f"{self.url}/{path}", params=params)
        assert answer.is_success, answer.text
        return answer.json()["data"]

    def _fill(self, text):
        return re.sub(r"\$(\w+)", lambda match: self.spelt[match[1]], text)

    def _options(self, variable):
        if ranked := QUERY_RESULT.fullmatch(variable["query"]):
            return [value for labels, _ in self.ask(ranked[1]) for value in labels.values()]
        selector, label = LABEL_VALUES.fullmatch(self._fill(variable["query"])).groups()
        return self._get(f"label/{label}/values", **{"match[]": selector})


def _spell(value, *, as_pattern):
    """As Grafana's Prometheus data source does: only multi-value variables become patterns."""
    if isinstance(value, list):
        return f"({'|'.join(_spell(each, as_pattern=True) for each in value)})"
    if as_pattern:
        value = re.sub(r"[\\$^*{}\[\]+?.()|]", r"\\\g<0>", value)
    return value.replace("\\", "\\\\")
