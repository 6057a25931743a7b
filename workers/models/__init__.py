"""Networks, their options and their weights."""
