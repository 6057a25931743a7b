"""The science, as plain functions over tensors. Nothing here imports Ray or polars."""
