"""Plots in matplotlib, which is imported only when one is drawn.

Each takes `ax` and returns it. A plot of several panels takes one Axes, which it divides, or an
array with an Axes for each panel; without `ax` it returns such an array.
"""
