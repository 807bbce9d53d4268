"""An experiment with a figure of its own."""

import sweep


class Settings(sweep.ModelParameters, sweep.SplitParameters):
    alpha: float = 1
    """The ridge penalty."""


VARIABLES = {
    "accuracy": sweep.Variable("fraction of test images named correctly"),
    "error_count": sweep.Variable("test images named wrongly"),
}


@sweep.stage()
def score(predicted, truth, is_copy):
    correct = (predicted == truth)[~is_copy]
    return {"accuracy": correct.mean(), "error_count": (~correct).sum()}


def figures(name, result):
    from matplotlib.figure import Figure  # Only the report needs it.

    figure = Figure(figsize=(4, 3), layout="constrained")
    axes = figure.subplots()
    axes.hist(result.error_count.values.ravel())
    axes.set(xlabel="errors", ylabel="points")
    yield sweep.CaptionedFigure(f"{name}_errors", "How many errors each point made.", figure)


@sweep.experiment(Settings, VARIABLES, headline=["accuracy"], figures=figures)
def naming(p, context):
    """Name the class of each test image, and count the errors."""
    split = sweep.split_images(p, context)
    features = sweep.load_features(p, context, split)
    predicted = sweep.classify(features, split, "ridge", alpha=p.alpha)
    return score(predicted, split.labels[len(split.train) :], split.is_copy)
