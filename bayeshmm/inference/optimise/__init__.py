"""From one start to a local optimum."""
