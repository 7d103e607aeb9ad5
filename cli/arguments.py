"""Arguments that several commands share."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

    from ..query import Lake

_VIEW_FLAGS = {
    "--with-columns": ("NAME=SQL", "+", "add or replace step columns: obs_..., action_..., reward_... or extra_..."),
    "--drop-columns": ("GLOB", "+", "leave out these step columns"),
    "--rename-columns": ("OLD=NEW", "+", "rename step columns"),
    "--keep-steps": ("SQL", None, "each unbroken run of steps that meet this condition is an episode"),
    "--cut": ("EVERY", None, "cut episodes by a number of steps (672) or by the calendar (1w)"),
    "--unstack": ("PATTERN", None, 'an episode for each zone that this finds, as in "action_{zone}_htg_setpoint"'),
    "--join": ("FILE", None, "add a CSV or Parquet file's obs_... and such, by its `time` and the labels in it"),
    "--with-labels": ("NAME=SQL", "+", "add labels, from an episode's steps or its other columns"),
}


class _InOrder(argparse.Action):
    """Conditions and the steps of a view apply in the order in which they are given."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        namespace.calls = [*namespace.calls, (self.option_strings[0], values)]


def add_lake(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lake", help="the lake's folder or URL")


def add_selection(parser: argparse.ArgumentParser) -> None:
    add_lake(parser)
    add_narrowing(parser)


def add_narrowing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--selection", metavar="NAME", help="only the episodes of this saved selection")
    where = "only the episodes that meet this condition"
    parser.add_argument("--where", metavar="SQL", action=_InOrder, dest="calls", default=[], help=where)


def add_view(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add_reshaping(parser)


def add_reshaping(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("view", "these and --where apply in the order given; the lake is not changed")
    for flag, (metavar, nargs, text) in _VIEW_FLAGS.items():
        group.add_argument(flag, metavar=metavar, nargs=nargs, action=_InOrder, dest="calls", default=[], help=text)


def add_names(parser: argparse.ArgumentParser, flag: str, help: str) -> None:
    parser.add_argument(flag, metavar="NAME", nargs="+", action="extend", default=[], help=help)


def names(given: list[str]) -> list[str]:
    """Names may be given apart, or joined by commas."""
    return [name.strip() for text in given for name in text.split(",") if name.strip()]


def split_columns(texts: list[str], known: list[str]) -> list[str]:
    """Commas part names, except within a name or an expression's brackets."""
    return [part.strip() for text in texts for part in ([text] if text in known or "(" in text else text.split(","))]


def columns(texts: list[str], lake: "Lake") -> "list[str | pl.Expr]":
    """Episode columns by name, or SQL over them."""
    from ..query.clocks import with_times
    from ..query.expressions import as_expression
    from ..query.lake import selection_of

    known = with_times(selection_of(lake).rows).columns
    return [text if text in known else as_expression(text) for text in split_columns(texts, known)]


def pairs(texts: list[str], form: str) -> dict[str, str]:
    """`form` shows how one is written."""
    found = [(name.strip(), value.strip()) for name, _, value in (text.partition("=") for text in texts)]
    if not all(name and value for name, value in found):
        raise ValueError(f"Give each as {form}.")
    if len(dict(found)) < len(found):
        raise ValueError(f"A name is given twice in: {' '.join(texts)}")
    return dict(found)


def selected(args: argparse.Namespace) -> "Lake":
    from ..query import Lake

    lake = Lake(args.lake, selection=args.selection)
    for flag, value in args.calls:
        lake = applied(lake, flag, value)
    return lake


def applied(lake: "Lake", flag: str, value: Any) -> "Lake":
    match flag:
        case "--where":
            return lake.filter(value)
        case "--with-columns":
            return lake.with_columns(
                **pairs(value, 'NAME=SQL, as in --with-columns "reward_cost=-obs_kwh * obs_price"')
            )
        case "--drop-columns":
            known = [field.name for layout in lake.layouts.values() for field in layout.fields]
            return lake.drop_columns(*split_columns(value, known))
        case "--rename-columns":
            return lake.rename_columns(pairs(value, "OLD=NEW, as in --rename-columns obs_OAT=obs_outdoor_temperature"))
        case "--keep-steps":
            return lake.keep_steps(value)
        case "--cut":
            return lake.cut(int(value) if value.removeprefix("-").isdecimal() else value)
        case "--unstack":
            return lake.unstack(value)
        case "--join":
            return _joined(lake, value)
        case _:
            return lake.with_labels(**pairs(value, "NAME=SQL, as in --with-labels 'month=FIRST(obs_month)'"))


def _joined(lake: "Lake", path: str) -> "Lake":
    import polars as pl

    try:
        with open(path, "rb") as file:
            is_parquet = path.lower().endswith(".parquet")
            table = pl.read_parquet(file) if is_parquet else pl.read_csv(file, infer_schema_length=None)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{path}: --join takes a CSV or Parquet file: {str(error).splitlines()[0]}") from None
    known = lake.episodes().columns
    return lake.join(table, [name for name in table.columns if name in known and name != "time"])
