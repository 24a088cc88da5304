"""The papers' equations as float64 NumPy loops, sharing nothing with the library."""

import numpy as np

# Votes as [input][output][dimension]: all agree about output 0, and not about output 1.
VOTES = np.array([[[1, 0], [0, 1]], [[1, 0], [0, -1]], [[1, 1], [0, 1]]], np.float32)


def squash(s):
    norm = np.linalg.norm(s)
    return s * 0 if norm == 0 else norm**2 / (1 + norm**2) * s / norm


def dynamic_routing(
    votes,
    iterations,
    bias=None,
    prior=None,
    mask=None,
    leaky=False,
    temperature=1,
    gates=None,
    average=False,
):
    """One example: poses, lengths and couplings."""
    votes = np.asarray(votes, np.float64)
    inputs, outputs, size = votes.shape
    logits = np.zeros((inputs, outputs)) + (0 if prior is None else prior)
    gates = np.ones(inputs) if gates is None else gates
    scale = outputs / max(gates @ (np.ones(inputs) if mask is None else mask), 1) if average else 1
    for _ in range(iterations):
        couplings = np.zeros((inputs, outputs))
        for i in range(inputs):
            if mask is None or mask[i]:
                weights = np.exp(logits[i] / temperature)
                couplings[i] = gates[i] * weights / (weights.sum() + leaky)
        poses = np.zeros((outputs, size))
        for j in range(outputs):
            total = scale * sum(couplings[i, j] * votes[i, j] for i in range(inputs))
            poses[j] = squash(total + (0 if bias is None else bias[j]))
            for i in range(inputs):
                logits[i, j] += votes[i, j] @ poses[j]
    return poses, np.linalg.norm(poses, axis=-1), couplings


def finite_differences(function, x, step=1e-6):
    """The gradient of a scalar function of a float64 array."""
    gradient = np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[index] = step
        gradient[index] = (function(x + nudge) - function(x - nudge)) / (2 * step)
    return gradient


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def uniform_routing(votes):
    inputs, outputs, _ = votes.shape
    poses = np.array([squash(votes[:, j].sum(0) / outputs) for j in range(outputs)])
    return poses, np.linalg.norm(poses, axis=-1), np.full((inputs, outputs), 1 / outputs)


def attention_routing(votes, offsets):
    inputs, outputs, size = votes.shape
    agreement, poses = np.zeros((inputs, outputs)), np.zeros((outputs, size))
    for i, j, k in np.ndindex(inputs, outputs, inputs):
        agreement[i, j] += votes[i, j] @ votes[k, j] / np.sqrt(size)
    couplings = np.array([softmax(row) for row in agreement])
    for j in range(outputs):
        total = (couplings[:, j] + offsets[:, j]) @ votes[:, j]
        poses[j] = (1 - np.exp(-np.linalg.norm(total))) * total / np.linalg.norm(total)
    return poses, np.linalg.norm(poses, axis=-1), couplings


def inverted_routing(votes, iterations, readout):
    inputs, outputs, size = votes.shape
    poses = np.zeros((outputs, size))
    for _ in range(iterations):
        couplings = np.array([softmax((row * poses).sum(-1) / np.sqrt(size)) for row in votes])
        for j in range(outputs):
            total = sum(couplings[i, j] * votes[i, j] for i in range(inputs))
            poses[j] = (total - total.mean()) / np.sqrt(total.var() + 1e-5)
    return poses, 1 / (1 + np.exp(-poses @ readout)), couplings


def em_routing(
    votes,
    iterations,
    activations,
    beta_a,
    beta_u,
    inverse_temperature,
    normalize_mass=False,
    assignment_temperature=1,
    variance_floor=1e-4,
):
    inputs, outputs, _ = votes.shape
    likelihoods, means, active = np.ones((inputs, outputs)), votes[0] * 0, np.zeros(outputs)
    for t in range(iterations):
        couplings = likelihoods / likelihoods.sum(1, keepdims=True)
        for j in range(outputs):
            r = couplings[:, j] * activations
            means[j] = r @ votes[:, j] / r.sum()
            variance = r @ (votes[:, j] - means[j]) ** 2 / r.sum() + variance_floor
            mass = r.sum() / (inputs / outputs if normalize_mass else 1)
            cost = np.sum((beta_u[j] + np.log(np.sqrt(variance))) * mass)
            sharpness = inverse_temperature * (1 - 0.95 ** (t + 1))
            active[j] = 1 / (1 + np.exp(-sharpness * (beta_a[j] - cost)))
            densities = np.exp(-((votes[:, j] - means[j]) ** 2) / (2 * variance))
            likelihoods[:, j] = active[j] * (densities / np.sqrt(2 * np.pi * variance)).prod(1)
        likelihoods **= 1 / assignment_temperature
    return means, active, couplings


