"""Commands: flags from configurations, the set-up of the process, and errors for people."""

from capsjax.cli.experiment import main

__all__ = ["main"]
