"""Parameters that do not come from the posterior: drawn from the prior, or given. Effects are drawn to suit them."""

from dataclasses import replace

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.effects.prior_draws import draw_effects
from posterity_engine.errors import InputError, listed, quoted, suggestion
from posterity_engine.families.ordinal import cutpoint_offsets
from posterity_engine.model.cutpoints import cutpoint_names
from posterity_engine.model.model import Model
from posterity_engine.posterior.posterior import Posterior, SampledPosterior

_ORDERING_TRIES, _LEAST = 2000, 1e-60


def require_proper_prior(model: Model) -> None:
    flat = [name for name, is_flat in zip(model.names, model.is_flat, strict=True) if is_flat]
    flat += [prior.key for prior in model.parameters.cutpoints if prior.dist == "flat"]
    flat += [each.name for each in model.hyperparameter_slots if each and not each.is_proper]
    flat += [f"the trend of {each.names[0]}" for each in model.layout.effects if not each.is_proper]
    if flat:
        detail = (
            f"Nothing can be drawn from the flat prior on {listed(list(dict.fromkeys(flat)), 10)}. Fit with proper "
            "priors."
        )
        raise InputError("improper_prior", detail, field="source")


def from_prior(model: Model, fitted: Posterior, count: int, seed: int) -> tuple[SampledPosterior, dict[str, Floats]]:
    """With the draws of each parameter, by name."""
    generator, prior, shift = np.random.default_rng([seed, 6]), model.prior, model.basis.shift
    scores = generator.standard_normal((len(prior.root), count))
    for j, other in model.other_priors.items():
        mean, sd = model.stand_ins[j]
        scores[prior.is_normal[:j].sum()] = (other.quantiles(generator.random(count)) - mean) / sd
    coefficients, values = np.tile(shift, (count, 1)), np.tile(model.start_values, (count, 1))
    coefficients[:, model.is_free] = np.linalg.solve(
        prior.root[:, model.is_free], scores + (prior.target - prior.root @ shift)[:, None]
    ).T
    for place, each in model.reported_hyperparameters.items():
        values[:, place] = each.prior_quantiles(generator.random(count))
    if model.family.is_ordinal:  # under the default, the intercept has its own prior, which is on centred columns
        intercept = _set_gaps(values, _ordered_cutpoints(model, count, generator))
        coefficients[:, 0] = coefficients[:, 0] if model.parameters.coefficients[0] is None else intercept
    return _with_effects(model, fitted, coefficients, values, generator), _named(model, coefficients, values)


def _ordered_cutpoints(model: Model, count: int, generator: np.random.Generator) -> Floats:
    priors, kept = model.parameters.cutpoints, np.zeros((0, len(model.parameters.cutpoints)))
    for _ in range(_ORDERING_TRIES):
        drawn = np.column_stack([prior.quantiles(generator.random(count)) for prior in priors])
        if len({(prior.dist, prior.arguments) for prior in priors}) == 1:
            return np.sort(drawn)
        if len(kept := np.vstack([kept, drawn[(np.diff(drawn) > 0).all(axis=1)]])) >= count:
            return kept[:count]
    raise InputError("invalid_prior", "The priors on the cutpoints almost never put them in order.", field="source")


def _set_gaps(values: Floats, cutpoints: Floats) -> Floats:
    """Returns the intercept that goes with them."""
    values[:, : cutpoints.shape[1] - 1] = np.diff(cutpoints)
    return cutpoint_offsets(values.T)[0] - cutpoints[:, 0]


def _named(model: Model, coefficients: Floats, values: Floats) -> dict[str, Floats]:
    named, values = {name: coefficients[:, j] for name, j in model.reported_coefficients.items()}, values.copy()
    if model.family.is_ordinal:
        named |= zip(cutpoint_names(model.family.levels), cutpoint_offsets(values.T) - coefficients[:, 0], strict=True)
    for effect, own in model.layout.vines(values):
        own[:, effect.width :] = effect.correlations(own)
    return named | {each.name: values[:, place] for place, each in model.reported_hyperparameters.items()}


def check_values(model: Model, given: dict[str, float]) -> None:
    hyperparameters = {each.name: each for each in model.hyperparameter_slots if each and each.is_reported}
    names = [*model.names[model.family.is_ordinal :], *cutpoint_names(model.family.levels), *hyperparameters]
    for name, value in given.items():
        if name not in names:
            detail = (
                f"There is no parameter {quoted(name)}.{suggestion(name, names)} The names are {listed(names, 200)}."
            )
            raise InputError("unknown_parameter", detail, field=f"parameters.{name}")
        if each := hyperparameters.get(name):
            lower, upper = each.bounds
            if not (lower < value < upper or (value == 0 and (each.is_sd or upper == 1))):
                detail = f"{quoted(name)} is {value:g}, and must be between {lower:g} and {upper:g}."
                raise InputError("invalid_request", detail, field=f"parameters.{name}")


def from_values(model: Model, fitted: Posterior, given: dict[str, float], count: int, seed: int) -> SampledPosterior:
    """`given` has at least every free parameter."""
    coefficients = np.array(
        [[given.get(name, fixed) for name, fixed in zip(model.names, model.basis.shift, strict=True)]]
    )
    values = model.start_values[None].copy()
    for place, each in enumerate(model.hyperparameter_slots):
        if each and each.name in given:
            values[0, place] = given[each.name] or _LEAST
    for effect, own in model.layout.vines(values):
        try:
            own[:, effect.width :] = effect.partials(own[:, effect.width :])
        except np.linalg.LinAlgError:
            detail = f"No correlation matrix has these values of {listed(effect.correlation_names)}."
            raise InputError("invalid_request", detail, field="parameters") from None
    if model.family.is_ordinal:
        if (np.diff(cutpoints := np.array([[given[name] for name in cutpoint_names(model.family.levels)]])) <= 0).any():
            raise InputError("invalid_request", "The cutpoints must rise.", field="parameters")
        coefficients[:, 0] = _set_gaps(values, cutpoints)
    coefficients, values = (np.repeat(each, count, axis=0) for each in (coefficients, values))
    return _with_effects(model, fitted, coefficients, values, np.random.default_rng([seed, 6]))


def _with_effects(
    model: Model, fitted: Posterior, coefficients: Floats, values: Floats, generator: np.random.Generator
) -> SampledPosterior:
    """Its x is the coefficients themselves."""
    latent, size = np.hstack([coefficients, draw_effects(model.layout, values, generator)]), coefficients.shape[1]
    drawn = SampledPosterior.beside(
        fitted, values, latent, np.array([np.zeros(len(values), int), np.arange(len(values))])
    )
    return replace(drawn, shift=np.zeros(size), transform=np.eye(size), predictor_moments=2, response_moments=2)
