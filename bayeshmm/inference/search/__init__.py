"""From no start to the best optima."""
