"""The SQL store: the only truth about jobs, datasets and results."""

from posterity_worker.settings import Settings
from posterity_worker.store.database import Database
from posterity_worker.store.datasets import Datasets
from posterity_worker.store.deliveries import Deliveries
from posterity_worker.store.jobs import Jobs
from posterity_worker.store.keys import Keys
from posterity_worker.store.leases import Leases
from posterity_worker.store.pools import Pools
from posterity_worker.store.receipts import Receipts
from posterity_worker.store.tables import Tables


class Store:
    def __init__(self, settings: Settings, will_fork: bool = False) -> None:
        """A process that `will_fork` keeps no connection open, since a child must not inherit one."""
        self.database = Database(settings, will_fork)
        self.tables = Tables(self.database)
        self.leases = Leases(self.database, self.tables)
        self.pools = Pools(self.database)
        self.keys = Keys(self.database)
        self.receipts = Receipts(self.database)
        self.deliveries = Deliveries(self.database)

    def jobs(self, account: str) -> Jobs:
        return Jobs(self.database, self.tables, account)

    def datasets(self, account: str) -> Datasets:
        return Datasets(self.database, self.tables, account)
