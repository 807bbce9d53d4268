"""What an experiment may need besides the names in `sweep` itself.

Here are the ways to divide images into training and test sets, the readers of brain data, and
further uses of a model's features. The built-in experiments are written with them.
"""

from sweep.datasets.folds import Fold, cut_folds, image_groups, jackknife_sets, jackknifed
from sweep.datasets.galleries import Answers, GalleryParameters, Trial, load_trial
from sweep.datasets.rdms import load_rdms
from sweep.datasets.responses import load_responses
from sweep.datasets.splits import Design, DesignParameters, Draw, Nest, Split, load_design
from sweep.modelling.baselines import BaselineParameters, Names
from sweep.modelling.choice import ModelFeatures, features_of
from sweep.modelling.classifiers import Classifier, neighbour_cost
from sweep.modelling.dissimilarities import Metric
from sweep.modelling.layer_arrays import LAYER_VARIABLES, layer_arrays

__all__ = [
    "LAYER_VARIABLES",
    "Answers",
    "BaselineParameters",
    "Classifier",
    "Design",
    "DesignParameters",
    "Draw",
    "Fold",
    "GalleryParameters",
    "Metric",
    "ModelFeatures",
    "Names",
    "Nest",
    "Split",
    "Trial",
    "cut_folds",
    "features_of",
    "image_groups",
    "jackknife_sets",
    "jackknifed",
    "layer_arrays",
    "load_design",
    "load_rdms",
    "load_responses",
    "load_trial",
    "neighbour_cost",
]
