"""True posteriors of models with one group intercept: a grid over each effect, inside importance sampling."""

from dataclasses import dataclass

import numpy as np
from scipy import special

import reference

LINKS = {"gaussian": "identity", "binomial": "logit"}
NODES = np.linspace(-6, 6, 97)
LOG_WEIGHTS = special.log_softmax(-0.5 * NODES**2)


@dataclass
class Glmm(reference.Glm):
    """Rows are in order of equally large groups. A draw is the coefficients, log sd, and any log family parameter."""

    groups: int = 1

    @property
    def dimension(self):
        return super().dimension + 1

    def request(self):
        request = super().request()
        request["columns"]["g"] = np.repeat(range(self.groups), len(self.y) // self.groups).tolist()
        request["priors"]["sd(Intercept|g)"] = {"dist": "lognormal", "meanlog": 0, "sdlog": 1.5}
        return {**request, "formula": request["formula"] + " + (1 | g)"}

    def effects(self, draws):
        """(draws, nodes)."""
        return np.exp(draws[:, [self.x.shape[1]]]) * NODES

    def at_nodes(self, draws):
        """Each row's distribution, and its log density as (draws, nodes, groups, rows of a group)."""
        eta = (draws[:, : self.x.shape[1]] @ self.x.T)[:, None] + self.effects(draws)[:, :, None]
        with np.errstate(all="ignore"):
            mean = reference.INVERSE_LINKS[self.link](eta)
            frozen = reference.distribution(self.family, mean, np.exp(draws[:, -1:, None]), self.trials)
            density = np.nan_to_num(reference.log_density(frozen, self.y), nan=-1e9, neginf=-1e9)
        return frozen, density.reshape(len(draws), len(NODES), self.groups, -1)

    def log_likelihood(self, draws):
        parts = (self.at_nodes(part)[1].sum(axis=3) for part in np.array_split(draws, len(draws) // 256 + 1))
        return np.concatenate([special.logsumexp(part + LOG_WEIGHTS[:, None], axis=1).sum(axis=1) for part in parts])


def simulate(generator, family, groups, rows, sd, intercept=0.5):
    link, x = LINKS.get(family, "log"), np.column_stack([np.ones(groups * rows), generator.normal(size=groups * rows)])
    mean = reference.INVERSE_LINKS[link](x @ [intercept, 0.4] + np.repeat(generator.normal(0, sd, groups), rows))
    y = reference.distribution(family, mean, 1.0 if family == "gaussian" else 3.0).rvs(random_state=generator)
    return Glmm(family, link, x, y.astype(float), groups=groups)


def misses(glmm, truth, result):
    """As for a GLM, with each effect's mean (0.1 sd) and sd (10%), and each row's log CPO (0.1)."""
    found = reference.parameter_misses(glmm, truth, result)
    first, second, inverse_cpo = 0, 0, 0
    for part in np.array_split(np.arange(len(truth.weight)), len(truth.weight) // 256 + 1):
        density, effects = glmm.at_nodes(truth.draws[part])[1], glmm.effects(truth.draws[part])[:, :, None]
        joint = density.sum(axis=3) + LOG_WEIGHTS[:, None]
        whole, weight = special.logsumexp(joint, axis=1), truth.weight[part]
        posterior = np.exp(joint - whole[:, None])
        first, second = (
            first + weight @ (posterior * effects).sum(axis=1),
            second + weight @ (posterior * effects**2).sum(axis=1),
        )
        without = special.logsumexp(joint[..., None] - density, axis=1)
        inverse_cpo = inverse_cpo + np.tensordot(weight, np.exp(without - whole[..., None]), 1).ravel()
    effect, sd = result["effects"]["Intercept|g"], np.sqrt(second - first**2)
    found["effect mean"] = np.max(abs(effect["mean"] - first) / sd) / 0.1
    found["effect sd"] = np.max(abs(effect["sd"] / sd - 1)) / 0.1
    is_trusted = np.array([flag != "unreliable" for flag in result["observations"]["flag"]])
    found["log_cpo"] = np.max(abs(result["observations"]["log_cpo"] + np.log(inverse_cpo))[is_trusted]) / 0.1
    return found
