"""One array of a model: its labels, the values that it can take, and its own prior."""
