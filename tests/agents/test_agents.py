"""The built-in agents against their literal equations."""

import jax
import jax.numpy as jnp
import numpy as np
import people
import pytest
from scipy.special import softmax

from featjax import Free, InputError, Learner, agents, rules
from featjax.agents import Design, Trial, catalogue

RNG = np.random.default_rng(0)
SHOWN = RNG.integers(8, size=40)
X = people.CUBE[SHOWN].astype("f4")
LABELS = people.CUBE[SHOWN, 0] ^ people.CUBE[SHOWN, 1]
KEYS = RNG.integers(2, size=40)
TAUGHT = RNG.random(40) < 0.9


def run(agent, params, rewarded=False, taught=TAUGHT):
    """The first state, and the evidence before each trial."""
    design = Design(
        3, 2, 1, "choices", rewarded, (1, 1, 1), (1, 1, 1), people.CUBE * 1.0, np.ones(8, bool)
    )
    responses = np.eye(2)[KEYS]
    feedback = taught[:, None] & (responses > 0 if rewarded else np.ones((40, 2), bool))
    keys = jax.random.split(jax.random.key(1), 40)
    trials = Trial(X, np.eye(2)[LABELS] * feedback, feedback, responses, responses >= 0, keys)

    def step(state, trial):
        return agent.update(params, state, trial), agent.evidence(params, state, trial.x)

    @jax.jit
    def whole():
        first = agent.init(params, jax.random.key(0), design)
        return first, jax.lax.scan(step, first, trials)[1]

    return jax.device_get(whole())


def test_alcove_follows_kruschkes_equations_on_his_scale():
    params = {"specificity": 5.0, "learning_rate": 0.3, "attention_rate": 0.1}
    _, evidence = run(agents.Alcove(), params, taught=np.ones(40, bool))
    expected = list(people.alcove(None, X, LABELS, 0.3, phi=1))
    np.testing.assert_allclose(evidence[:, 1] - evidence[:, 0], expected, atol=1e-4)


def test_q_learning_forgets_and_learns_from_the_chosen_option_alone():
    params = {"learning_rate": 0.6, "negative_rate": 0.2, "forgetting": 0.1, "initial_value": 0.3}
    _, evidence = run(agents.QLearning(), params, rewarded=True)
    values = np.full((8, 2), 0.3)
    for shown, key, label, taught, ours in zip(SHOWN, KEYS, LABELS, TAUGHT, evidence, strict=True):
        np.testing.assert_allclose(ours, values[shown], atol=1e-6)
        error = taught * ((key == label) - values[shown, key])
        values[shown, key] += (0.6 if error > 0 else 0.2) * error
        values += 0.1 * (0.3 - values)


def test_the_learning_curve_knows_only_what_it_was_told():
    _, evidence = run(agents.LearningCurve(), {"time_constant": 10.0})
    for t, ours in enumerate(evidence):
        known = np.any(TAUGHT[:t] & (SHOWN[:t] == SHOWN[t]))
        expected = (1 - np.exp(-TAUGHT[:t].sum() / 10)) * known * np.eye(2)[LABELS[t]]
        np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_the_logistic_model_climbs_the_likelihood_of_the_responses():
    params = {"stimulus_rate": 0.3, "bias_rate": 0.2, "history_rate": 0.1, "forgetting": 0.05}
    _, evidence = run(agents.Logistic(), params)
    weights = np.zeros((4, 2))
    repeats = np.zeros(2)
    last = np.zeros((2, 2))
    for x, key, label, taught, ours in zip(X, KEYS, LABELS, TAUGHT, evidence, strict=True):
        logits = np.r_[x, 1] @ weights + repeats @ last
        np.testing.assert_allclose(ours, logits, atol=1e-5)
        error = np.eye(2)[key] - softmax(logits)
        weights = 0.95 * weights + np.outer(np.r_[0.3 * x, 0.2], error)
        repeats += 0.1 * last @ error
        last = np.eye(2)[[key, label]] * [[1], [taught]]


