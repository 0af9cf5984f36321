"""The prior on the noise."""

from dataclasses import dataclass

from mathlib._validation import POSITIVE, validate_number


@dataclass(frozen=True)
class InverseGamma:
    r"""The prior :math:`p(\sigma^2) \propto (\sigma^2)^{-a-1} e^{-b/\sigma^2}` on the noise.

    See :eq:`id-inverse-gamma`.

    Parameters
    ----------
    shape, rate
        The positive numbers :math:`a` and :math:`b`. ``rate`` is in the squared units of y.

    Examples
    --------
    >>> import mathlib as ml
    >>> ml.InverseGamma(shape=2, rate=0.5)
    InverseGamma(shape=2, rate=0.5)
    """

    shape: float
    rate: float

    def __post_init__(self) -> None:
        validate_number("shape", self.shape, POSITIVE)
        validate_number("rate", self.rate, POSITIVE)
