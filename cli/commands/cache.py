"""Show, warm or clear the cache of loaders and views. Running loaders are not harmed.

TRAJLAKE_CACHE names its folder, and TRAJLAKE_CACHE_LIMIT (such as 200GB) bounds it. Without
that, unused files are deleted once it takes a quarter of the disk.
With a lake, only that lake's files are meant.
"""

import argparse

from ...schema.sizes import size_text
from ..arguments import add_narrowing, add_reshaping, selected

EXAMPLES = ("", "lake/ --selection train --warm", "--clear")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lake", nargs="?", help="a lake's folder or URL")
    add_narrowing(parser)
    add_reshaping(parser)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--warm", action="store_true", help="build what the lake's episodes need")
    action.add_argument("--clear", action="store_true", help="delete cache files")


def run(args: argparse.Namespace) -> None:
    if args.lake is None and (args.warm or args.selection or args.calls):
        raise ValueError("Name the lake, as in: trajlake cache lake/ --warm")
    from ...loader.cache.builder import is_sound
    from ...loader.cache.maps import Maps
    from ...loader.columns import raw_columns
    from ...loader.gather import column_files
    from ...query.cache.folder import cache_folder, usage
    from ...query.cache.holds import clear
    from ...query.cache.limit import default_limit, given_limit
    from ...query.lake import selection_of
    from ...schema.errors import counted

    folder, limit, parts = cache_folder(), given_limit(), []
    if args.lake is not None and (selection := selection_of(selected(args))).parts:
        columns = raw_columns(list(selection.layouts.values())).values()
        parts = [
            set(filter(None, files)) for files in zip(*(column_files(selection, c)[0] for c in columns), strict=True)
        ]
    if args.clear:
        stems = ("",) if args.lake is None else tuple({file.stem for part in parts for file in part})
        print(f"Freed {size_text(clear(folder, stems))}")
    if args.warm and parts:
        with Maps(folder, [list(part) for part in parts]).all_built("warm fewer episodes"):
            pass
    count, size = usage(folder)
    bound = f"of at most {size_text(limit)}" if limit else f"trimmed above {size_text(default_limit(folder))}"
    print(f"{folder}: {counted(count, 'file')}, {size_text(size)}, {bound}")
    if args.lake is not None:
        ready = [part for part in parts if all(is_sound(folder, file) for file in part)]
        sizes = (size_text(sum(file.size for part in group for file in part)) for group in (ready, parts))
        print(f"These episodes: {len(ready):,} of {counted(len(parts), 'file')} ready, {' of '.join(sizes)}")