def iterated_pooling(vectors, iterations):
    pooled = vectors.mean(0)
    for _ in range(iterations):
        pooled = softmax(vectors @ pooled) @ vectors
    return pooled


def convolve(inputs, kernel, strides, padding):
    """One example in any number of dimensions, `[*sides, C]`."""
    parents, pairs = window_pairs(inputs.shape[:-1], kernel.shape[:-2], strides, padding)
    taps = kernel.reshape(-1, *kernel.shape[-2:]).astype(float)
    outputs = np.zeros((*parents, kernel.shape[-1]))
    for child, parent, tap in pairs:
        outputs[parent] += inputs[child] @ taps[tap]
    return outputs


def window_pairs(grid, kernel, strides, padding):
    """The parents' grid, and the (child, parent, tap) of a convolution that lie on both grids."""
    grid, strides = np.array(grid), np.array(strides)
    parents, before = (grid - kernel) // strides + 1, 0
    if padding == "SAME":
        parents = -(-grid // strides)
        before = np.maximum((parents - 1) * strides + kernel - grid, 0) // 2
    pairs = []
    for parent in np.ndindex(*parents):
        for tap, place in enumerate(np.ndindex(*kernel)):
            child = parent * strides + place - before
            if (child >= 0).all() and (child < grid).all():
                pairs.append((tuple(child), parent, tap))
    return tuple(parents), pairs


def route_pairs(poses, weights, parents, pairs, rule):
    """Two iterations of "dynamic" or "em" routing of `[*grid, B, D]` over (child, parent, tap).

    EM has a normalised mass, the inputs' lengths as activations, and no learned costs. Returns the
    parents' poses and activations, and the sum of their couplings.
    """
    types, (_, capsules, _, size) = poses.shape[-2], weights.shape
    edges = [
        ((*child, b), (*parent, c), poses[child][b] @ weights[tap * types + b, c])
        for child, parent, tap in pairs
        for b, c in np.ndindex(types, capsules)
    ]
    votes = np.array([vote for *_, vote in edges])
    lengths = np.array([np.linalg.norm(poses[child]) for child, *_ in edges])
    of_child, of_parent = {}, {}
    for index, (child, parent, _) in enumerate(edges):
        of_child.setdefault(child, []).append(index)
        of_parent.setdefault(parent, []).append(index)

    logits, couplings, first_mass = np.zeros(len(edges)), np.zeros(len(edges)), {}
    outputs = np.zeros((*parents, capsules, size))
    active, mass = np.zeros((2, *parents, capsules))
    for t in range(2):
        for own in of_child.values():
            couplings[own] = softmax(logits[own])
        for parent, own in of_parent.items():
            mass[parent] = couplings[own].sum()
            if rule == "dynamic":
                outputs[parent] = squash(couplings[own] @ votes[own])
                active[parent] = np.linalg.norm(outputs[parent])
                logits[own] += votes[own] @ outputs[parent]
                continue
            r = couplings[own] * lengths[own]
            outputs[parent] = r @ votes[own] / r.sum()
            squares = (votes[own] - outputs[parent]) ** 2
            variance = r @ squares / r.sum() + 0.01
            cost = (
                np.log(variance).sum() / 2 * r.sum() / first_mass.setdefault(parent, mass[parent])
            )
            active[parent] = 1 / (1 + np.exp((1 - 0.95 ** (t + 1)) * cost))
            fits = -(squares / variance + np.log(variance)).sum(-1) / 2
            logits[own] = (np.log(active[parent]) + fits) / 16
    return outputs, active, mass


def consensus_routing(votes, strengths, iterations, tolerance):
    """One example and one output, `[I, 5]` and `[I]`: its frame, activation and couplings."""
    votes, widths = np.asarray(votes, np.float64), np.array([tolerance, tolerance, 0.8, 0.8, 0.4])

    def couplings(frame):
        return np.array([np.exp(-np.sum(((vote - frame) / widths) ** 2) / 2) for vote in votes])

    def mean(weights):
        frame = weights @ votes / weights.sum()
        frame[2:4] /= np.linalg.norm(frame[2:4])
        return frame

    frame = mean(strengths)
    if iterations > 1 and len(votes) > 16:
        frame = max(votes[np.argsort(-strengths)[:16]], key=lambda x: couplings(x) @ strengths)
    for _ in range(iterations - 1):
        frame = mean(couplings(frame) * strengths)
    mass = couplings(frame) @ strengths
    return frame, mass**2 / (1 + mass**2), couplings(frame)


def equilibrium_routing(votes, temperature=1):
    votes, poses = np.asarray(votes, np.float64), np.zeros(votes.shape[1:])
    for _ in range(300):
        couplings = np.array([softmax((row * poses).sum(-1) / temperature) for row in votes])
        poses = np.array([squash(couplings[:, j] @ votes[:, j]) for j in range(len(poses))])
    return poses, np.linalg.norm(poses, axis=-1), couplings
