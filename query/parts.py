"""`Part`: some episodes of one segment, and how their steps are read. No polars, so a worker may use it.

In a view, an episode may be a piece of a stored one, and a column may be renamed or derived.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.arrays import Columns, Indices, Mask, run_rows, run_taker
from ..schema.arrow import from_arrow
from ..schema.format.files import StepReader, column_of, read_table
from ..schema.format.manifest import Segment
from ..schema.frames import blank
from ..schema.layout import TIME, Field, Layout
from ..schema.moments import Moments
from ..schema.storage import Store
from .cache import Result, key_of
from .calls import Calls
from .digests import Digests, salt, stirred


@dataclass(frozen=True, eq=False)
class Derived:
    """A column that a view computed, for the episodes at `offsets`. Later steps of the view may keep less of them."""

    result: Result
    offsets: Indices
    lengths: Indices
    digests: Digests
    sources: "tuple[Derived, ...]" = ()
    """The derived columns that it was computed from."""

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"sources": ()}

    @cached_property
    def key(self) -> str:
        """Of the values, not of the expression: a Python function may have changed."""
        return key_of(self.offsets, self.lengths, self.digests)

    @property
    def is_lost(self) -> bool:
        return not self.result.path.exists()

    def owners(self, part: "Part") -> Indices:
        return np.searchsorted(self.offsets, part.offsets, side="right") - 1

    def values(self, part: "Part") -> NDArray[Any]:
        values, nulls = self._read("values", "nulls")
        if values.dtype.kind == "U":
            values = values.astype(object)
            values[nulls] = None
        return run_taker(self._firsts(part), part.lengths)(values)

    def finals(self, part: "Part") -> NDArray[Any]:
        owners, (values, finals) = self.owners(part), self._read("values", "finals")
        goes_on = part.offsets + part.lengths < (self.offsets + self.lengths)[owners]
        found = finals[owners].astype(np.result_type(values, finals))
        found[goes_on] = values[(self._firsts(part) + part.lengths)[goes_on]]
        return found

    def _read(self, *names: str) -> list[NDArray[Any]]:
        """If the cache has lost its sources too, they come first, oldest first: recursion would limit a chain."""
        pending: list[tuple[Derived, Iterator[Derived]]] = []
        seen: set[Derived] = set()
        if self.sources and not self.result.path.exists():
            pending.append((self, iter(self.sources)))
        while pending:
            column, sources = pending[-1]
            if lost := next((one for one in sources if one not in seen and one.is_lost), None):
                seen.add(lost)
                pending.append((lost, iter(lost.sources)))
                continue
            pending.pop()
            column.result.read()
        return self.result.read(*names)

    def _firsts(self, part: "Part") -> Indices:
        return part.offsets + (np.cumsum(self.lengths) - self.lengths - self.offsets)[self.owners(part)]


@dataclass(frozen=True)
class Summed:
    """A total, which is added up as it is read."""

    terms: "tuple[str | Derived, ...]"


Origin = str | Derived | Summed
"""Where a column's values lie: under this name in the steps file, in the cache, or in other columns."""


def terms_of(origin: Origin) -> tuple[str | Derived, ...]:
    return origin.terms if isinstance(origin, Summed) else (origin,)


