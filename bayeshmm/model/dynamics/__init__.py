"""How the states move: the initial distribution and the transitions."""
