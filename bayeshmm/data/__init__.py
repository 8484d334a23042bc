"""Users' input as checked, packed arrays, and results back on the user's index."""

from .pack import Data, as_table, as_untimed
from .table import Table

__all__ = ["Data", "Table", "as_table", "as_untimed"]
