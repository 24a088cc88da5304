"""One reader for each file format.

That of a public data set takes a folder. It returns `{"train": split, "test": split}`, each split
being `{"image": uint8 [N, H, W, C], "label": int32 [N]}`, or None if none of its files are there.
"""
