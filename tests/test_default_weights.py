import numpy as np

from toolmask.selection.encoder_files import DEFAULT_ENCODER, ENCODERS
from toolmask.selection.methods.untrained import DEFAULT_WEIGHTS
from toolmask.selection.signals import SIGNALS
from toolmask.training.shared_weights import Examples, fit_shared_weights


def test_the_fit_recovers_the_weights_behind_the_calls():
    random = np.random.default_rng(0)
    truth = random.uniform(-1, 1, len(SIGNALS))
    signals = random.normal(size=(3000, len(SIGNALS), 20)).astype(np.float32)
    called = (truth @ signals + random.gumbel(size=(3000, 20))).argmax(axis=1)
    fitted = fit_shared_weights([Examples(signals, called, importance=1)])
    assert np.abs(np.array(list(fitted.values())) - truth).max() < 0.1


def test_the_shipped_weights_are_for_todays_signals():
    assert (set(DEFAULT_WEIGHTS), tuple(DEFAULT_WEIGHTS[DEFAULT_ENCODER])) == (
        set(ENCODERS),
        SIGNALS,
    )
    # The other encoders have not been fitted on the later signals, which then count for nothing.
    assert all(tuple(weights) == SIGNALS[: len(weights)] for weights in DEFAULT_WEIGHTS.values())
