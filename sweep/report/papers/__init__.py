"""A paper's figures and claims, in a module named after the `paper` of its sweeps.

A module defines `CITATION`, `exhibits(results) -> Iterator[Exhibit]` and `claims(results) ->
Iterator[Claim]`. `results` maps the names of that paper's stored sweeps, and no others, to their
datasets. Make each exhibit with `attempt` and each claim with `judge`, so that a sweep that is
absent or has unexpected axes removes only the exhibits and claims that need it.
"""
