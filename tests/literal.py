"""The supplement's equations in NumPy, with items as columns, sharing no code with featjax."""

import numpy as np


def hebbian(w, pre, eta):
    """Equation 12 for every (item, unit, input), then summed over items."""
    h, x = (w @ pre).T[:, :, None], pre.T[:, None, :]
    each = h * (x - h * w) if eta > 0 else h * x / (1 + (w**2).sum(axis=1, keepdims=True))
    return eta * each.sum(axis=0)


def one_step(weights, x, y, gamma, eta, rate):
    """The contrastive and Hebbian updates of W1, and the update of W2."""
    w1, w2 = weights
    h = w1 @ x
    y_hat = w2 @ h
    clamped, free = h + gamma * w2.T @ y, h + gamma * w2.T @ y_hat
    return (
        rate * w2.T @ (y - y_hat) @ x.T,
        hebbian(w1, x, eta),
        rate * (y @ clamped.T - y_hat @ free.T),
    )


def train(task, weights, gamma, eta, rate, epochs):
    """The error before each epoch and after the last, the final weights, and the summed norms."""
    x, y = task.inputs.T, task.targets.T
    (w1, w2), errors, norms = weights, [], np.zeros(4)
    for _ in range(epochs):
        errors.append(np.sum((y - w2 @ w1 @ x) ** 2))
        contrastive, hebb, second = one_step((w1, w2), x, y, gamma, eta, rate)
        norms += [np.linalg.norm(d) for d in (contrastive, hebb, contrastive + hebb, second)]
        w1, w2 = w1 + contrastive + hebb, w2 + second
    return np.array([*errors, np.sum((y - w2 @ w1 @ x) ** 2)]), (w1, w2), norms


def settle(weights, x, y, gamma, dt, updates):
    """Equations 9 and 10: the activity of layers 0 to D, clamped to y unless it is None."""
    depth = len(weights)
    h = [x, *(np.zeros((len(w), x.shape[1])) for w in weights)]
    if y is not None:
        h[depth] = y
    for _ in range(updates):
        new = list(h)
        for i in range(1, depth + (y is None)):
            feedback = gamma * weights[i].T @ h[i + 1] if i < depth else 0
            new[i] = h[i] + dt * (-h[i] + weights[i - 1] @ h[i - 1] + feedback)
        h = new
    return h


def settled_update(weights, x, y, gamma, eta, rate, dt, updates):
    """Equations 11 and 12."""
    free, clamped = (settle(weights, x, target, gamma, dt, updates) for target in (None, y))
    depth, changes, pre = len(weights), [], x
    for i, w in enumerate(weights, start=1):
        contrast = clamped[i] @ clamped[i - 1].T - free[i] @ free[i - 1].T
        changes.append(rate * gamma ** (i - depth) * contrast + (i < depth) * hebbian(w, pre, eta))
        pre = w @ pre
    return changes
