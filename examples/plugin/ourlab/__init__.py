"""A package that adds a model and an experiment to rfsweep."""
