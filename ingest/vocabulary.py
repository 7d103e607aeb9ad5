"""The labels and column names that a lake has, which new episodes must agree with."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ..schema.arrays import Columns
from ..schema.block import Block
from ..schema.errors import DataError
from ..schema.format.segments import Staged
from ..schema.labels import check_label_names, check_label_value, label_kinds, merge_label_kinds
from ..schema.layout import Layout
from .report import Reading

_LONGEST_ATTRIBUTE = 1000


@dataclass(frozen=True)
class Vocabulary:
    """`labels` gives the kind of each. `layouts` are by id."""

    labels: dict[str, str] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)

    def fit(self, block: Block, reading: Reading) -> tuple[Block, "Vocabulary"]:
        """The block as the lake can take it, and the vocabulary once it has."""
        kinds, labels = self.labels, dict(block.labels)
        for name in sorted(labels, key=lambda name: name in reading.attributes):
            try:
                if name in reading.attributes:
                    _check_attribute(name, labels[name][0])
                kinds = merge_label_kinds(kinds, label_kinds({name: labels[name]}))
            except DataError as error:
                if name not in reading.attributes:
                    raise
                reading.notes.add(f"left out: the attribute {name!r}. {str(error).partition('. ')[0]}")
                del labels[name]
        block = replace(block, labels=labels)
        if spellings := self._spellings(block.layout):
            reading.notes.add("names that differ from the lake's only in letter case were spelt as the lake has them")
            block = _respelt(block, spellings)
        if kinds == self.labels and block.layout.id in self.layouts:
            return block, self
        return block, Vocabulary(kinds, self.layouts | {block.layout.id: block.layout})

    def after(self, staged: Staged) -> "Vocabulary | None":
        """With what a task has staged. None if the two disagree, as they may since tasks run side by side."""
        try:
            kinds = merge_label_kinds(self.labels, staged.labels)
        except DataError:
            return None
        disagree = any(map(self._spellings, staged.layouts.values()))
        return None if disagree else Vocabulary(kinds, self.layouts | staged.layouts)

    def _spellings(self, layout: Layout) -> dict[str, str]:
        """An objective is one in any letter case. Other columns are if all the layout's names match."""
        if layout.id in self.layouts:
            return {}
        names = [field.name for field in layout.fields]
        twin = self._by_folded_names.get(tuple(name.casefold() for name in names), names)
        spelt = {name: other for name, other in zip(names, twin, strict=True) if name != other}
        objectives = {name.casefold(): name for name in sorted(self._objectives)}
        new = set(names) - self._objectives
        return spelt | {name: objectives[name.casefold()] for name in new if name.casefold() in objectives}

    @cached_property
    def _objectives(self) -> set[str]:
        return {field.name for layout in self.layouts.values() for field in layout.scalars("reward")}

    @cached_property
    def _by_folded_names(self) -> dict[tuple[str, ...], list[str]]:
        spellings = ([field.name for field in layout.fields] for layout in self.layouts.values())
        return {tuple(name.casefold() for name in names): names for names in spellings}


def _check_attribute(name: str, value: object) -> None:
    check_label_names([name])
    check_label_value(name, value)
    if isinstance(value, str) and len(value) > _LONGEST_ATTRIBUTE:
        raise DataError(f"It is longer than {_LONGEST_ATTRIBUTE:,} characters")


def _respelt(block: Block, spellings: dict[str, str]) -> Block:
    def renamed(columns: Columns) -> Columns:
        return {spellings.get(name, name): values for name, values in columns.items()}

    return replace(
        block,
        layout=Layout(tuple(replace(f, name=spellings.get(f.name, f.name)) for f in block.layout.fields)),
        read=lambda steps: renamed(block.read(steps)),
        read_final=lambda episodes: renamed(block.read_final(episodes)),
    )
