"""Whether a model suits its data."""
