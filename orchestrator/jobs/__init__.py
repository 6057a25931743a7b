"""Running a spec as a Ray job."""
