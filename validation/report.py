"""The tables of docs/validation.md."""

from pathlib import Path

from benchmarks.tables import read_table, table, write_block

PAGE = Path(__file__).parent.parent / "docs" / "validation.md"


def record(name: str, rows: list[dict]) -> None:
    """Write `rows` as the table between `<!-- name -->` and `<!-- end name -->`."""
    write_block(PAGE, name, table(rows))


def recorded(name: str) -> list[dict]:
    """The rows that `record` last wrote under `name`."""
    return read_table(PAGE, name)
