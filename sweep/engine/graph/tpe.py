"""Propose trials with Optuna's tree-structured Parzen estimator (Bergstra et al. 2011).

A proposal depends only on the seed and the earlier trials' scores, so a search gives the same
trials on any number of workers, and after any interruption.
"""

import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from sweep.engine.spec.distributions import Distribution, Interval
from sweep.engine.spec.streams import rng

ROUND_SIZE = 8

#: A number for each parameter that applies: its value, or its place in a list of choices.
Trial = dict[str, float]


def propose(
    distributions: Mapping[str, Distribution],
    history: Sequence[tuple[Trial, float]],
    applies: Callable[[Trial], Collection[str]],
    seed: int,
) -> list[Trial]:
    """The next round. Higher scores are better, and NaN is the worst.

    `applies` gives the parameters that make sense beside those drawn so far.
    """
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def for_optuna(own: Distribution) -> Any:
        if not isinstance(own, Interval):
            return CategoricalDistribution(range(len(own)))
        kind = IntDistribution if own.is_whole else FloatDistribution
        return kind(own.low, own.high, log=own.is_log)

    space = {name: for_optuna(own) for name, own in distributions.items()}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.TPESampler(
            seed=int(rng(seed, "tpe", len(history)).integers(2**31)),
            n_startup_trials=ROUND_SIZE,
            multivariate=True,
            group=True,
            constant_liar=True,
        )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(
        optuna.create_trial(
            params=trial,
            distributions={name: space[name] for name in trial},
            value=-math.inf if math.isnan(score) else score,
        )
        for trial, score in history
    )
    trials: list[Trial] = []
    for _ in range(ROUND_SIZE):
        asked, trial = study.ask(), Trial()
        for name, own in distributions.items():
            if name not in applies(trial):
                continue
            if isinstance(own, Interval):
                suggest = asked.suggest_int if own.is_whole else asked.suggest_float
                trial[name] = suggest(name, own.low, own.high, log=own.is_log)
            else:
                trial[name] = asked.suggest_categorical(name, space[name].choices)
        trials.append(trial)
    return trials


def settings_of(trial: Trial, distributions: Mapping[str, Distribution]) -> dict[str, Any]:
    return {
        name: number if isinstance(own := distributions[name], Interval) else own[int(number)]
        for name, number in trial.items()
    }
