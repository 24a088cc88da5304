"""The baselines: a twin in PyTorch of each model, with the same sizes and weights."""
