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
    """Builds a policy's inputs from one observation at a time, with the code that built its training batches.

    Call `observe` and `confirm` in turn. A call out of order, or with bad values, raises `ValueError` and changes
    nothing. docs/acting.md shows the loop.

    The calls of the tokenizer's view are done again at each step. A step's cost and the state's size do not grow with
    the episode for shifts, rolling windows, `ewm_mean`, `forward_fill` and running sums. They do for an expression that
    needs every step, as `first`, `over` and `map_batches` do. The table of a `join` is kept. Where it has no row, pass
    the column by name, or it is a gap, with a warning.

    A tokenizer keeps a few steps of training as a probe. The window refuses to start if they come out otherwise.

    Args:
        obs_keys: The observations that you will give. To compute a derived one yourself, add it here.
        action_keys: The actions. For an unstacked view they are the zone's. In a new building, whatever has most of a
            zone's sensors then counts as a zone. To be exact, pass the building's actions.
        length: Steps in the window. Until so many have passed, it is padded on the right.
        target_return: The return that you ask for: a number, or a dict by objective.
        preference: The value of `pref_lambda`.
        device: Where the tensors go.
        layout: The layout's id, if the features have no names and several layouts have as many.
        columns: Expressions that call a Python function, which a tokenizer cannot store, or that a newer polars cannot
            load. Give a dict as for `with_columns`, or a list of those for several calls.
        labels: Those that the view's expressions name, or that tell apart the logs and views of one tokenizer.
            `{"zone": [...]}` gives a batch with a window for each zone, and `confirm` then takes a row for each.
        numpy: Give arrays, and never import torch.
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
        """Begin a new episode, by default with the same target as the last.

        Readings that were pushed stay. A rolling window that was derived before a `cut` runs on, if the next time
        follows the last.
        """
        if target_return is not None:
            lanes = self._window.lanes if self._window else None
            self._first_target = by_objective("target_return", target_return, self._objectives, lanes)
        self._target, self._owed, self._awaits_confirm = self._first_target.copy(), list[str](), False
        for window in self._windows.values():
            window.clear()

    @property
    def position(self) -> int:
        """The window's row that holds the present step."""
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
        """Take readings of a log's points, as its files would have them. Other points are passed over.

        At the start, push the present value of each point that is logged on change. To fill a view's rolling windows
        from the past, push those readings first, the actions too.

        Args:
            time: A `datetime`, ISO text, or NumPy's as in `episode.columns`. It is put in the zone of training. It must
                name a zone if that clock had one, and must not otherwise.
            readings: For each point a number, a word, text such as "70 °F {ok}", or a pair such as (21.3, "Good").
        """
        if not isinstance(readings, Mapping):
            raise TypeError("push takes a time and a dict of readings by point, as in: push(time, {'ZN-T': 21.3})")
        self._observer.log.push(time, readings)

    def observe(
        self, obs: Any = None, *, at: Any = None, target_return: ByObjective | None = None, forecast: Any = None
    ) -> dict[str, Any]:
        """The model's inputs, as a batch of one.

        It warns once if the target has run past zero. It also warns once if an observation lies over ten standard
        deviations from its mean, and well outside all that the fit saw.

        Args:
            obs: An array in the order of `obs_keys`, or a dict by name. A sensor that is out is NaN. The dict also
                holds any label, extra or `time` that an expression names, and any column that cannot be computed live.
                Such a column keeps its `obs_` if it took a sensor's name.
            at: Take the log's last row at or before this time. `obs` is then a dict of whatever else is needed. If you
                skip rows, the window begins anew, with a warning.
            target_return: Replaces what remains of the target.
            forecast: The coming outdoor temperatures, or their mean. A tokenizer that was fitted with `forecast=True`
                needs it. A `compat` one only warns without it, and uses the window's mean.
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
        """Record the action that was really carried out, in physical units, and the rewards that followed.

        Actions are not converted: this takes the view's, as `Tokenizer.decode` gives them. Rewards that the view
        derives or the log holds may be left out. They are then subtracted at the next `observe`. One that a gap leaves
        unknown counts as zero, with a warning.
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
        """Go on from where `state_dict` was taken."""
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
