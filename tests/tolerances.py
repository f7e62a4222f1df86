"""How far an approximation is from a long MCMC run, in units of each quantity's tolerance."""

import numpy as np

# A quantile must lie between the true ones on either side of it.
BANDS = [(0.0125, 0.025, 0.04), (0.46, 0.5, 0.54), (0.96, 0.975, 0.9875)]
PROBABILITIES = [p for band in BANDS for p in band]


def misses(found, truth, forgiven=0.0):
    """The worst of each kind. The truth has PROBABILITIES, and this many of its Monte Carlo errors are `forgiven`."""
    worst, diagnostics = {}, truth["diagnostics"]
    summarised = min(diagnostics["summarised_draws"], diagnostics["min_ess_bulk"])

    def note(kind, error, tolerance, noise):
        share = np.maximum(np.abs(error) - forgiven * noise, 0) / tolerance
        worst[kind] = max(worst.get(kind, 0.0), float(np.nanmax(np.append(share, 0))))

    def moments(kind, got, want, of_mean, of_sd, draws):
        (mean, sd), (true_mean, true_sd) = (np.array([each["mean"], each["sd"]], float) for each in (got, want))
        note(f"{kind} mean", (mean - true_mean) / true_sd, of_mean, draws**-0.5)
        noise = (want["mcse"]["sd"] or np.nan) / true_sd if "mcse" in want else draws**-0.5
        note(f"{kind} sd", sd / true_sd - 1, of_sd, noise)

    def quantiles(kind, got, want, draws):
        for band in BANDS:
            low, middle, high = (np.array(want["quantiles"][str(p)], float) for p in band)
            error = np.array(got["quantiles"][str(band[1])], float) - middle
            room = np.where(error > 0, high - middle, middle - low) + 1e-5 * np.abs(middle) + 1e-9
            noise = np.sqrt(band[1] * (1 - band[1]) / draws) / min(np.diff(band))
            note(f"{kind} quantile", error / room, 1.0, noise)

    for group, of_mean, of_sd in (("coefficients", 0.1, 0.07), ("hyperparameters", 0.15, 0.15)):
        for name, want in truth[group].items():
            own, spread = diagnostics["parameters"][name], want["quantiles"]["0.975"] - want["quantiles"]["0.025"]
            is_heavy = group == "hyperparameters" and not spread > 3.7 * (want["sd"] or np.inf)
            moments(group[:-1], found[group][name], want, of_mean, np.inf if is_heavy else of_sd, own["ess_bulk"])
            quantiles(group[:-1], found[group][name], want, min(own["ess_bulk"], own["ess_tail"]))
    for name, want in truth["effects"].items():
        moments("effect", found["effects"][name], want, 0.1, 0.1, summarised)
    got, want = found["observations"], truth["observations"]
    quantiles("fitted", got["fitted"], want["fitted"], summarised)
    is_trusted = ~np.isin(got["flag"], ["unreliable"]) & ~np.isin(want["flag"], ["unreliable"])
    # Repairs aim for an error of 0.025 in log CPO, and of 0.005 in the PIT.
    for name, tolerance, noise in (("log_cpo", 0.1, 0.02), ("pit", 0.02, 0.004)):
        note(name, (np.array(got[name], float) - np.array(want[name], float))[is_trusted], tolerance, noise)
    for name, scale in (("elpd_loo", 1), ("dic", 2), ("waic", 2)):
        error = np.subtract(*np.array([each["criteria"][name] for each in (found, truth)], float))
        noise = scale * max(2 * truth["criteria"]["p_waic"] / summarised**0.5 / 4, 0.03)
        note(name, error if is_trusted.all() or scale == 2 else 0.0, scale * (0.5 + len(is_trusted) / 1000), noise)
    return worst
