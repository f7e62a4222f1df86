"""Whether the rows can tell the straight lines inside smooth effects from each other and from the fixed terms."""

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.effects.structured import Spot, Structured
from posterity_engine.errors import InputError, Notice, listed, quoted
from posterity_engine.model.model import Model

_ALIASED = 1e-9  # the share of a line's sum of squares that the other terms leave
Trend = tuple[Structured, Spot, Floats]


def check_trends(model: Model) -> list[Notice]:
    """Refuses a line that has no prior either."""
    trends = [
        (effect, spot, line)
        for effect, spot in zip(model.layout.effects, model.locations, strict=True)
        if isinstance(effect, Structured) and (line := effect.trend(spot)) is not None
    ]
    if (flat := [trend for trend in trends if not trend[0].is_proper]) and (trouble := _aliasing(model, flat)):
        detail = f"The model is not identified: {trouble}. Such a trend has a flat prior. Remove a term, or use s()."
        raise InputError("not_identified", detail, field="formula")
    troubles = (_aliasing(model, [trend]) for trend in trends if trend[0].is_proper)
    return [Notice(code="aliased_columns", detail=f"Only their priors part them: {each}.") for each in troubles if each]


def _aliasing(model: Model, trends: list[Trend]) -> str | None:
    from scipy import sparse  # slow to import, and few models need it
    from scipy.sparse.linalg import splu

    rows, weight, names = model.rows, model.response.weight, listed([effect.name for effect, _, _ in trends])
    blocks = []
    for effect, spot, line in trends:
        squares = np.bincount(spot.series, weight * line * line, effect.copies)
        if (is_unseen := squares < _ALIASED).any():
            return f"the rows of {quoted(effect.series[is_unseen.argmax()])} show no trend of {quoted(effect.name)}"
        entries = line * np.sqrt(weight / squares[spot.series]), (np.arange(rows.count), spot.series)
        blocks.append(sparse.csr_array(entries, (rows.count, effect.copies)))
    lines = sparse.hstack(blocks, "csr")
    gram = splu(sparse.csc_array(lines.T @ lines + 1e-3 * _ALIASED * sparse.eye_array(lines.shape[1])))
    if np.abs(gram.U.diagonal()).min() < 100 * _ALIASED:
        return f"the linear trends of {names} are combinations of each other"
    directions, is_aliased = model.directions
    fixed, root = directions[:, ~is_aliased].T, np.sqrt(weight / weight.sum())
    overlap = sum(
        lines[piece].T @ (fixed @ rows.matrix(piece)[model.is_free] * root[piece]).T for piece in rows.pieces()
    )
    shares, axes = np.linalg.eigh(np.transpose(overlap) @ gram.solve(overlap))
    if shares[-1] < 1 - _ALIASED:
        return None
    direction = np.zeros(rows.width)
    direction[model.is_free] = axes[:, -1] @ fixed
    return f"the linear trend of {names} is a combination of {listed(model.involved(direction, 1e-5), 8)}"
