"""The stages of one run, in order: `request`, `reading`, `planning`, `running` and `reporting`."""
