"""What settles a file that can be read in more than one way."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from monitor.config.values import Name, Settings


class Files(Settings):
    encoding: Name = "utf-8"
    """Of CSV and JSON files, such as cp1252 or utf-16."""
    delimiter: Annotated[str, Field(pattern=r"^[\t !#-~]$")] | None = None
    """Between the cells of a CSV file. A comma, semicolon, tab or bar needs no setting."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for numbers such as 1,234 that can be read both ways."""
    columns: tuple[Name, ...] = ()
    """The names of all columns, in order, for a CSV file or a sheet without a header."""
    sheet: Name | None = None
    """The sheet of a workbook."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except (LookupError, ValueError):
            raise ValueError(
                f"{name!r} is not an encoding. Use one such as utf-8, cp1252 or utf-16."
            ) from None
        return name
