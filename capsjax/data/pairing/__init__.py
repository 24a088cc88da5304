"""Examples and their masks, in any layout or annotation. `masked.py` is the way in.

| The data have | By default | Otherwise |
|---|---|---|
| Masks outside a folder such as `masks` | Their pixels must be flat regions | `--masks='*.png'` |
| Masks by several raters | A doubt | `--masks=rater1` |
| Examples with no mask | A doubt, but a whole test split is passed over | `--missing_masks` |
| A mask of another size, in proportion | It is brought to the image's | |
| A photograph that EXIF turns | The sizes or the edges tell how its mask fits | `--mask_frame` |
| Several examples in each patient's folder | No split parts a folder | `--group_column=none` |
| COCO's crowds and bare boxes | Their category; void | |
| Regions that overlap | The smaller is on top, or in LabelMe the later | |
| Run lengths | The pictures tell their direction | `--run_order` |

Transparency is background. In a held-out mask a stray value is ignored, with a warning, unless it
covers over a tenth as much as the known foreground, which is refused.
"""
