"""Runs jobs: the store, the job runner, the local pool and the Celery app."""
