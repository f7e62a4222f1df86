"""A request's `mcmc` field."""

from dataclasses import dataclass

DEFAULT_ESS = 1000


@dataclass(frozen=True)
class Settings:
    chains: int = 4
    warmup: int | None = None
    thin: int = 1
    draws: int | None = None
    min_ess: int | None = None

    @property
    def wanted_ess(self) -> int:
        return self.min_ess or DEFAULT_ESS
