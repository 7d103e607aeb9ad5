"""What the tests of acting share."""

import json

import numpy as np

from trajlake.loader import Samples

from support import in_order

INPUTS = ("feature_ids", "feature_values", "attention_mask", "rtg")


def returns_of(item, tokenizer):
    return {name: item.rewards[name].sum(dtype=float) for name in tokenizer.objectives}


def assert_live_is_the_view(view, live, tokenizer, observations, *, with_rewards=True):
    """Of a view of one episode, and a window of one step."""
    (item,), samples = in_order(view), Samples(view, tokenizer=tokenizer)
    live.reset(returns_of(item, tokenizer))
    for t, obs in zip(range(len(item)), observations, strict=False):
        inputs, stored = live.observe(obs), samples[t]
        for name in INPUTS:
            np.testing.assert_allclose(inputs[name][0], stored[name], atol=2e-5, err_msg=f"{name} in step {t}")
        live.confirm(item.actions[t], {name: item.rewards[name][t] for name in tokenizer.objectives if with_rewards})


def restarted(live, new):
    new.load_state_dict(json.loads(json.dumps(live.state_dict(), allow_nan=False)))
    return new
