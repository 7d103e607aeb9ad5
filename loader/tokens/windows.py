"""Tokenized windows from the cache, by either kernel."""

import warnings

import numpy as np

from ...query import Lake
from ...schema.arrays import Columns
from ...schema.errors import listing
from ..cache.groups import Group
from ..columns import Column
from ..compiling import compiled
from ..gather import Positions
from .encoder import Encoder, RawRows
from .fit import Fit
from .plan import checked_plans
from .statistics import objective_members


class TokenWindows:
    def __init__(self, fit: Fit, lake: Lake, length: int, *, compact: bool, noisy: bool) -> None:
        settings, layouts, plans = fit.settings, list(lake.layouts.values()), checked_plans(fit, lake)
        self._encoder = Encoder(fit, plans, length, compact=compact)
        self._obs = Column.unjoined(
            Group(layout.scalars("obs"), centres=plan.centres if any(plan.centres) else ())
            for layout, plan in zip(layouts, plans, strict=True)
        )
        self._action = Column.unjoined(Group(layout.scalars("action")) for layout in layouts)
        looked_at = (plan.context.forecast_of for plan in plans)
        self._coming = Column.unjoined(
            Group(() if place is None else layout.scalars("obs")[place : place + 1])
            for layout, place in zip(layouts, looked_at, strict=True)
        )
        found = objective_members(lake, settings)
        members = {name: found.get(name, {}) for name in fit.returns.scales}
        self._reward = Column.of(layouts, members)
        self._rtg = Column.of(layouts, members, returns=(settings.gamma, settings.rtg_horizon))
        self.columns = [self._obs, self._action, self._coming, self._reward, self._rtg]
        # Without noise, `rtg_<objective>` repeats `rtg`, so a compact batch leaves it to `expand`.
        self._splits_rtg = noisy or not compact
        lacking = [name for name, fields in members.items() if len(fields) < len(layouts)]
        self._masks_rewards = bool(lacking) and settings.conventions.masks_missing_rewards
        if self._masks_rewards:
            warnings.warn(
                f"Some episodes have no {listing(lacking)} reward. They get zeros, and `reward_mask` marks them.",
                stacklevel=4,
            )

    def read(self, positions: Positions) -> Columns:
        encoder, layouts, window = self._encoder, positions.layouts, range(self._encoder.length)
        if positions.is_compiled:
            kernel = compiled("tokens.compiled")
            batch = encoder.begin(layouts, positions.allocate, kernel.WRITTEN_WHOLE, kernel.take)
            for layout, where, own in positions.by_layout():
                kernel.write(encoder, batch, layout, where, own, self._obs, self._action)
        else:
            # Begun first: rows gathered before its constants are written would be pushed out of the cache.
            batch = encoder.begin(layouts, positions.allocate)
            for layout, where, own in positions.by_layout():
                encoder.write(batch, layout, where, self._raw_rows(layout, own))
        steps, rewards = np.minimum(positions.ahead, len(window)), positions.gather(self._reward, window)
        batch = encoder.finish(batch, steps, positions.gather(self._rtg, window), split_rtg=self._splits_rtg)
        batch |= {f"rewards_{name}": rewards[:, :, index].copy() for index, name in enumerate(encoder.objectives)}
        return batch | {"reward_mask": self._reward.present[layouts]} if self._masks_rewards else batch

    def _raw_rows(self, layout: int, positions: Positions) -> RawRows:
        settings, length, context = self._encoder.settings, self._encoder.length, self._encoder.plans[layout].context
        final, coming = settings.conventions.reads_final_obs, None
        if context.forecast_of is not None:
            after = range(length, length + context.forecast_steps)
            coming = np.where(
                positions.inside(after), positions.gather(self._coming, after)[:, :, 0], np.float32("nan")
            )
        return RawRows(
            obs=positions.gather(self._obs, range(length + settings.horizon), final=final),
            actions=positions.gather(self._action, range(-1, length)),
            steps=np.minimum(positions.ahead, length),
            observed=positions.ahead + final,
            starts=positions.starts,
            may_have_gaps=positions.has_gaps(self._obs),
            recent=positions.gather(self._obs, range(1 - context.recent_steps, 1)) if context.recent_steps else None,
            coming=coming,
        )
