"""What a model reads of the data besides the observation at each step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Needs:
    """Every component declares these. Queries that make up rows supply them.

    Attributes:
        covariates: Columns with a value at each step.
        groups: Columns with a label that holds until the next one in its sequence.
        earlier_rows: How many rows before a step it looks at.
        elapsed_time: Whether it reads the time between steps.
        at_start: Columns with a value at each sequence's first step.
    """

    covariates: tuple = ()
    groups: tuple = ()
    earlier_rows: int = 0
    elapsed_time: bool = False
    at_start: tuple = ()

    @property
    def columns(self) -> tuple:
        return tuple(dict.fromkeys((*self.covariates, *self.groups, *self.at_start)))

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(
            tuple(dict.fromkeys((*self.covariates, *other.covariates))),
            tuple(dict.fromkeys((*self.groups, *other.groups))),
            max(self.earlier_rows, other.earlier_rows),
            self.elapsed_time or other.elapsed_time,
            tuple(dict.fromkeys((*self.at_start, *other.at_start))),
        )
