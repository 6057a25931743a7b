"""From a YAML file to the cells of a study."""
