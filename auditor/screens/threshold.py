"""A conformal threshold: what a number of clean scores can promise about the false-positive rate.

A new clean input passes the k-th highest of n clean scores with probability k / (n + 1). That is an average over
clean sets. Under one set the rate is a draw from Beta(k, n + 1 - k), and a user has only one.
"""

import math

import torch
from scipy.special import betainc, betaincinv
from torch import Tensor

ALLOWANCE = 2.0  # times the asked rate: what an unlucky clean set may give
_RISK, _MOST_RISK = 0.05, 0.1  # the share of clean sets that give more: what is aimed at, and what needs a warning


def threshold(clean_scores: Tensor, fpr: float) -> float:
    """The highest clean score if there are too few for `fpr`. Scores that are not finite are abstentions."""
    scores = clean_scores[clean_scores.isfinite()]
    if len(scores) < 2:
        return math.inf
    ranks = torch.arange(1, math.floor(fpr * (len(scores) + 1)) + 1).clamp(max=len(scores)).numpy()
    risks = 1 - betainc(ranks, len(scores) + 1 - ranks, min(ALLOWANCE * fpr, 1))
    return float(scores.topk(max(int((risks <= _RISK).sum()), 1)).values[-1])


def caution(count: int, fpr: float) -> str | None:
    """What to expect if `count` clean samples cannot keep `fpr`. It needs no score, so it can come before the work."""
    needed = math.ceil(1 / fpr) - 1
    if ALLOWANCE * fpr < 1:
        needed = max(needed, math.ceil(math.log(_MOST_RISK) / math.log1p(-ALLOWANCE * fpr)))
    if count >= needed:
        return None
    return (
        f"{count} clean samples cannot keep a false-positive rate of {100 * fpr:g}%: expect about "
        f"{1 / (count + 1):.1%}, and over {betaincinv(1, count, 1 - _MOST_RISK):.1%} with one such set in ten. "
        f"Give {needed} or more."
    )


def absence_caution(absent: int, classes: int) -> str | None:
    """Nothing shows how far the clean inputs of a class with no sample lie from the rest."""
    if not absent:
        return None
    return (
        f"{absent} of the model's {classes} classes have no clean sample. The false-positive rate does not hold for "
        f"their inputs, which may all be flagged: {absent / classes:.0%} of inputs, if classes are equally common."
    )
