"""A paper's tables, from the tables of runs."""
