"""`LiveWindow`: the window that ends now, built by the same code as in training."""

import contextlib
import hashlib
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...query.live.derivation import UndecidedError
from ...query.live.given import Columns
from ...query.live.view import LiveView
from ...schema.arrays import Floats, Floats32
from ...schema.columns import to_numpy
from ...schema.errors import DataError, check_version, whole_number
from ...schema.layout import check_distinct
from ..limits import MOST_STEPS, check_batch
from ..tokens.encoder import window_bytes
from ..tokens.tokenizer import Tokenizer, fit_of
from .observer import Observed, Observer
from .values import by_objective, by_zone
from .window import Window

if TYPE_CHECKING:
    from ..pytorch.tensors import Device

ByObjective = float | Mapping[str, Any]

_STATE_VERSION = 1


class LiveWindow:
    """Call `observe` and `confirm` in turn. A refused call changes nothing.

    Until `length` steps have passed, the window is padded on the right; `position` is the row of the present step.
    `labels` are those that the tokenizer's view names. A list of zones gives a batch with a window for each.
    `columns` has the expressions that the tokenizer could not store, as `with_columns` was given them.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        obs_keys: Sequence[str],
        action_keys: Sequence[str],
        length: int = 48,
        target_return: ByObjective | None = None,
        *,
        preference: float = 0.5,
        device: "Device" = None,
        layout: str | None = None,
        columns: Columns = None,
        labels: Mapping[str, Any] | None = None,
        numpy: bool = False,
    ) -> None:
        self.obs_keys, self.action_keys = [str(key) for key in obs_keys], [str(key) for key in action_keys]
        check_distinct(self.obs_keys)
        check_distinct(self.action_keys)
        if numpy and device is not None:
            raise ValueError("numpy=True gives arrays, which have no device. Leave out one of the two.")
        self.length, self._fit = whole_number("length", length, most=MOST_STEPS), fit_of(tokenizer)
        self._settings, self._objectives = self._fit.settings, tokenizer.objectives
        self._preference, self._device, self._layout, self._is_numpy = float(preference), device, layout, numpy
        self._given_keys = [self.obs_keys, self.action_keys]
        self._observer = Observer(self._fit, self.obs_keys, self.action_keys, columns, labels or {})
        self._windows: dict[LiveView, Window] = {}
        self._last: Observed | None = None
        self._window: Window | None = None
        with contextlib.suppress(UndecidedError):  # The first observation may have the label.
            self._turn_to(self._observer.chosen({}))
        if target_return is None and self._objectives:
            raise ValueError("LiveWindow needs target_return. tokenizer.target_return() suggests one from the data.")
        self.reset({} if target_return is None else target_return)

    def _window_of(self, view: LiveView) -> Window:
        if view not in self._windows:
            check_batch(len(view.lanes), window_bytes(self._settings, self.length, compact=False))
            names = view.keys, view.action_keys, self._layout
            self._windows[view] = Window(self._fit, *names, self.length, len(view.lanes))
        return self._windows[view]

    def _turn_to(self, observed: Observed) -> None:
        self._window, self._last = self._window_of(observed.view), observed
        self.action_keys = observed.view.action_keys

    def reset(self, target_return: ByObjective | None = None) -> None:
        """Begin a new episode, by default with the same target as the last. Readings that were pushed stay."""
        if target_return is not None:
            lanes = self._window.lanes if self._window else None
            self._first_target = by_objective("target_return", target_return, self._objectives, lanes)
        self._target, self._owed, self._awaits_confirm = self._first_target.copy(), list[str](), False
        for window in self._windows.values():
            window.clear()

    @property
    def position(self) -> int:
        return self._window.position if self._window else -1

    @property
    def action_slots(self) -> slice:
        """Where the action tokens lie within a step."""
        if self._window:
            return self._window.action_slots
        alike = (layout for layout in self._fit.layouts if set(layout.action_keys) == set(self.action_keys))
        if len(counts := {len(self._settings.kept(layout.obs_keys)) for layout in alike}) != 1:
            raise ValueError("action_slots depends on the labels. Pass labels=, or ask after the first observe.")
        return slice(first := counts.pop(), first + len(self.action_keys))

    @property
    def return_to_go(self) -> dict[str, Any]:
        """What remains of the target, in the rewards' own units. Several zones have a list each."""
        lanes = self._window.lanes if self._window else len(self._target)
        left = np.broadcast_to(self._target, (lanes, len(self._objectives)))
        return dict(zip(self._objectives, (left.T if lanes > 1 else left[0]).tolist(), strict=True))

    def push(self, time: Any, readings: Mapping[str, Any]) -> None:
        """Readings of a log's points, as its files would have them. One with a status is a pair: (21.3, "Good")."""
        if not isinstance(readings, Mapping):
            raise TypeError("push takes a time and a dict of readings by point, as in: push(time, {'ZN-T': 21.3})")
        self._observer.log.push(time, readings)

    def observe(
        self, obs: Any = None, *, at: Any = None, target_return: ByObjective | None = None, forecast: Any = None
    ) -> dict[str, Any]:
        """The model's inputs, as a batch of one. `obs` is an array in the order of `obs_keys`, or a dict by name.

        With `at`, the observation is the log's row at that time, and `obs` is a dict of whatever else is needed.
        `target_return` replaces what remains of the target. `forecast` gives the coming outdoor temperatures, or their
        mean, to a tokenizer that uses them.
        """
        if self._awaits_confirm:
            raise ValueError(
                "observe was called twice in a row. Call confirm with the executed action first, or reset."
            )
        observed, values = self._observer.read(obs, at, self._last, is_first=self.position < 0)
        window, earned = self._window_of(observed.view), self._earned(observed)
        if target_return is None:
            target = self._run_down(by_zone("target_return", self._target, window.lanes), np.nan_to_num(earned))
        else:
            target = by_objective("target_return", target_return, self._objectives, window.lanes)
        coming = self._forecast(window, forecast)
        unknown = [self._objectives[place] for place in np.flatnonzero(np.isnan(earned).any(axis=0))]
        window.doubts.check(values, target, unknown, self._observer.unheard())
        if not observed.follows:
            warnings.warn(
                "Rows of the log were passed over since the last observe. The window begins anew.", stacklevel=2
            )
            window.clear()
        self._turn_to(observed)
        self._observer.keep(observed)
        self._target, self._owed, self._awaits_confirm = target, [], True
        window.add(values, target)
        inputs = window.inputs(coming) | {"pref_lambda": np.full(window.lanes, self._preference, np.float32)}
        if self._is_numpy:
            return inputs
        from ..pytorch.tensors import as_tensors

        return as_tensors(inputs, self._device)

    def _earned(self, observed: Observed) -> Floats:
        """[lanes, objectives]: the rewards of the step before that `confirm` left to this observation."""
        earned = np.zeros((len(observed.view.lanes), len(self._objectives)))
        if self._owed and observed.steps and observed.follows:
            rewards = observed.view.values(observed.steps, [f"reward_{name}" for name in self._owed], back=2)
            earned[:, [self._objectives.index(name) for name in self._owed]] = rewards
        return earned

    def confirm(self, action: Any, rewards: ByObjective | None = None) -> None:
        """Record the action that was really executed, in physical units, and the rewards that followed.

        Rewards that the view derives or the log holds may be left out. They are then computed at the next `observe`.
        """
        if not (self._awaits_confirm and self._window and self._last):
            raise ValueError("confirm was called with no observation waiting. Call observe first.")
        view, steps, lanes = self._last.view, self._last.steps, self._window.lanes
        actions = by_zone("action", action, lanes, self.action_keys)
        with np.errstate(over="ignore"):
            if not np.isfinite(actions.astype(np.float32)).all():
                raise ValueError(
                    f"The action must be finite, not {actions.squeeze(0 if lanes == 1 else None).tolist()}."
                )
        rewards, owed = {} if rewards is None else rewards, []
        if isinstance(rewards, Mapping) and steps:
            causes = {n: view.why_not_known(steps, f"reward_{n}") for n in self._objectives if n not in rewards}
            for name in (name for name, cause in causes.items() if cause):
                raise ValueError(f"reward_{name} cannot be computed: {causes[name]}. Or pass this reward to confirm.")
            owed = [name for name, cause in causes.items() if cause is None]
            rewards = {**rewards, **dict.fromkeys(owed, 0.0)}
        earned = by_objective("rewards", rewards, self._objectives, lanes)
        if steps:
            outcomes = dict(zip(view.outcomes, np.hstack([actions, earned]).T.tolist(), strict=True))
            known = {name: values for name, values in outcomes.items() if name.removeprefix("reward_") not in owed}
            self._last = self._last._replace(steps=steps._replace(confirmed=known))
        self._window.act(actions)
        self._target, self._owed, self._awaits_confirm = self._run_down(self._target, earned), owed, False

    def state_dict(self) -> dict[str, Any]:
        """All that a LiveWindow of the same arguments needs to go on from here. JSON holds it."""
        return {
            "format": _STATE_VERSION,
            "of": self._identity(),
            "targets": [self._first_target.tolist(), self._target.tolist()],
            "owed": list(self._owed),
            "awaits_confirm": self._awaits_confirm,
            "window": self._window and self._window.state(),
            **self._observer.state(self._last),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not state.keys() >= {"format", "of", "window", "observed"}:
            raise DataError("This is not the state of a LiveWindow. Make one with state_dict().")
        check_version("The state", state["format"], _STATE_VERSION)
        if state["of"] != self._identity():
            raise DataError(
                "The state is of a LiveWindow with another tokenizer, keys, labels or length. Make it as that one was, "
                "or begin without the state."
            )
        if last := self._observer.load(state):
            self._window_of(last.view).load(state["window"])
            self._turn_to(last)
        else:
            self._last = self._window = None
            self.reset()
        self._first_target, self._target = (np.array(target, np.float64) for target in state["targets"])
        self._owed, self._awaits_confirm = list(state["owed"]), state["awaits_confirm"]

    def _identity(self) -> str:
        described = [self._fit.fingerprint, self._given_keys, self.length, self._observer.zones]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:24]

    def _run_down(self, target: Floats, earned: Floats) -> Floats:
        # A discounted or truncated sum cannot be run down from past rewards, so such a target is held.
        is_held = self._settings.gamma != 1 or self._settings.rtg_horizon is not None
        return target if is_held else target - earned

    def _forecast(self, window: Window, forecast: Any) -> Floats32 | None:
        if forecast is None:
            message = (
                f"This tokenizer was trained with {window.context.forecast_text}. "
                "Pass observe(obs, forecast=...); an empty list stands for no forecast."
            )
            if window.context.forecast_of is not None and self._settings.conventions.needs_forecast:
                raise ValueError(message)
            if window.context.forecast_of is not None:
                warnings.warn(f"{message} Using the window's own mean.", stacklevel=3)
            return None
        if not self._settings.forecast:
            raise ValueError("This tokenizer uses no forecast. Leave it out, or fit with forecast=True.")
        coming = np.full((1, window.context.forecast_steps), np.nan, np.float32)
        given = to_numpy(forecast).reshape(-1)[: coming.size]
        coming[0, : len(given)] = given
        return coming
