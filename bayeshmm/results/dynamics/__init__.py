"""Queries on the transitions."""
