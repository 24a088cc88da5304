"""The steps of one run, in order: `request`, `reading`, `planning`, `running` and `reporting`."""
