import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fitting import fit, model, refusal, warning
from posterity_engine.errors import InputError

DATA = {
    "y": [1.5, 2.0, 0.5, 3.0, 2.5, 4.0],
    "a": ["p", "q", "r", "p", "q", "r"],
    "b": ["u", "u", "u", "v", "v", "v"],
    "x": [1.0, 2.0, 4.0, 7.0, 11.0, 16.0],
    "z": [0.0, 1.0, 0.0, 2.0, 1.0, 2.0],
}
X, Z = np.array(DATA["x"]), np.array(DATA["z"])


def matrix(formula, data=DATA, **fields):
    return model(data, formula, **fields).rows.matrix(slice(None))


# The columns of model.matrix in R 4.2, in its order.
@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ 1", "Intercept"),
        ("y ~ a * x", "Intercept a[q] a[r] x a[q]:x a[r]:x"),
        ("y ~ a:b", "Intercept a[p]:b[u] a[q]:b[u] a[r]:b[u] a[p]:b[v] a[q]:b[v] a[r]:b[v]"),
        ("y ~ 0 + a + b", "a[p] a[q] a[r] b[v]"),
        ("y ~ x + b - 1", "x b[u] b[v]"),
        ("y ~ -1 + x + 1", "Intercept x"),
        ("y ~ x:a", "Intercept x:a[p] x:a[q] x:a[r]"),
        ("y ~ x + x:a", "Intercept x x:a[q] x:a[r]"),
        ("y ~ a/b", "Intercept a[q] a[r] a[p]:b[v] a[q]:b[v] a[r]:b[v]"),
        ("y ~ b + x %in% b", "Intercept b[v] b[u]:x b[v]:x"),
        ("y ~ (b + x + z)^2", "Intercept b[v] x z b[v]:x b[v]:z x:z"),
        ("y ~ b * x * z - b:x:z - x:b", "Intercept b[v] x z b[v]:z x:z"),
        ("y ~ z:x + x", "Intercept x z:x"),
        ("y ~ x:z + z:b", "Intercept x:z z:b[v]"),
        ("y ~ . - a", "Intercept b[v] x z"),
        ("log(y) ~ . - a - b", "Intercept x z"),
        ("y ~ factor(z) + I(x>3)", "Intercept factor(z)[1] factor(z)[2] I(x > 3)[true]"),
        ("y ~ poly(x,2) + I( z ^2/2+1 ) + offset(log(x))", "Intercept poly(x, 2)[1] poly(x, 2)[2] I(z^2/2 + 1)"),
    ],
)
def test_columns_are_those_of_r(formula, names):
    assert " ".join(model(DATA, formula).names) == names


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(-x^2 + 2 * z / 4 - 1)", -(X**2) + Z / 2 - 1),
        ("I(2^-z)", 2**-Z),
        ("I(x - z - 1)", X - Z - 1),
        ("log(x, 2)", np.log2(X)),
        ("sqrt(exp(z))", np.exp(Z / 2)),
        ("scale(log(x))", (np.log(X) - np.log(X).mean()) / np.log(X).std(ddof=1)),
        ("scale(x, scale = FALSE)", X - X.mean()),
        ("scale(x, center = FALSE)", X / np.sqrt(X @ X / 5)),
        ("sin(2 * pi * x / 12)", np.sin(np.pi * X / 6)),
        ("I(a == 'q' | x >= 11)", [0, 1, 0, 0, 1, 1]),
        ("x:z", X * Z),
        ("poly(x, 3, raw = T)", X**3),
    ],
)
def test_values(term, values):
    assert_allclose(matrix(f"y ~ {term}")[-1], values, atol=1e-14)


def test_poly_is_the_orthonormal_basis_with_positive_leading_terms():
    q, r = np.linalg.qr(np.vander(X, 4, increasing=True))
    assert_allclose(matrix("y ~ poly(x, 3)")[1:], (q * np.sign(np.diag(r))).T[1:], atol=1e-12)


def test_backticks_dots_and_other_alphabets():
    data = {"body mass": DATA["y"], "Air.Flow": X, "größe (cm)": Z}
    assert model(data, "`body mass` ~ Air.Flow + `größe (cm)` + log(`größe (cm)` + 1)").names == [
        "Intercept", "Air.Flow", "größe (cm)", "log(`größe (cm)` + 1)",
    ]  # fmt: skip
    assert model(data, "`body mass` ~ .").names == ["Intercept", "Air.Flow", "größe (cm)"]


