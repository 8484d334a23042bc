"""Switching regression and autoregression."""
