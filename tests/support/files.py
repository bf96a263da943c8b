"""What a file's reader hands on, as plain rows."""

from monitor.config.root import Files
from monitor.config.streams import Time
from monitor.sources.files.source import read_file


def cells(parts):
    return [
        {name: cell or "" for name, cell in row.items()}
        for part in parts
        for row in part.table.to_pylist()
    ]


def read(path, fields=None, *, time=None, format=None, **settings):
    times = [Time(field=time, format=format)] if time else []
    return list(read_file(path, Files(**settings), fields=fields, times=times))


def saved(folder, content, name="events.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
