"""Loops and branches in the forms that XLA compiles well. Nothing here changes a result."""
