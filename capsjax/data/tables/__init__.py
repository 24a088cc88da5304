"""Tables, from their files to examples and labels. `table.py` is the way in."""
