"""A semi-Markov chain, as a Markov chain over pairs of a state and the age of its stay."""
