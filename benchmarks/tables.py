"""Rows of results as Markdown tables, and their place in a page."""

import re
from pathlib import Path


def table(rows: list[dict]) -> str:
    """A column for each key, in the order in which the rows first give them."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def write_block(page: Path, label: str, content: str) -> None:
    """Replace what follows the comment `label`, or else add it before `<!-- end label -->`."""
    text, start, end = page.read_text("utf-8"), f"<!-- {label} -->", f"<!-- end {label} -->"
    if end not in text:
        raise ValueError(f"{page} has no place for this table. Add a line {end} to it.")
    block = f"{start}\n{content}\n\n"
    text, count = re.subn(f"{re.escape(start)}.*?(?=<!--)", lambda _: block, text, flags=re.S)
    page.write_text(text if count else text.replace(end, block + end), "utf-8")


def read_table(page: Path, label: str) -> list[dict]:
    """The rows of the table that follows the comment `label`, as text."""
    block = page.read_text("utf-8").partition(f"<!-- {label} -->")[2].partition("<!--")[0]
    lines = [line[2:-2].split(" | ") for line in block.splitlines() if line.startswith("| ")]
    return [dict(zip(lines[0], line, strict=True)) for line in lines[2:]]
