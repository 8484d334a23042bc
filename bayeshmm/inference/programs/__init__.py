"""Compiled code: made once for each structure of model, and kept in memory and on disk."""
