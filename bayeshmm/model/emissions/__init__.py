"""Emission families, one declaration each."""
