"""`Selection`: the episodes that a `Lake` stands for, as other packages see them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import polars as pl

from ..schema.arrays import Floats
from ..schema.errors import DataError, listing
from ..schema.labels import GROUP, is_reserved
from ..schema.layout import Layout
from .balance import balanced, shares_digest
from .clocks import span_text, time_spans, with_times
from .moments import feature_table, stored_moments, view_moments
from .parts import Part
from .snapshot import INDEX, Snapshot

Call = Callable[["Selection"], "Selection"]


@dataclass(frozen=True, eq=False)
class TrainingSide:
    """The training side of a split, with the calls that have made a view of either side since.

    Nothing is read or computed until its statistics are asked for.
    """

    first: "Selection | Callable[[], Selection]"
    calls: tuple[Call, ...] = ()

    def then(self, call: Call) -> "TrainingSide":
        return TrainingSide(self.first, (*self.calls, call))

    @cached_property
    def selection(self) -> "Selection":
        side = self.first() if callable(self.first) else self.first
        try:
            return reduce(lambda selection, call: call(selection), self.calls, side)
        except DataError as error:
            raise DataError(
                f"The statistics come from the training side of the split, and this view cannot be made of it: {error} "
                "Make the view before the split, or pass stats=."
            ) from None


@dataclass(frozen=True, eq=False)
class Selection:
    """`rows` are some rows of the snapshot's table, in any order, with their weights."""

    snapshot: Snapshot
    rows: pl.DataFrame
    training_side: TrainingSide | None = None

    @property
    def path(self) -> str:
        return " + ".join(self.snapshot.members) or self.snapshot.store.root

    def of(self, rows: pl.DataFrame) -> "Selection":
        return replace(self, rows=rows)

    def only(self, ids: Sequence[str]) -> "Selection":
        rows = self.rows.filter(pl.col("episode_id").is_in(pl.Series(ids, dtype=pl.String).implode()))
        if unknown := sorted(set(ids).difference(rows["episode_id"])):
            raise DataError(
                f"{self.path}: no episode {listing(map(repr, unknown))} in this selection. Ids are in "
                "episodes()['episode_id']."
            )
        return self.of(rows)

    def trained_on(self, side: TrainingSide | None) -> "Selection":
        return replace(self, training_side=side)

    def viewed(self, call: Call) -> "Selection":
        """What `call` makes of it. Its training side gets the same columns."""
        return call(self).trained_on(self.training_side and self.training_side.then(call))

    @property
    def training(self) -> "Selection":
        """The episodes whose statistics scale this selection's: its own, unless it came from a split."""
        return self.training_side.selection if self.training_side else self

    @property
    def is_balanced(self) -> bool:
        return GROUP in self.rows.columns

    def balanced(self, mass: Floats) -> Floats:
        """Each episode's odds, in the order of `ordered`, scaled so that every balanced group has its share."""
        return balanced(self.ordered, mass) if self.is_balanced else mass

    @cached_property
    def ordered(self) -> pl.DataFrame:
        """By id. Sorting a million ids costs more than most selections do, so it waits until the order matters."""
        return self.rows.sort("episode_id")

    @cached_property
    def episodes(self) -> pl.DataFrame:
        """`ordered`, as users see it."""
        return with_times(self.ordered)

    @cached_property
    def parts(self) -> list[Part]:
        """`Part.chosen` counts rows of `ordered`."""
        return self.snapshot.parts(self.ordered[INDEX].to_numpy())

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        known = self.snapshot.layouts
        return {name: known[name] for name in sorted(self.rows["layout"].unique())}

    @property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys(name for layout in self.layouts.values() for name in layout.objectives))

    @property
    def labels(self) -> list[str]:
        return [name for name in self.rows.columns if not is_reserved(name)]

    @cached_property
    def moments(self) -> pl.DataFrame:
        """Kept, since a fit, its checks and each dataset all ask for them."""
        if self.snapshot.view:
            return feature_table(view_moments(self.parts))
        return feature_table(stored_moments(self.snapshot.store, self.snapshot.manifest, self.rows[INDEX].to_numpy()))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for the same episodes with the same weights and columns, in whatever lake or files."""
        rows = self.ordered
        digest = hashlib.sha256((rows["episode_id"] + rows["layout"]).str.join("\n").item().encode())
        digest.update(
            rows["length"].to_numpy().astype("<i8").tobytes() + rows["weight"].to_numpy().astype("<f8").tobytes()
        )
        if any(part.origins for part in self.parts):
            order = np.argsort(np.concatenate([part.chosen for part in self.parts]))
            digest.update(np.concatenate([part.digests() for part in self.parts])[order].astype("<u8").tobytes())
        if self.is_balanced:
            digest.update(shares_digest(rows))
        return digest.hexdigest()[:24]

    def summary(self) -> dict[str, str]:
        count, whole = len(self.rows), len(self.snapshot.table)
        facts = {
            "episodes": f"{count:,}" if count == whole else f"{count:,} of {whole:,}",
            "steps": f"{self.rows['length'].sum():,}",
            "time": ", ".join(span_text(clock, *span) for clock, span in time_spans(self.rows).items()),
            "layouts": str(len(self.layouts)),
            "objectives": listing(self.objectives),
            "labels": listing(self.labels),
            "view": ".".join(self.snapshot.view),
        }
        return {name: text for name, text in facts.items() if text}

    def refuse_concat(self, action: str) -> None:
        if self.snapshot.members:
            raise DataError(
                f"{action} does not take a concatenation, which is read-only. Call it on each of its lakes, or export "
                "it as one."
            )
