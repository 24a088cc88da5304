"""Volumes with their geometry, in every format. `volumes.py` is the way in."""
