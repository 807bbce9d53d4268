"""Figures for any sweep of one experiment, in a module named after that experiment.

A module defines `exhibits(name: str, result: xr.Dataset) -> Iterator[Exhibit]`, which is called
for each dataset of each such sweep. `name` is the sweep's, joined to the child group's if there
is one: start each exhibit's name with it. The generic figure is drawn too, unless the module sets
`GENERIC = False`.
"""
