"""Queries that make new data."""
