"""Running a graph: in this process, on a private Ray instance or on a cluster."""
