"""Passes over the data. Above the kernels, only this package knows of lanes and windows."""
