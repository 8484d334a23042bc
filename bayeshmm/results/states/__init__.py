"""Queries on the hidden states of data."""
