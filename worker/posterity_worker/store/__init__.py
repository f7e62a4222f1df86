"""The SQL store: the only truth about jobs, datasets and results."""

from posterity_worker.settings import Settings
from posterity_worker.store.database import Database
from posterity_worker.store.datasets import Datasets
from posterity_worker.store.jobs import Jobs
from posterity_worker.store.leases import Leases
from posterity_worker.store.pools import Pools
from posterity_worker.store.tables import Tables


class Store:
    def __init__(self, settings: Settings, will_fork: bool = False) -> None:
        """A process that `will_fork` keeps no connection open, since a child must not inherit one."""
        self.database = Database(settings, will_fork)
        self.tables = Tables(self.database)
        self.datasets = Datasets(self.database, self.tables)
        self.jobs = Jobs(self.database, self.tables)
        self.leases = Leases(self.database, self.tables)
        self.pools = Pools(self.database)
