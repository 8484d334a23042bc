"""The same recursions, tuned for a dense transition matrix."""
