"""Subjects made by plain NumPy loops, which share no code with featjax."""

import itertools

import numpy as np
import pandas as pd

CUBE = np.array(list(itertools.product([0, 1], repeat=3)))
SORTING = {"subject": "id", "inputs": ("a", "b", "c"), "target": "label", "response": "key"}
BANDIT = {"subject": "id", "inputs": "cue", "reward": "reward", "response": "key"}


def softmax_choice(rng, logits):
    return int(np.argmax(logits + rng.gumbel(size=len(logits))))


def bandit(rates, betas, trials=120, seed=0, biases=0.0):
    """Delta learners, who see one of two cues and choose one of two arms. The better reverses."""
    rng = np.random.default_rng(seed)
    rows = []
    for subject, (rate, beta, bias) in enumerate(np.broadcast(rates, betas, biases)):
        values = np.zeros((2, 2))
        for trial in range(trials):
            cue = rng.integers(2)
            better = (cue + trial // 40) % 2
            key = softmax_choice(rng, beta * values[cue] + [0, bias])
            reward = int(rng.random() < (0.8 if key == better else 0.2))
            values[cue, key] += rate * (reward - values[cue, key])
            rows.append((subject, "xy"[cue], "LR"[key], reward, "LR"[better]))
    return pd.DataFrame(rows, columns=["id", "cue", "key", "reward", "better"])


def network(rng, stimuli, labels, rate):
    """Backprop in 16 rectifiers, whose first layer has this rate. It yields each trial's logit."""
    w1 = 0.4 * rng.normal(size=(3, 16))
    b1 = np.full(16, -0.2)
    w2 = 0.1 * rng.normal(size=16)
    b2 = 0.0
    for x, y in zip(2.0 * stimuli - 1, 2.0 * labels - 1, strict=True):
        h = np.maximum(x @ w1 + b1, 0)
        output = h @ w2 + b2
        yield 4 * output
        delta = (y - output) * w2 * (h > 0)
        w1 += rate * np.outer(x, delta)
        b1 += rate * delta
        w2 += 0.02 * (y - output) * h
        b2 += 0.02 * (y - output)


def alcove(rng, stimuli, labels, rate, c=5.0, attention_rate=0.1, phi=2.0):
    """Kruschke's equations 1 to 6, with an output for each category."""
    attention = np.full(3, 1 / 3)
    weights = np.zeros((2, 8))
    for x, label in zip(stimuli, labels, strict=True):
        active = np.exp(-c * np.abs(CUBE - x) @ attention)
        outputs = weights @ active
        yield phi * (outputs[1] - outputs[0])
        teacher = np.where(np.arange(2) == label, np.maximum(1, outputs), np.minimum(-1, outputs))
        blame = (teacher - outputs) @ weights * active * c
        attention = np.maximum(attention - attention_rate * blame @ np.abs(CUBE - x), 0)
        weights += rate * np.outer(teacher - outputs, active)


def improver(rng, stimuli, labels, rate):
    """It grows surer with time of each stimulus that it has seen, whatever the problem."""
    seen = set()
    for trial, (x, label) in enumerate(zip(map(tuple, stimuli), labels, strict=True)):
        yield 4 * -np.expm1(-rate * trial) * (2 * label - 1) * (x in seen)
        seen.add(x)


def sorting(learner, rates, trials=96, seed=0):
    """Even subjects sort eight stimuli by one dimension, and odd ones by the XOR of two."""
    rng = np.random.default_rng(seed)
    tables = []
    for subject, rate in enumerate(rates):
        stimuli = CUBE[np.concatenate([rng.permutation(8) for _ in range(trials // 8)])]
        labels = stimuli[:, 0] ^ stimuli[:, 1] * (subject % 2)
        logits = np.fromiter(learner(rng, stimuli, labels, rate), float)
        keys = (logits + rng.logistic(size=trials) > 0).astype(int)
        columns = {"id": subject, "xor": subject % 2, "label": labels, "key": keys}
        tables.append(pd.DataFrame(stimuli, columns=list("abc")).assign(**columns))
    return pd.concat(tables, ignore_index=True)
