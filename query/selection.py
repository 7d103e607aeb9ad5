"""`Selection`: the episodes that a `Lake` stands for, as other packages see them."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from ..schema.layout import Layout
from .snapshot import INDEX, Part, Snapshot
from .stats import selection_stats


@dataclass(frozen=True, eq=False)
class Selection:
    """`rows` are some rows of the snapshot's table, in any order, with their weights."""

    snapshot: Snapshot
    rows: pl.DataFrame

    @cached_property
    def ordered(self) -> pl.DataFrame:
        """By id. Sorting a million ids costs more than most selections do, so it waits until the order matters."""
        return self.rows.sort("episode_id")

    @cached_property
    def parts(self) -> list[Part]:
        """`Part.chosen` counts rows of `ordered`."""
        return self.snapshot.parts(self.ordered[INDEX].to_numpy())

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        return {name: self.snapshot.manifest.layouts[name] for name in sorted(self.rows["layout"].unique())}

    @cached_property
    def moments(self) -> pl.DataFrame:
        """Kept, since a fit, its checks and each dataset all ask for them."""
        return selection_stats(self.snapshot, self.parts).table

    @cached_property
    def fingerprint(self) -> str:
        """Equal for the same episodes with the same weights, in whatever lake or files."""
        rows = self.ordered
        digest = hashlib.sha256((rows["episode_id"] + rows["layout"]).str.join("\n").item().encode())
        digest.update(
            rows["length"].to_numpy().astype("<i8").tobytes() + rows["weight"].to_numpy().astype("<f8").tobytes()
        )
        return digest.hexdigest()[:24]
