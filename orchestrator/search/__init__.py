"""Adaptive search with Ray Tune."""