def test_dot_leaves_out_the_columns_that_the_request_uses():
    assert model({"y": [1, 0, 2], "x": [1, 2, 4], "n": [3, 3, 3]}, "y ~ .", family="binomial", trials="n").names == [
        "Intercept",
        "x",
    ]


def test_levels_follow_the_declared_order_and_are_spelled_as_whole_numbers():
    result = fit(DATA, "y ~ z", factors={"z": [2, 0, 1]})
    assert list(result["coefficients"]) == ["Intercept", "z[0]", "z[1]"]
    assert result["model"]["factors"] == {"z": {"levels": ["2", "0", "1"], "reference": "2"}}


@pytest.mark.parametrize(
    ("formula", "code", "position", "words"),
    [
        ("y ~ x + Z", "unknown_column", 9, "Did you mean 'z'?"),
        ("y ~ . - xx", "unknown_column", 9, "Did you mean 'x'?"),
        ("y ~ lgo(x)", "unknown_function", 5, "Did you mean 'log'?"),
        ("y ~ x + * z", "invalid_formula", 9, "'*' is not expected"),
        ("y ~ (x + z", "invalid_formula", 11, "never closed"),
        ("y ~ x z", "invalid_formula", 7, "operator missing"),
        ("x + z", "invalid_formula", 6, "response ~ terms"),
        ("y ~ 2 * x", "invalid_formula", 5, "I(2 * x)"),
        ("y ~ x + y", "invalid_formula", 9, "cannot also be a term"),
        ("y ~ x:offset(z)", "invalid_formula", 7, "offset()"),
        ("y ~ poly(z, 3)", "invalid_formula", 5, "distinct values"),
        ("y ~ log(x, bass = 2)", "invalid_formula", 5, "log(x, base)"),
        ("cbind(y, x) ~ z", "invalid_formula", 1, "binomial"),
        ("y ~ __import__('os')", "unknown_function", 5, "no function"),
        ("y ~ I(a == 'P')", "invalid_formula", 12, "'p', 'q', 'r'"),
        ("y ~ x; z", "invalid_formula", 6, "no meaning"),
    ],
)
def test_errors_point_at_the_place(formula, code, position, words):
    error = refusal(DATA, formula)
    assert (error.code, error.place["position"]) == (code, position)
    assert words in error.detail


def test_a_power_that_r_would_ignore_is_pointed_out():
    assert "I(x^2)" in warning(fit(DATA, "y ~ x^2"), "power_ignored")


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ " + "x + " * 3000 + "x",
        "y ~ " + "(" * 2000 + "x" + ")" * 2000,
        "y ~ " + " * ".join(f"I(x + {k})" for k in range(40)),
        "y ~ (" + " + ".join(f"I(x + {k})" for k in range(60)) + ")^60",
    ],
    ids=["long", "deep", "product", "power"],
)
def test_formulas_past_the_limits_are_refused(formula):
    assert refusal(DATA, formula).code == "too_large"


def test_a_long_sum_is_not_a_deep_one():
    assert len(model(DATA, "y ~ " + "+".join(["x"] * 4000)).names) == 2


def expressions(leaves):
    calls = st.sampled_from(["I", "log", "scale", "poly", "factor", "offset", "cbind", "", "-", "!"])
    operators = st.sampled_from(["+", "-", "*", "/", ":", "^", "%in%", ">", "==", "|", ","])
    return st.tuples(calls, leaves).map("{0[0]}({0[1]})".format) | st.tuples(leaves, operators, leaves).map("".join)


EXPRESSIONS = st.recursive(
    st.sampled_from([*DATA, ".", "0", "1", "2", "'p'", "pi", "TRUE", "1e999"]), expressions, max_leaves=6
)


@given(st.just("y") | EXPRESSIONS, EXPRESSIONS | st.text(max_size=12), st.sampled_from(["gaussian", "binomial"]))
def test_any_formula_gives_a_model_or_an_input_error(left, right, family):
    try:
        built = model(DATA, f"{left} ~ {right}", family=family, predict=DATA)
    except InputError as error:
        assert error.detail
    else:
        assert np.isfinite(built.basis.transform).all()
        assert_allclose(built.predict_rows.design.matrix(slice(None)), built.rows.matrix(slice(None)))
