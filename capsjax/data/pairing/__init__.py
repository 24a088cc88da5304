"""Examples and their masks, in any layout or annotation. `masked.py` is the way in."""
