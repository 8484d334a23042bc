"""The evidence from posterior draws, by bridge sampling within one labelling of the states."""

import math

import numpy as np

from bayeshmm.inference.evidence.constant import NoEvidenceError, log_constant
from bayeshmm.inference.evidence.proposal import Proposal
from bayeshmm.inference.labels.relabel import alignment
from bayeshmm.inference.labels.symmetry import MAX_REARRANGEMENTS, Symmetry, renamed
from bayeshmm.inference.modes.basins import aligned
from bayeshmm.inference.modes.bridge import Mass, bridged, log_windows
from bayeshmm.inference.optimise import ascent
from bayeshmm.inference.over_draws import OWN, Answer, over_draws
from bayeshmm.inference.passes.planning import for_many_passes
from bayeshmm.model.batch import Batch
from bayeshmm.model.conjugate.base import TINY
from bayeshmm.model.dynamics.class_labels import alike_classes
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.seeds import seed_key_data

_DRAWS_A_PARAMETER, _FEWEST_DRAWS = 10, 300


def log_evidence(
    joint: Joint, batch: Batch, packed: np.ndarray, modes: np.ndarray, pivot: np.ndarray, seed: int
) -> Mass:
    """From draws (chain, draw, packed), the mode of each, and a typical one.

    Every labelling has the same mass. So the posterior is cut to the points whose labels agree best
    with the pivot's, and the mass of those is multiplied by the number of labellings.
    """
    if modes.size < (least := max(_FEWEST_DRAWS, _DRAWS_A_PARAMETER * joint.num_free)):
        raise NoEvidenceError(
            f"The evidence of this model needs {least:,} draws, got {modes.size:,}. Raise "
            "num_samples, or compare models by loo()."
        )
    symmetry, rng = Symmetry.of(joint, batch), np.random.default_rng(seed_key_data(seed))
    labellings, constant = _log_labellings(joint, symmetry), log_constant(joint)
    draws = _labelled(joint, symmetry, packed.reshape(modes.size, -1), pivot).reshape(packed.shape)
    cut = packed.shape[1] // 3
    # The proposal must not have seen the draws that it is bridged to.
    early, late = (x.reshape(-1, packed.shape[2]) for x in np.split(draws, [cut], 1))
    proposal = Proposal.fitted(ascent.unconstrain(joint, early, TINY), modes[:, :cut].ravel(), rng)
    tries = proposal.draws(len(late), rng)
    tried = ascent.constrain(joint, tries)
    is_finite = np.isfinite(tried).all(1)
    tried = np.where(is_finite[:, None], tried, pivot)

    late, relabelled = np.split(_labelled(joint, symmetry, np.vstack([late, tried]), pivot), 2)
    is_inside = is_finite & np.isclose(relabelled, tried, rtol=1e-9, atol=0).all(1)
    points, both = (
        np.vstack([ascent.unconstrain(joint, late, TINY), tries]),
        np.vstack([late, tried]),
    )
    rows = np.hstack([both, points])
    densities = over_draws(_density, joint, for_many_passes(joint, batch), rows).each
    ratios = densities - log_windows(joint, both) - proposal.log_density(points)
    of_draws, of_tries = np.split(ratios, 2)
    of_tries = np.where(is_inside & np.isfinite(of_tries), of_tries, -np.inf)
    mass = bridged(of_draws[np.isfinite(of_draws)], of_tries)
    if not np.isfinite(mass.log):
        raise NoEvidenceError("The posterior is too far from normal for its evidence to be found.")
    return Mass(mass.log + labellings + constant.log, math.hypot(mass.error, constant.error))


def _log_labellings(joint: Joint, symmetry: Symmetry) -> float:
    if len(symmetry.rearrangements) >= MAX_REARRANGEMENTS:
        raise NoEvidenceError("The mask has too many symmetries to count. Compare models by loo().")
    sizes = [len(block) for block in symmetry.blocks] + _other_labels(joint)
    return math.log(len(symmetry.rearrangements)) + sum(math.lgamma(n + 1) for n in sizes)


def _other_labels(joint: Joint) -> list[int]:
    """The size of each set of classes, or of a family's components, that can be swapped at will."""
    classes = alike_classes((joint.dynamics, joint.initial)) if joint.has_classes else []
    sizes = [n for channel in joint.channels for n in channel.alike_labels(joint.num_states)]
    return sizes + [len(block) for block in classes]


def _labelled(
    joint: Joint, symmetry: Symmetry, packed: np.ndarray, pivot: np.ndarray
) -> np.ndarray:
    """Rows (N, packed), each under the one labelling that all its renamings would get too."""
    if not _other_labels(joint):
        return aligned(joint, symmetry, packed, pivot)
    # A lone draw's classes and components are sorted, in a way that ignores its states' labels.
    draws = joint.unpack(np.vstack([joint.tidied(row[None]) for row in packed]))
    return joint.pack(renamed(joint, draws, alignment(joint, symmetry, draws, joint.unpack(pivot))))


def _density(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    return Answer(each=ascent.log_density(joint, batch, params[OWN], 1.0)[0])
