"""Indices, dates, graphs and names of smooth, temporal and spatial effects; and what is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fitting import fit, fixed, model, numbers, refusal, warning
from structured_reference import lattice_edges

COUNT = 30
PLACES = np.delete(np.arange(COUNT + 3), [4, 5, 17])


@pytest.fixture
def y(rng):
    return np.sin(PLACES / 4) + 0.3 * rng.normal(size=COUNT)


def dates(start, unit, stride=1, places=PLACES):
    return np.datetime64(start, unit) + places * np.timedelta64(stride, unit)


def fitted(result):
    return numbers(result["observations"]["fitted"])


INDICES = {
    "days": (dates("2024-02-20", "D").astype(str), "day"),
    "weeks": (dates("2024-02-20", "D", 7).astype(str), "week"),
    "months": (dates("2023-11", "M").astype(str), "month"),
    "month ends": ((dates("2023-11", "M").astype("M8[D]") - np.timedelta64(1, "D")).astype(str), "month"),
    "quarters": (np.char.add(dates("2019-01", "M", 3).astype(str), "-15"), "quarter"),
    "years": (np.char.add(dates("1950", "Y").astype(str), "-07-01"), "year"),
    "hours": (np.char.add(dates("2024-03-30T12:00", "m", 60).astype(str), "+01:00"), "hour"),
    "timestamps": (np.char.replace(dates("2024-03-30T12:00", "ns", 900 * 10**9).astype(str), "T", " "), "15 minutes"),
    "decimal years": ((1949 + PLACES / 12).round(3), pytest.approx(1 / 12, rel=1e-3)),
    "tenths": (0.1 * PLACES + 1e6, pytest.approx(0.1)),
}


@pytest.mark.parametrize("effect", ["ar1", "rw2"])
@pytest.mark.parametrize("kind", INDICES)
def test_any_index_gives_the_fit_of_its_steps(kind, effect, y):
    (index, step), priors = INDICES[kind], {"sigma": fixed(0.3), f"sd({effect}(t))": fixed(1)}
    plain, found = (
        fit({"y": y[:-1], "t": t[:-1]}, f"y ~ {effect}(t)", priors=priors, predict={"t": t[-1:]})
        for t in (PLACES, index)
    )
    assert found["model"]["effects"][f"{effect}(t)"]["step"] == step
    assert_allclose(fitted(found), fitted(plain), atol=1e-6)
    assert_allclose(*(numbers(each["predictions"]["expected"]) for each in (found, plain)), atol=1e-6)
    assert found["effects"][f"{effect}(t)"]["levels"][1] == str(index[1])


def test_rho_is_per_step(y):
    data, priors = {"y": y, "t": dates("2024-01-01", "D", 7).astype(str)}, {"sigma": fixed(0.3)}
    weekly, daily = (
        fit(data, f"y ~ ar1(t, step = {step})", priors=priors | {"rho(ar1(t))": fixed(rho)})
        for step, rho in (("week", 0.9**7), ('"day"', 0.9))
    )
    assert_allclose(fitted(weekly), fitted(daily), atol=1e-6)


def test_a_year_wraps_by_the_calendar(rng):
    days = dates("2019-01-01", "D", 1, rng.choice(1461, 400, replace=False)).astype(str)
    new = {"t": ["2020-03-01", "2031-03-01"]}
    result = fit({"y": rng.normal(size=400), "t": days}, "y ~ rw2(t, period = year)", predict=new)
    assert result["model"]["effects"]["rw2(t)"] == {"type": "rw2", "series": 1, "step": "day", "period": "year"}
    assert len(result["effects"]["rw2(t)"]["levels"]) == len({day[5:] for day in days})
    assert_allclose(*numbers(result["predictions"]["expected"]).T)


def test_ordered_labels_are_steps_and_a_period_is_inferred(rng):
    names, month = np.array(["Jan", "Feb", "Mar", "Apr", "May", "Jun"]), np.resize([0, 1, 2, 4, 5], 40)
    y, formula = rng.normal(month), "y ~ rw1(t, cyclic = true)"
    labelled = fit({"y": y, "t": names[month]}, formula, factors={"t": names.tolist()})
    assert_allclose(fitted(labelled), fitted(fit({"y": y, "t": month}, formula)))
    assert labelled["effects"]["rw1(t)"]["levels"] == ["Jan", "Feb", "Mar", "May", "Jun"]
    assert labelled["model"]["effects"]["rw1(t)"]["period"] == 6


@pytest.mark.parametrize("term", ["rw1(t)", "rw2(t)", "ar1(t)", "s(t)"])
def test_units_weights_and_null_responses_change_nothing(term, y, rng):
    t, weight = rng.gamma(3, 1, COUNT), rng.integers(1, 3, COUNT)
    plain = fit({"y": y, "t": t, "w": weight}, f"y ~ {term}", weights="w", method="inla")
    rows = np.repeat(range(COUNT), weight)
    changed = {"y": [*(1e4 * y[rows]).tolist(), None], "t": np.append(2000 + 1e3 * t[rows], 1e5)}
    found = fitted(fit(changed, f"y ~ {term}", method="inla"))
    assert_allclose(found[:, :-1] / 1e4, fitted(plain)[:, rows], atol=1e-4)
    assert found[1, -1] > found[1, :-1].max()


def test_a_smooth_finds_a_curve_with_many_turns(rng):
    x = rng.uniform(0, 1, 600)
    curve = np.sin(40 * x)
    for term in ("s(x)", "rw2(x)", "rw1(x)"):
        result = fit({"y": rng.normal(curve, 0.4), "x": x}, f"y ~ {term}")
        assert np.std(fitted(result)[0] - curve) < 0.17


def test_names_leave_out_settings_unless_they_clash(y):
    data = {"y": y, "t": PLACES % 10, "g": np.resize(["a", "b"], COUNT)}
    built = model(data, "y ~ rw1(t) + rw1(t, by = g) + rw1(t, period = 5) + ar1(t, by = g)")
    labels = built.layout.labels(built.locations)
    assert list(labels) == ["rw1(t)", "rw1(t):g", "rw1(t).1", "ar1(t)"]
    assert labels["rw1(t):g"][9:11] == ["9:a", "0:b"]


def test_a_graph_is_matched_by_label_however_it_is_written(y):
    edges, area, names = lattice_edges(5, 6), np.arange(COUNT), [f"area {k}" for k in range(COUNT)]
    spelled = [[names[b], names[a]] for a, b in edges] + [[names[a], names[b]] for a, b in edges[::2]]
    results = [
        fit({"y": y, "a": column}, "y ~ besag(a, graph = map)", graphs={"map": {"edges": graph}})
        for column, graph in [
            (area, edges),
            (area * 1.0, [[str(a), 1.0 * b] for a, b in edges]),
            (names, [*spelled, [names[0], names[0]]]),
        ]
    ]
    for other in results[1:]:
        assert_allclose(fitted(other), fitted(results[0]), atol=1e-6)


def test_mixing_may_be_fixed_at_either_end(y):
    data, fields = {"y": y, "a": np.arange(COUNT)}, {"graphs": {"map": {"edges": lattice_edges(5, 6)}}}
    for mixing, term, name in ((0, "(1 | a)", "Intercept|a"), (1, "besag(a, graph = map)", "besag(a)")):
        priors = {"sigma": fixed(0.3), "sd(bym2(a))": fixed(1), "mixing(bym2(a))": fixed(mixing)}
        found = fit(data, "y ~ bym2(a, graph = map)", priors=priors, **fields)
        plain = fit(data, f"y ~ {term}", priors={"sigma": fixed(0.3), f"sd({name})": fixed(1)}, **fields)
        assert_allclose(fitted(found), fitted(plain), atol=1e-5)
        assert found["fixed"]["mixing(bym2(a))"]["value"] == mixing


MAP = {"map": {"edges": [[0, 1], [1, 2]]}}


@pytest.mark.parametrize(
    ("terms", "fields", "code", "words"),
    [
        ("t + rw2(t)", {}, "not_identified", "'t'"),
        ("g * t + rw2(t, by = g)", {}, "not_identified", "trend"),
        ("rw2(t) + rw2(t, by = g)", {}, "not_identified", "each other"),
        ("rw2(t) + rw2(I(2 * t))", {}, "not_identified", "each other"),
        ("rw2(t, by = g)", {"predict": {"t": [1], "g": ["c"]}}, "unseen_level", "trend"),
        ("rw2(a)", {}, "too_few_values", "4 or more"),
        ("rw3(t)", {}, "unknown_function", "Did you mean 'rw"),
        ("g:rw1(t)", {}, "invalid_formula", "by = "),
        ("rw1(t, cycle = true)", {}, "invalid_formula", "cyclic"),
        ("rw1(t, step = month)", {}, "invalid_formula", "does not hold dates"),
        ("rw1(t, step = 0)", {}, "invalid_formula", "positive"),
        ("rw1(t, cyclic = false, period = 3)", {}, "invalid_formula", "cyclic"),
        ("rw1(t, by = y)", {}, "invalid_formula", "response"),
        ("s(t, by = z)", {}, "invalid_formula", "fractions"),
        ("s(t, k = 3)", {}, "invalid_formula", "from 5"),
        ("rw1(day)", {}, "invalid_date", "row 3 of `data` is '03/01/2024'"),
        ("rw1(g)", {}, "invalid_date", "`factors`"),
        ("rw1(t)", {"predict": {"a": [1]}}, "unknown_column", "'t'"),
        ("besag(a)", {"graphs": MAP}, "invalid_formula", "graph = map"),
        ("besag(a, graph = maps)", {"graphs": MAP}, "unknown_graph", "Did you mean 'map'"),
        ("besag(t, graph = map)", {"graphs": MAP}, "unknown_area", "'t' in row 4 of `data` is '3'"),
        ("bym2(a, graph = map)", {"graphs": MAP, "predict": {"a": [7]}}, "unknown_area", "predict.data"),
        ("bym2(a, graph = map)", {"graphs": {"map": {"edges": [[0, 1], [2]]}}}, "invalid_graph", "edge 2"),
        ("bym2(a, graph = map)", {"graphs": {"map": {"edges": [[0, None]]}}}, "invalid_graph", "None"),
        ("bym2(a, graph = map)", {"graphs": {"map": [[0, 1]]}}, "invalid_graph", "object"),
        ("ar1(t)", {"priors": {"rho(ar1(t))": fixed(1)}}, "invalid_prior", "between -1 and 1"),
        ("ar1(z)", {"priors": {"rho(ar1(z))": fixed(-0.5)}}, "invalid_prior", "between 0 and 1"),
    ],
)
def test_a_refusal_names_its_cause(terms, fields, code, words, y, rng):
    day = dates("2024-01-01", "D").astype(str).tolist()
    day[2] = "03/01/2024"
    data = {"y": y, "t": PLACES, "a": PLACES % 3, "g": np.resize(["a", "b"], COUNT), "z": rng.random(COUNT), "day": day}
    error = refusal(data, f"y ~ {terms}", **fields)
    assert (error.code, words in error.detail) == (code, True), error.detail


def test_a_spline_beside_its_own_slope_is_noted(y):
    assert "'t'" in warning(fit({"y": y, "t": PLACES}, "y ~ t + s(t)"), "aliased_columns")


@pytest.mark.parametrize(("frequency", "term"), [("D", "ar1(t)"), ("MS", "ar1(t)"), ("h", "rw1(t, period = day)")])
def test_days_and_daily_cycles_follow_the_local_clock(frequency, term, rng):
    times, y = pd.date_range("2021-03-27", periods=60, freq=frequency, tz="Europe/Berlin"), rng.normal(size=60)
    zoned, plain = (
        fit({"y": y, "t": [time.isoformat()[:end] for time in times]}, f"y ~ {term}", method="inla") for end in (25, 19)
    )
    assert zoned["criteria"] == plain["criteria"]


def test_hours_are_elapsed_time_when_the_clocks_change(rng):
    times, y = pd.date_range("2021-10-30", periods=60, freq="h", tz="Europe/Berlin"), rng.normal(size=60)
    zoned, counted = (fit({"y": y, "t": t}, "y ~ rw1(t)") for t in ([time.isoformat() for time in times], range(60)))
    assert zoned["criteria"] == pytest.approx(counted["criteria"])


def test_a_cycle_of_labels_has_room_for_those_without_rows(rng):
    columns, factors = {"y": rng.normal(size=20), "t": list("bcde") * 5}, {"t": list("abcdefg")}
    assert fit(columns, "y ~ rw1(t, cyclic = true)", factors=factors)["model"]["effects"]["rw1(t)"]["period"] == 7
    assert "`period`" in refusal(columns, "y ~ rw1(t, cyclic = 7)", factors=factors).detail
    assert "rw2()" in refusal(columns, "y ~ s(t)").detail


def test_splines_by_level_beside_their_own_slopes_are_noted(y):
    assert warning(
        fit({"y": y, "t": PLACES, "g": np.resize(["a", "b"], len(y))}, "y ~ t * g + s(t, by = g)"), "aliased_columns"
    )
