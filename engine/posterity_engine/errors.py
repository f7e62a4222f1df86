"""Errors and warnings that reach users: a stable code, and a detail that names the cause."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict


class PosterityError(Exception):
    def __init__(self, code: str, detail: str, **place: Any) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.place = place

    def as_json(self) -> dict[str, Any]:
        return {"code": self.code, "detail": self.detail, **self.place}


class InputError(PosterityError):
    """The request or its data can be seen to be wrong without fitting."""


class FitError(PosterityError):
    """The fit could not produce a posterior."""


class Notice(TypedDict):
    """An entry of a result's `warnings`."""

    code: str
    detail: str


def quoted(text: object, limit: int = 60) -> str:
    shown = str(text)
    return f"'{shown}'" if len(shown) <= limit else f"'{shown[:limit]}...'"


def listed(items: Sequence[object], limit: int = 30) -> str:
    shown = ", ".join(quoted(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, if one is near."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name[:100].casefold(), folded, n=1, cutoff=0.6)
    return f" Did you mean {quoted(folded[nearest[0]])}?" if nearest else ""


def row_name(index: int) -> str:
    """Messages count data rows from 1, as R and spreadsheets do."""
    return f"row {index + 1}"
