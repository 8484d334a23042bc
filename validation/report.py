"""The tables of docs/validation.md."""

from pathlib import Path

from benchmarks.tables import table, write_block

PAGE = Path(__file__).parent.parent / "docs" / "validation.md"


def record(name: str, rows: list[dict]) -> None:
    """Write `rows` as the table between `<!-- name -->` and `<!-- end name -->`."""
    write_block(PAGE, name, name, table(rows))
