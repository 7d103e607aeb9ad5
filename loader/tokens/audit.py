"""What goes wrong when a tokenizer meets a selection."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from ...query.audit.findings import Finding, findings_table
from ...query.lake import Lake, selection_of
from ...schema.errors import DataError, listing
from .bins import Bins
from .fit import Fit
from .plan import Plan, plan_for
from .statistics import feature_moments
from .vocabulary import collisions, plain_key

# In the tokenizer's standard deviations.
_FAR_ON_AVERAGE = 3.0
_FAR_AT_MOST = 25.0


def audit_tokens(fit: Fit, lake: Lake) -> pl.DataFrame:
    findings, plans = [], {}
    for name, layout in lake.layouts.items():
        try:
            plans[name] = plan_for(fit, layout)
        except DataError as error:
            cause, _, remedy = str(error).partition(". ")
            findings.append(Finding("warning", "does_not_fit", name, f"{cause}.", remedy))
    for name, plan in plans.items():
        findings += _tokens(name, plan)
    findings += _actions(lake, plans, fit.settings.bins)
    if fit.settings.normalize:
        findings += _far_features(lake, plans)
    return findings_table(findings)


def _tokens(layout: str, plan: Plan) -> Iterator[Finding]:
    if shared := collisions(feature for feature in plan.tokens if not feature.is_masked):
        examples = listing(map(" = ".join, shared), 6)
        text = f"{len(shared)} token collisions, which a model tells apart only by slot: {examples}."
        yield Finding("warning", "token_collision", layout, text, "Use Tokenizer.fit, or edit tokenizer.vocabulary.")
    if plan.cut:
        text = f"{len(plan.cut)} features get no token: {listing(feature.key for feature in plan.cut)}."
        yield Finding("warning", "cut_features", layout, text, "Raise max_tokens, or use Tokenizer.fit.")
    for key in plan.unknown:
        fate = "is masked" if plan.masks_unknown else "has a spare id and is not normalised"
        text = f"The fit never saw this quantity, so it {fate}."
        yield Finding("warning", "unknown_quantity", plain_key(key), text, "Fit on data that has it, or use drop_obs.")


def _actions(lake: Lake, plans: dict[str, Plan], bins: int) -> Iterator[Finding]:
    counts: dict[str, np.ndarray] = {}
    clipped: dict[str, int] = {}
    for part in selection_of(lake).parts:
        if (plan := plans.get(part.layout.id)) is None or not plan.actions:
            continue
        table, clips = Bins.of(plan.actions, bins), [feature.clips for feature in plan.actions]
        for _, columns in part.chunks([field.name for field in part.layout.scalars("action")]):
            values = np.array(list(columns.values()), np.float32).T
            chosen = table.encode(values).astype(np.int64)
            outside = np.where(clips, (values < table.low) | (values > table.high), table.outside(values))
            for index, feature in enumerate(plan.actions):
                counts[feature.key] = counts.get(feature.key, 0) + np.bincount(chosen[:, index], minlength=bins)
                clipped[feature.key] = clipped.get(feature.key, 0) + int(outside[:, index].sum())
    features = {feature.key: feature for plan in plans.values() for feature in plan.actions}
    for key, used in counts.items():
        feature, subject = features[key], f"action_{key}"
        if clipped[key]:
            fate = "are clipped to" if feature.clips else "get no target, since they lie outside"
            bounds = f"{feature.low:g} to {feature.high:g}"
            text = f"{clipped[key] / used.sum():.1%} of its values ({clipped[key]:,}) {fate} {bounds}."
            yield Finding(
                "warning", "clipped_actions", subject, text, "Use Tokenizer.fit on this data, or a wider action_range."
            )
        if (unused := int((used == 0).sum())) > bins // 4:
            text = f"{unused} of its {bins} bins are unused."
            yield Finding("info", "unused_bins", subject, text, "Use fewer bins or a narrower action_range.")


def _far_features(lake: Lake, plans: dict[str, Plan]) -> Iterator[Finding]:
    moments = feature_moments(lake)
    for name, feature in {(f.role, f.key): f for plan in plans.values() for f in plan.obs + plan.actions}.items():
        if (seen := moments.get(name)) is not None:
            typical = math.hypot(seen.mean.item() - feature.mean, seen.std.item()) / feature.std
            extreme = max(seen.high.item() - feature.mean, feature.mean - seen.low.item()) / feature.std
            if typical > _FAR_ON_AVERAGE or extreme > _FAR_AT_MOST:
                text = f"It lies far outside its statistics: typically {typical:,.1f} sigma, up to {extreme:,.1f}."
                remedy = "Fit on data that covers it, or set its mean and std in tokenizer.vocabulary."
                yield Finding("warning", "out_of_range", "_".join(name), text, remedy)
