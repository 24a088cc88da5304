"""Tables, from their files to examples and labels. `table.py` is the way in.

| A table has | It is read so |
|---|---|
| Two rows of headers | As one. A row of units gives way to the names |
| A quote that closes no cell, as in `15"` | It is part of the text, and no rows are merged |
| `1,250`, or `1.044` beside `998` | As the other numbers show, or else `--decimal` must say |
| A column in two units; a formula that was never computed | It is refused |
| Merged cells, or `7` shown as `0007` | Filled, and as shown, but never rounded |
| `cat, dog` beside `dog` | As several labels, unless the parts never stand alone |
| A column for each class, with `0` for no | `?`, −1 and an empty cell are unknown |
| A square number of pixels; numbered steps on one scale | As images; as signals |
| Dates, remarks, or the labels under other names | They are passed over |

`--notidy_tables` takes every row and cell as it is stored. A `.txt` may hold fastText's lines.
Whole numbers are a quantity under a header such as `age`, or if they are bell-shaped, negative or
seldom repeated. They are classes under one such as `class`, or if there are 20 or fewer.
"""
