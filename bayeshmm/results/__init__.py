"""Fits, and everything that users ask of them."""
