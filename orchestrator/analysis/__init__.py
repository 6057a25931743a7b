"""Read run folders, finished or not. Nothing here imports torch, Ray or matplotlib."""
