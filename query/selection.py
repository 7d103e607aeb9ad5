"""`Selection`: the episodes that a `Lake` stands for, as other packages see them."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from ..schema.errors import DataError, listing, unknown_name
from ..schema.format.files import at_latest
from ..schema.format.history import load_manifest
from ..schema.format.manifest import Change, Manifest
from ..schema.format.selections import stage_selection
from ..schema.format.transaction import Transaction
from ..schema.labels import is_reserved
from ..schema.layout import Layout
from ..schema.storage import Location, open_store
from .clocks import span_text, time_spans, with_times
from .moments import feature_table, stored_moments, view_moments
from .parts import Part
from .snapshot import INDEX, Snapshot, read_frame


@dataclass(frozen=True, eq=False)
class Selection:
    """`rows` are some rows of the snapshot's table, in any order, with their weights."""

    snapshot: Snapshot
    rows: pl.DataFrame

    @staticmethod
    def open(path: Location, name: str | None = None) -> "Selection":
        store = open_store(path)

        def read(manifest: Manifest) -> Selection:
            snapshot = Snapshot.of(store, manifest)
            rows, saved = snapshot.table, manifest.selections
            if name is not None:
                if name not in saved:
                    raise DataError(f"{store.root}: {unknown_name('saved selection', name, saved)}")
                rows = rows.drop("weight").join(read_frame(store, saved[name]), on="episode_id")
            return Selection(snapshot, rows)

        return at_latest(lambda: load_manifest(store), read)

    def of(self, rows: pl.DataFrame) -> "Selection":
        return replace(self, rows=rows)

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

    def refuse_view(self, action: str, way_out: str) -> None:
        if self.snapshot.view:
            raise DataError(
                f"{action} does not take a view, since its expressions cannot be stored for good. {way_out}"
            )

    def save(self, name: str, *, overwrite: bool) -> None:
        self.refuse_view("save", "Save the selection that it was made from, or export the view as a lake.")
        if not isinstance(name, str) or not name:
            raise ValueError(f"A selection's name must be text, not {name!r}.")
        snapshot, chosen = self.snapshot, self.ordered.select("episode_id", "weight")
        with Transaction(snapshot.store) as transaction:
            file = stage_selection(transaction.stage, chosen.to_arrow())

            def plan(manifest: Manifest) -> Change | None:
                if snapshot.manifest.segments.keys() - manifest.segments.keys():
                    gone = len(chosen.join(Snapshot.of(snapshot.store, manifest).table, on="episode_id", how="anti"))
                    if gone:
                        raise DataError(f"{gone:,} of these episodes have left the lake. Open it and select again.")
                if name in manifest.selections:
                    if read_frame(snapshot.store, manifest.selections[name]).equals(chosen):
                        return None
                    if not overwrite:
                        raise DataError(
                            f"{snapshot.store.root} has a different selection named {name!r}. Choose another name, or "
                            "pass --overwrite (overwrite=True)."
                        )
                return Change(selections={name: file})

            transaction.commit(plan)
