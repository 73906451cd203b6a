"""The figures that plot.py draws."""
