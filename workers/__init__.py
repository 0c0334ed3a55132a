"""The Celery app. It is installed as `auditor.workers`."""