NETWORK = {"learning_rate": 0.3, "readout_rate": 0.1, "init_scale": 0.5, "readout_scale": 0.2}
NETWORK |= {"threshold": 0.1, "attention_rate": 0.05, "specificity": 6.0, "memory_rate": 0.2}


@pytest.mark.parametrize("form", ["plain", "rewarded", "frozen", "unnormalised", "gated"])
def test_a_network_has_a_rate_for_each_layer(form):
    options = {"frozen": form == "frozen", "normalised": form != "unnormalised"}
    learner = Learner(rules.backprop(), (50,), **options)
    gated = form == "gated"
    first, evidence = run(
        agents.GatedNetwork(learner) if gated else learner, NETWORK, form == "rewarded"
    )
    lower, upper = (first.wiring if gated else first).network.params.values()
    w1, b1, w2, b2 = (
        np.array(x[name], float) for x in (lower, upper) for name in ("kernel", "bias")
    )
    assert [w1.std(), w2.std()] == pytest.approx([0.5, 0.2], rel=0.25)
    np.testing.assert_allclose(b1, -0.1)
    first_rate, last_rate = (0, 0.3) if form == "frozen" else (0.3, 0.1)
    gates = np.ones(3)
    memory = np.zeros((8, len(b2)))
    for x, key, label, taught, ours in zip(X[:25], KEYS, LABELS, TAUGHT, evidence, strict=False):
        h = np.maximum(gates * x @ w1 + b1, 0)
        distances = np.abs(people.CUBE - x)
        similarity = np.exp(-2 * distances @ gates)
        outputs = h @ w2 + b2 + similarity @ memory
        np.testing.assert_allclose(
            ours, outputs if form == "rewarded" else [0, *outputs], 2e-3, 2e-3
        )
        if form == "rewarded":
            error = taught * np.eye(2)[key] * ((key == label) - outputs)
        else:
            error = taught * (2 * label - 1 - outputs)
        delta = w2 @ error * (h > 0)
        to_gates = x * (w1 @ delta) - 2 * (memory @ error * similarity) @ distances
        rate = last_rate / (1 + learner.normalised * last_rate * h @ h)
        w1 += first_rate * np.outer(gates * x, delta)
        b1 += first_rate * delta
        w2 += rate * np.outer(h, error)
        b2 += rate * error
        if gated:
            memory += 0.2 * np.outer(similarity, error)
            gates = np.maximum(gates + 0.05 * to_gates, 0)


def test_a_number_is_fixed_and_a_sequence_is_a_range():
    rule = rules.contrastive_hebbian([0.25, 1, 0.5], 0.01)
    parameters = Learner(rule, (4, 4), learning_rate=[0.4, 0.1], init_scale=0.3).parameters
    assert parameters["gamma"] == Free(0.5, 0.25, 1)
    assert "eta" not in parameters
    for name in "learning_rate", "learning_rate_2", "readout_rate":
        assert (parameters[name].low, parameters[name].high) == (0.1, 0.4)
    assert parameters["init_scale"] == parameters["readout_scale"] == 0.3
    assert {"gamma", "eta"} < set(catalogue.usual_learners()["contrastive Hebbian"].parameters)


@pytest.mark.parametrize(
    "free", [Free(2), Free(2, low=1), Free(2, high=3), Free(2, 1, 9, spread=3)]
)
def test_a_free_parameter_rises_from_its_guess_and_keeps_its_limits(free):
    z = np.linspace(-3, 3, 7)
    values = free.value(z)
    assert values[3] == pytest.approx(2)
    assert np.all(np.diff([free.low or -np.inf, *values, free.high or np.inf]) > 0)
    np.testing.assert_allclose(free.value(jnp.asarray(z)), values, 1e-5)
    with pytest.raises(InputError, match="strictly between"):
        Free(0, low=0)
