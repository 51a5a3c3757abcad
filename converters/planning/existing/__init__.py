"""Plans an export that exists again, to tell whether it may be skipped and for `verify --source`."""
