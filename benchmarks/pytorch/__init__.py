"""The baselines: a twin in PyTorch of each model, with the same sizes and weights.

They have channels-last convolutions, and route by whichever products suit their sizes.
"""
