"""One fitted SVM for each pair of classes: their margins and their votes."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from sweep.vision.arrays import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from sklearn.svm import SVC


@dataclass(frozen=True, eq=False)
class PairwiseSVM:
    """A fitted one-against-one SVM.

    The methods take `products`, the kernel between some images and the training images.
    """

    #: The support vectors of class `c` are the training rows `support[edges[c] : edges[c + 1]]`.
    support: IntArray
    edges: IntArray
    #: libsvm's coefficients (class − 1, support vector), which favour the first class of a pair.
    dual: FloatArray
    #: (class, other class): each pair's intercept, with the sign that favours the first class.
    intercepts: FloatArray

    @classmethod
    def of(cls, svm: "SVC") -> Self:
        count = len(svm.classes_)
        # scikit-learn reverses the signs when there are only two classes.
        sign, upper = 1 if count > 2 else -1, np.zeros((count, count))
        upper[np.triu_indices(count, 1)] = sign * svm.intercept_
        edges = np.cumsum([0, *svm.n_support_])
        return cls(svm.support_, edges, sign * svm.dual_coef_, upper - upper.T)

    def winners(self, products: FloatArray) -> IntArray:
        """The class that wins the most pairs for each image. A tie goes to the first class."""
        from sweep.vision.votes import most_votes

        upper = np.triu(self.intercepts)
        return most_votes(products, self.support, self.edges, self.dual, upper + upper.T)

    def votes(self, products: FloatArray) -> IntArray:
        """How many pairs each class wins, for a single image."""
        from scipy.sparse import csr_array

        by_class = csr_array((products[self.support], np.arange(len(self.support)), self.edges))
        against = by_class @ self._against
        wins = np.triu(against.T - against + self.intercepts > 0, 1)
        return np.asarray(wins.sum(axis=1) + np.arange(len(wins)) - wins.sum(axis=0))

    def mean_margins(self, products: FloatArray) -> FloatArray:
        """Each class's mean margin over the other classes, as (image, class)."""
        # Margins are linear in the kernel, so their mean needs no value for each pair.
        weights = self._against - self._is_member * self._against.sum(axis=1, keepdims=True)
        total = products[:, self.support] @ weights + self.intercepts.sum(axis=1)
        return np.asarray(total / len(self.dual))

    def own_margins(self, products: FloatArray) -> FloatArray:
        """Margins (class, other class), given one image for each class.

        Row c holds the margins of class c over every other class, on the image for class c.
        """
        own = products[:, self.support]
        gained = np.add.reduceat(own * self._against.T, self.edges[:-1], axis=1)
        return np.asarray(gained - (own * self._is_member.T) @ self._against + self.intercepts)

    @cached_property
    def _is_member(self) -> BoolArray:
        return np.eye(len(self.intercepts), dtype=bool).repeat(np.diff(self.edges), axis=0)

    @cached_property
    def _against(self) -> FloatArray:
        """Each support vector's coefficient for each class against the vector's own class.

        The shape is (support vector, class).
        """
        is_earlier = np.arange(len(self.dual)) < self._is_member.argmax(axis=1)[:, None]
        weights = np.zeros(self._is_member.shape)
        weights[~self._is_member] = np.where(is_earlier, self.dual.T, -self.dual.T).ravel()
        return weights
