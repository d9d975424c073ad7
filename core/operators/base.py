"""The linear operator, and the ways to combine operators."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from mocostream.core.arrays import Array

LinearMap = Callable[[Array], Array]


class LinearOperator(ABC):
    """A linear map A between arrays, with its exact adjoint A^H. `A @ B` applies B first.

    Leading axes are batch axes: an operator made for a batch of images treats each by itself.
    """

    @abstractmethod
    def forward(self, x: Array, /) -> Array:
        """Give A x."""

    @abstractmethod
    def adjoint(self, y: Array, /) -> Array:
        """Give A^H y."""

    def normal(self, weights: Array) -> LinearMap:
        """Give x -> A^H diag(weights) A x, for real weights that broadcast against A x.

        An operator that knows a faster way, such as a Toeplitz embedding, overrides this.
        """
        return self.around(lambda y: weights * y)

    def around(self, middle: LinearMap) -> LinearMap:
        """Give x -> A^H middle(A x)."""
        return lambda x: self.adjoint(middle(self.forward(x)))

    def __matmul__(self, inner: "LinearOperator") -> "LinearOperator":
        return Composition(self, inner)


class Composition(LinearOperator):
    """The product outer x inner keeps the fast normal operator of its outer factor."""

    def __init__(self, outer: LinearOperator, inner: LinearOperator) -> None:
        self._outer, self._inner = outer, inner

    def forward(self, x: Array, /) -> Array:
        return self._outer.forward(self._inner.forward(x))

    def adjoint(self, y: Array, /) -> Array:
        return self._inner.adjoint(self._outer.adjoint(y))

    def normal(self, weights: Array) -> LinearMap:
        if isinstance(self._outer, Diagonal):
            return self._inner.normal(weights * abs(self._outer.factors) ** 2)
        return self._inner.around(self._outer.normal(weights))


class Diagonal(LinearOperator):
    """This multiplies by `factors`. On samples it is W: what differs from line to line."""

    def __init__(self, factors: Array) -> None:
        self.factors = factors

    def forward(self, x: Array, /) -> Array:
        return self.factors * x

    def adjoint(self, y: Array, /) -> Array:
        return self.factors.conj() * y


class OnlyItem(LinearOperator):
    """This takes a stack of one array to that array."""

    def forward(self, x: Array, /) -> Array:
        return x[0]

    def adjoint(self, y: Array, /) -> Array:
        return y[None]
