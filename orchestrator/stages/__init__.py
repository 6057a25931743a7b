"""The kinds of task: how each joins the graph, and what it computes."""
