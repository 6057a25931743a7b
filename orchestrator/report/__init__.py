"""The report: what goes in it is worked out with polars, and only drawing.py needs matplotlib."""
