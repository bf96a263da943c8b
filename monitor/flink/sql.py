"""Users' text as Flink SQL: in literals, patterns and JSON paths, and always in ASCII."""

from itertools import product

LONGEST_INDEX = 9
"""Digits. A longer number can only be a key."""


def text(value: str) -> str:
    quoted = value.replace("'", "''")
    if value.isascii() and value.isprintable():
        return f"'{quoted}'"
    spelled = (c if " " <= c <= "~" and c != "\\" else _units(c, "\\") for c in quoted)
    return f"U&'{''.join(spelled)}'"


def double(value: float) -> str:
    return f"CAST('{float(value)!r}' AS DOUBLE)"


def pattern(value: str) -> str:
    """A Java regular expression for just this text."""
    return "".join(c if _is_plain(c) else rf"\x{{{ord(c):x}}}" for c in value)


def json_paths(path: str) -> list[str]:
    """Where a field may be: at one key, or else along its dotted steps. No path is the whole."""
    if not path:
        return [""]
    return list(dict.fromkeys([*_steps(path), *json_walks(path)]))


def json_walks(path: str) -> list[str]:
    return list(map("".join, product(*map(_steps, path.split(".")))))


def _steps(name: str) -> list[str]:
    key = "".join(c if _is_plain(c) else _units(c, r"\u") for c in name)
    is_index = name.isdecimal() and len(name) <= LONGEST_INDEX and name == str(int(name))
    return [f'["{key}"]', *([f"[{name}]"] if is_index else [])]


def _is_plain(character: str) -> bool:
    return character.isascii() and (character.isalnum() or character == "_")


def _units(character: str, escape: str) -> str:
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    return "".join(escape + unit for unit in units)
