"""The commands. Each imports torch and Ray only inside its function, so that the others start quickly."""
