"""Checks of observations, actions and rewards."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from ..stats import pooled_features
from .evidence import Evidence
from .findings import Finding

_NEARLY_ALL = 0.99
_FLOAT32_SPREAD = 1e-5  # Relative to the mean; float32 resolves only about a hundred levels of it.


def gaps_and_constants(evidence: Evidence) -> Iterator[Finding]:
    selection = evidence.selection
    steps = dict(selection.rows.group_by("layout").agg(pl.col("length").sum()).iter_rows())
    rows = {name: sum(map(steps.__getitem__, f.members)) for name, f in pooled_features(selection.parts).items()}
    for name, count, mean, std, low, high in selection.moments.iter_rows():
        if name.startswith("extra_"):
            continue
        drop = "Leave it out with drop_obs" if name.startswith("obs_") else "Add episodes in which it varies"
        if count < rows[name]:
            text = f"{rows[name] - count:,} of {rows[name]:,} values ({1 - count / rows[name]:.1%}) are missing."
            yield Finding("warning", "sensor_gap", name, text, "Tokens mask them; in raw windows, handle the NaN.")
        if not count:
            continue
        value, share = next(iter(evidence.scan.common.get(name, Counter()).most_common(1)), (0, 0))
        if low == high:
            yield Finding("info", "constant", name, f"It is constant: always {low:g}.", f"{drop}.")
        elif share >= _NEARLY_ALL * count:
            text = f"It is nearly constant: {value:g} in {share / count:.2%} of steps, so the rest will stand out."
            yield Finding("info", "nearly_constant", name, text, f"{drop}, or set its std in tokenizer.vocabulary.")
        elif std < _FLOAT32_SPREAD * abs(mean):
            text = f"It is nearly constant: {mean:.9g} ± {std:.3g}, which float32 batches barely resolve."
            yield Finding("warning", "nearly_constant", name, text, f"{drop}, or subtract its offset at the source.")


def repeated_actions(evidence: Evidence) -> Iterator[Finding]:
    scan = evidence.scan
    if scan.followers:
        share = scan.repeats / scan.followers
        text = f"The action repeats the one before in {share:.1%} of steps."
        remedy = "Report a repeat-the-last-action baseline beside any action accuracy."
        yield Finding("warning" if share > 0.5 else "info", "repeated_actions", "actions", text, remedy)
