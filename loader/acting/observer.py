"""`Observer`: from what a building gives to the observations of the view that a tokenizer was fitted on."""

import contextlib
import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...query.live import probes
from ...query.live.derivation import Match, UndecidedError, best_match
from ...query.live.given import Columns, given_calls
from ...query.live.values import is_several
from ...query.live.view import LABEL, LiveView, Steps
from ...query.views.lineage import Lineage
from ...query.views.zones import label_of
from ...schema.arrays import Floats
from ...schema.columns import to_numpy
from ...schema.errors import DataError, listing
from ...schema.instants import instant
from ...schema.layout import TIME
from ...schema.times import time_text
from ..tokens.fit import Fit
from .log import LiveLog
from .values import flattened, vector


class Observed(NamedTuple):
    """The last observation. One that was refused leaves the one before."""

    view: LiveView
    labels: dict[str, Any]
    """Those that chose the view."""
    steps: Steps | None = None
    time: int | None = None
    follows: bool = True
    """False if rows of the log were passed over, so that the steps before it are not the last ones."""


class Observer:
    def __init__(
        self, fit: Fit, obs_keys: list[str], action_keys: list[str], columns: Columns, labels: Mapping[str, Any]
    ) -> None:
        self._fit, self._obs_keys, self._action_keys, self._labels = fit, obs_keys, action_keys, dict(labels)
        self._given, self._derivations = given_calls(columns), fit.derivations
        self._layouts = [(layout.obs_keys, layout.action_keys) for layout in fit.layouts]
        self._taken: list[str] = []
        if not fit.derivations:
            self._as_in_format_1(fit.lineage or Lineage())
        calls = [call for one in self._derivations for call in one.calls if call.kind == "unstack"]
        telling = {name for one in self._derivations for building in one.buildings for name in building.labels}
        zones = sorted({label_of(call.arguments["pattern"]) for call in calls})
        self._choosing = [*zones, *sorted(telling.difference(zones, obs_keys))]
        self.zones = [to_numpy(labels.get(name)).tolist() for name in zones]
        """As far as the LiveWindow was given them."""
        self._views: dict[str, tuple[Match, LiveView]] = {}
        self._log: LiveLog | None = None

    def _as_in_format_1(self, lineage: Lineage) -> None:
        """Its tokens follow the order of `obs_keys`, and a forecast is given under the name of its sensor."""
        layouts = {layout.id: layout.obs_keys for layout in self._fit.layouts}
        derivation, order = lineage.derivation(layouts, self._obs_keys, self._given, self._fit.settings.drop_obs)
        self._derivations, self._given, self._layouts = (derivation,), [], [(order, ()), *self._layouts]
        self._taken = [name.removeprefix("obs_") for name in lineage.ahead if name in lineage.overwritten]

    def chosen(self, labels: Mapping[str, Any]) -> Observed:
        """Before the first step. These `labels` stand over those of the LiveWindow."""
        known = {**self._labels, **labels}
        own = {name: to_numpy(known[name]).tolist() for name in self._choosing if name in known}
        if (key := repr(own)) not in self._views:
            match = best_match(self._derivations, self._obs_keys, own)
            names = self._obs_keys, self._action_keys, list(self._fit.returns.scales)
            view = LiveView(match, *names, own, given=self._given, layouts=self._layouts, unused=self._unused)
            view.check_expressions()
            probes.check(match.derivation, self._given, {node.name for node in view.preferred})
            self._views[key] = match, view
        return Observed(self._views[key][1], own)

    def _unused(self, keys: list[str]) -> set[str]:
        """Observations that get no token may still count for comfort."""
        settings = self._fit.settings

        def counted(names: Sequence[str]) -> set[str]:
            return {names[int(place)] for place in settings.conventions.context(names, {}, forecast=False).discomfort}

        if not settings.drop_obs:
            return set()
        same = [obs for obs, _ in self._layouts if set(settings.kept(obs)) == set(settings.kept(keys))]
        if self._fit.derivations and same and all(lacking := [counted(obs) - set(keys) for obs in same]):
            raise DataError(f"obs_keys lacks {listing(sorted(lacking[0]))}, which gets no token but makes ash55_any.")
        return set(settings.drop_obs) - counted(keys)

    @property
    def log(self) -> LiveLog:
        if self._log is None:
            match = best_match(self._derivations, self._obs_keys, self._labels)
            logs = [building.log for building in match.buildings if building.log and building.log.rules]
            if not logs:
                raise DataError(
                    "The tokenizer has no log's rules, so it takes whole rows: observe(obs). To push readings, fit on "
                    "episodes that were ingested with `every`. A lake of format 2 first needs "
                    "ingest([], lake, replace=True)."
                )
            if any(log.reading_rules != logs[0].reading_rules for log in logs):
                raise UndecidedError(f"Several logs of training have these points, with other rules. {match.way_out}")
            self._log = LiveLog(logs[0])
        return self._log

    def unheard(self) -> list[str]:
        return self._log.unheard() if self._log and not self._log.is_empty else []

    def read(self, obs: Any, at: Any, last: Observed | None, *, is_first: bool) -> tuple[Observed, Floats]:
        """And the values of the view's keys, [lanes, keys]. After a reset, `last` is of the episode before."""
        labels = {name: obs[name] for name in self._choosing if name in obs} if isinstance(obs, Mapping) else {}
        new = self.chosen((last.labels if last else {}) | labels) if labels or not last else last._replace(follows=True)
        if last and new.view is not last.view and not is_first:
            raise ValueError(f"The labels changed from {last.labels} to {new.labels} within an episode. Call reset.")
        last = last if last and new.view is last.view else None
        if at is not None and (obs is None or not (self._log is None or self._log.is_empty)):
            new = self._of_log(new, self._named(new.view, {} if obs is None else obs), at, last, is_first)
        elif obs is None:
            raise ValueError("observe needs an observation, or at= for the row of the readings that were pushed.")
        elif not new.view.calls:
            values = vector("obs", obs, self._obs_keys, new.view.unused)
            return new._replace(steps=None, time=None), values[None, new.view.order]
        else:
            now = self._named(new.view, obs) | ({} if at is None else {TIME: at})
            new = self._of_row(new, now, last, is_first)
        assert new.steps is not None
        return new, new.view.values(new.steps, [f"obs_{key}" for key in new.view.keys])

    def _named(self, view: LiveView, obs: Any) -> dict[str, Any]:
        labels = {LABEL + name: value for name, value in self._labels.items()}
        if not isinstance(obs, Mapping):
            keys = view.own_keys if to_numpy(obs).size == len(view.own_keys) else self._obs_keys
            return labels | dict(zip(keys, vector("obs", obs, keys).tolist(), strict=True))
        whole = {key: value for key, value in obs.items() if isinstance(value, np.generic) or _are_several(value)}
        named = flattened(obs) | whole
        return labels | {f"obs_{key}": named[key] for key in self._taken if key in named} | named

    def _of_row(self, new: Observed, now: dict[str, Any], last: Observed | None, is_first: bool) -> Observed:
        """A view's windows run on from one piece to the next, so they outlast a reset if the clock shows no break."""
        building, time = self._views[repr(new.labels)][0].buildings[0], None
        if TIME in now and building.clock and building.interval and new.view.is_cut:
            with contextlib.suppress(ValueError):  # If an expression needs it, that refuses it.
                time = instant(now[TIME], building.clock)
        steps = last.steps if last else None
        pause = time - last.time if last and time is not None and last.time is not None else 0
        if steps is None or (is_first and not 0 < pause <= 1.5 * (building.interval or 0)):
            steps = new.view.begun(now)
        return new._replace(steps=new.view.observed(steps, now), time=time)

    def _of_log(self, new: Observed, now: dict[str, Any], at: Any, last: Observed | None, is_first: bool) -> Observed:
        """The view's windows follow the log's own episodes, also through rows that were not observed."""
        log, view = self.log, new.view
        if log.is_empty:
            raise ValueError("No reading of the log's points has been pushed. Call push(time, readings) first.")
        row, before = log.row_at(at), last.time if last and last.steps and last.steps.is_logged else None
        if before is not None and row <= before and not is_first:
            raise ValueError(f"The row at {time_text(before, log.clock)} has been observed. Pass a later time.")
        rows = log.rows(before if before is not None and before < row else None, row, is_confirmed=not is_first)
        now.pop(TIME, None)
        steps = last.steps if last and rows.goes_on else None
        steps = steps or view.begun(dict.fromkeys(rows.observations, 0.0) | now, log_clock=log.clock)
        steps = view.observed(steps, now, rows.observations, rows.outcomes)
        follows = is_first or before is None or (rows.goes_on and len(rows.observations[TIME]) == 1)
        return new._replace(steps=steps, time=row, follows=follows)

    def keep(self, observed: Observed) -> None:
        """It was not refused."""
        if self._log and observed.time is not None and observed.steps and observed.steps.is_logged:
            self._log.forget(observed.time)

    def state(self, last: Observed | None) -> dict[str, Any]:
        steps = last.view.saved(last.steps) if last and last.steps else None
        observed = last and {"labels": copy.deepcopy(last.labels), "steps": steps, "time": last.time}
        return {"observed": observed, "log": self._log and self._log.state()}

    def load(self, state: Mapping[str, Any]) -> Observed | None:
        last = None
        if saved := state["observed"]:
            last = self.chosen(saved["labels"])
            last = last._replace(steps=saved["steps"] and last.view.restored(saved["steps"]), time=saved["time"])
        if state["log"] or self._log:
            self.log.load(state["log"] or {"points": {}, "stretches": []})
        return last


def _are_several(value: Any) -> bool:
    return is_several(value) and to_numpy(value).size > 1
