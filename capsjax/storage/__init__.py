"""The run directory, on a disk or an object store. This is its format, version 3.

| `config.json` | Meaning |
|---|---|
| `format_version`, `versions` | A newer format is refused; those of Python and the main packages |
| `experiment`, `preset`, `command` | How the run was last started |
| `config` | Every option, by the name of its flag. Paths are absolute |
| `typed`, `chosen`, `ignored` | The options that were given, chosen for the data, or of no effect |
| `task`, `input`, `task_facts`, `input_facts` | Their names, and what each learnt from the data |
| `class_names`, `preprocessing` | What prediction needs. An auto-encoder has an `image_shape` |
| `dataset`, `data_fingerprint`, `summary` | The data's name, their checksum, how they were read |
| `plugins`, `task_fingerprint` | Checksums of a plugin's code, and of a custom task's traced step |
| `total_steps`, `restart` | The planned length, and where the run was last made longer |
| `kernel_trials` | On an accelerator, each layer's comparison of its kernel with JAX |

| `result.json` | Meaning |
|---|---|
| `steps`, `parameters`, `devices`, `step_bytes` | Its size. The last is a step's memory |
| `seconds_per_step`, `training_seconds` | Without compiling, validation and saving |
| `best_step`, `validation_NAME` | The checkpoint that was tested, if validation chose it |
| `test_NAME`, `test_NAME_interval` | A figure and its interval, or without a test `validation_` |
| `baseline_test_NAME`, `difference_NAME` | With `--baseline`: the twin's, and ours less that |
| `calibration`, `tuned` | What validation chose: probabilities, thresholds, whole pieces |
| `classes`, `routing_diagnostics`, `likeliest_mislabelled` | Tables for the report |
| `test_mse`, `copy_mse`, `wrong_transformation_mse` | An auto-encoder's error, and two controls |

A classifier's figures are `accuracy`, `balanced_accuracy`, `macro_f1`, `auc`, `average_precision`
and `calibration_error`. Segmentation has `dice`, the mean over cases and foreground classes, and
regression `r2`, `mae` and `rmse`. A class that a test lacks is left out of every mean.

A line of `metrics.jsonl` has a `step` and the means over its batch, or `validation_` figures. A
line of `splits.jsonl` has an `example`, its `split`, its `position` there, any `mask`, `fold` and
`group`, and the `checksum` by which it is recognised. A checkpoint has `variables`, `optimizer` and
a `manifest.json` of checksums. While it is written or deleted, `STEP.partial` stands beside it. A
study's `config.json` lists its `runs`, its `main_run` and its `ensemble`.
"""
