"""Volumes with their geometry, in every format. `volumes.py` is the way in.

- DICOM values are in the scanner's units, and MONOCHROME1 is inverted. Echoes are channels, gaps
  are resampled, scouts are passed over, and `--series` chooses among scans. A radiograph is a
  picture. A predicted mask is a NIfTI file.
- A TIFF stack is read by its ImageJ or OME axes. An array is taken to have the run's spacing.
- A mask without geometry is matched voxel for voxel. If over a tenth of a mask's objects lie
  outside its scan, `--geometry` must say how to match them.
- The segments of 3D Slicer or DICOM SEG are regions, which are matched by name. The model predicts
  only the combinations of regions that the training masks hold.
"""