@dataclass(frozen=True, eq=False)
class Part:
    """The arrays have a value for each episode, in the order of the steps file."""

    store: Store
    segment: Segment
    stored: Layout
    layout: Layout
    rows: Indices
    """The stored episode's row in the segment."""
    offsets: Indices
    """The first step's row in the steps file."""
    lengths: Indices
    before: Indices
    """The stored episode's steps before this piece of it."""
    after: Indices
    chosen: Indices
    """The episode's place in its selection."""
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """Of the columns that are not stored under their own name."""
    whole: "Part | None" = None
    """The part that this one was selected from. All selections from it share its statistics."""
    calls: Calls = ()
    """What a view has done to its columns, in order."""

    def take(self, members: Indices, chosen: Indices) -> "Part":
        arrays = {name: getattr(self, name)[members] for name in ("rows", "offsets", "lengths", "before", "after")}
        return replace(self, **arrays, chosen=chosen, whole=self)

    def origin(self, name: str) -> Origin:
        return self.origins.get(name, name)

    @property
    def is_piece(self) -> Mask:
        return self.before + self.after > 0

    @property
    def starts(self) -> Indices:
        """Where each episode begins among the part's steps."""
        return np.cumsum(self.lengths) - self.lengths

    def steps(self) -> Indices:
        """Each step's number in its episode."""
        return run_rows(np.zeros_like(self.lengths), self.lengths)

    def key(self, names: Sequence[str]) -> str:
        """Equal only where these columns hold the same values, in the same episodes."""
        origins = [[t if isinstance(t, str) else [t.key] for t in terms_of(self.origin(name))] for name in names]
        dtypes = [field and field.dtype for field in map(self.layout.by_name.get, names)]
        return key_of(
            self.segment.steps.sha256,
            self.segment.details.sha256,
            self.offsets,
            self.lengths,
            origins,
            dtypes,
            self.segment.clock,
        )

    def digests(self) -> Digests:
        """By episode, of what the view has made of its columns, in whatever files. Zero if nothing."""
        total = np.zeros(len(self.rows), np.uint64)
        for name, origin in self.origins.items():
            for term in terms_of(origin):
                own = np.full_like(total, salt(term)) if isinstance(term, str) else term.digests[term.owners(self)]
                total += stirred(stirred(own) ^ salt(name))
        return total

    def chunks(self, names: Sequence[str]) -> Iterator[tuple[slice, Columns]]:
        """These columns a row group at a time, and which of the part's steps they are. They may be read-only."""
        terms = dict.fromkeys(term for name in names for term in terms_of(self.origin(name)))
        stored = [term for term in terms if isinstance(term, str)]
        loaded = {term: term.values(self) for term in terms if isinstance(term, Derived)}
        all_steps = slice(0, int(self.lengths.sum()))
        for where, columns in self._stored_chunks(stored, self.offsets, self.lengths) if stored else [(all_steps, {})]:
            found = {}
            for name, origin in zip(names, map(self.origin, names), strict=True):
                values = [columns[t] if isinstance(t, str) else loaded[t][where] for t in terms_of(origin)]
                found[name] = _added(values) if isinstance(origin, Summed) else self._typed(name, values[0])
            yield where, found

    def read(self, names: Sequence[str]) -> Columns:
        """These columns, the episodes laid end to end."""
        return _joined(self.chunks(names))

    def has_final(self) -> Mask:
        return self._has_final

    @cached_property
    def _has_final(self) -> Mask:
        known = from_arrow(read_table(self.store, self.segment.details, ["has_final"])["has_final"])
        return known[self.rows] | (self.after > 0)

    def finals(self, names: Sequence[str] | None = None) -> tuple[Mask, Columns]:
        """Which episodes have a final observation, and those observations. A piece's is its parent's next row."""
        wanted = None if names is None else set(names)
        fields = {field.name: field for field in self.layout.observed if wanted is None or field.name in wanted}
        known, goes_on = self.has_final(), self.after > 0
        if not known.any():
            return known, {}
        stored = self._stored(list(fields))
        # Only these columns: a zone has few of its building's.
        origins = list(dict.fromkeys(stored.values()))
        table = read_table(self.store, self.segment.details, origins) if stored else None
        ends = {} if table is None else dict(zip(table.column_names, table.columns, strict=True))
        following = self.following(origins)
        found = {
            n: self._typed(n, origin.finals(self)) for n in fields if isinstance(origin := self.origin(n), Derived)
        }
        for name, origin in stored.items():
            if origin in ends:
                found[name] = column_of(self.store, self.segment, fields[name], ends[origin])[self.rows]
            else:
                found[name] = blank(fields[name], len(known))
            if following:
                places = np.where(goes_on, len(known) + goes_on.cumsum() - 1, np.arange(len(known)))
                found[name] = np.concatenate([found[name], self._typed(name, following[origin])])[places]
        return known, {name: found[name] for name in fields}

    def following(self, stored_names: list[str]) -> Columns:
        """The next row of each piece whose parent goes on."""
        rows = (self.offsets + self.lengths)[self.after > 0]
        return _joined(self._stored_chunks(stored_names, rows, np.ones_like(rows)))

    def moments(self) -> Moments:
        """[features, episodes]."""
        whole, names = self.whole or self, [field.name for field in self.layout.features]
        stored = self._stored(names)
        found = {name: whole._computed_moments([name])[:, 0] for name in names if name not in stored}
        if stored:
            features = [field.name for field in self.stored.features]
            plain = replace(whole, layout=self.stored, origins={})
            table = plain._computed_moments(features) if whole.is_piece.any() else plain._stored_moments()
            places = {name: place for place, name in enumerate(features)}
            found |= {name: table[:, places[origin]] for name, origin in stored.items()}
        table = np.stack([found[name] for name in names], axis=1) if names else np.empty((5, 0, len(whole.rows)))
        return Moments(*table[..., np.searchsorted(whole.offsets, self.offsets)])

    def _stored_moments(self) -> NDArray[Any]:
        table = read_table(self.store, self.segment.stats)
        columns = (from_arrow(table[name]) for name in ("count", "mean", "m2", "min", "max"))
        return np.array(Moments.known(*(c.reshape(-1, self.segment.episode_count)[:, self.rows] for c in columns)))

    def _computed_moments(self, names: list[str]) -> NDArray[Any]:
        def compute() -> Columns:
            return {"moments": np.stack([Moments.of(c, self.starts) for c in self.read(names).values()], axis=1)}

        return Result.of(self.segment, key_of("moments", self.key(names)), compute).read("moments")[0]

    def _stored(self, names: Sequence[str]) -> dict[str, str]:
        """The stored names of those that are stored."""
        return {name: origin for name in names if isinstance(origin := self.origin(name), str)}

    def _typed(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        """Whole numbers become floats in every file of a layout, if one file has a gap."""
        return values.astype(self.layout.by_name[name].dtype, copy=False) if values.dtype.kind in "biuf" else values

    def _stored_chunks(self, names: list[str], firsts: Indices, lengths: Indices) -> Iterator[tuple[slice, Columns]]:
        if not names or not len(firsts):
            return
        fields, done = {name: self.stored.by_name.get(name) or Field(TIME, "int64") for name in names}, 0
        reader = StepReader(self.store, self.segment.steps)
        for table, starts, counts in reader.groups(firsts, lengths, names):
            take, stop = run_taker(starts, counts), done + int(counts.sum())
            columns = {name: take(column_of(self.store, self.segment, fields[name], table[name])) for name in names}
            yield slice(done, stop), columns
            done = stop


def side_by_side(parts: Sequence[Part]) -> tuple[Part, list[dict[str, str]]]:
    """One part with the columns of all these, which have the same rows, and the names that each one's have in it."""
    aliases = [{field.name: f"{field.name}@{n}" for field in part.layout.fields} for n, part in enumerate(parts)]
    pairs = [(part, own[f.name], f) for part, own in zip(parts, aliases, strict=True) for f in part.layout.fields]
    layout = Layout(tuple(Field(alias, f.dtype, f.shape, f.encoding) for _, alias, f in pairs))
    return replace(parts[0], layout=layout, origins={alias: part.origin(f.name) for part, alias, f in pairs}), aliases


def _added(terms: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
    total = terms[0].astype(np.float64)
    for term in terms[1:]:
        total += term
    return total


def _joined(chunks: Iterator[tuple[slice, Columns]]) -> Columns:
    pieces: dict[str, list[NDArray[Any]]] = {}
    for _, columns in chunks:
        for name, values in columns.items():
            pieces.setdefault(name, []).append(values)
    return {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
