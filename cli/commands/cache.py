"""Show, warm or clear the loader's cache. Running loaders are not harmed.

TRAJLAKE_CACHE names its folder. With a lake, only that lake's files are meant.
"""

import argparse

from ..arguments import add_narrowing, selected
from ..output import size_text

EXAMPLES = ("", "lake/ --selection train --warm", "--clear")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lake", nargs="?", help="a lake's folder or URL")
    add_narrowing(parser)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--warm", action="store_true", help="build what the lake's episodes need")
    action.add_argument("--clear", action="store_true", help="delete cache files")


def run(args: argparse.Namespace) -> None:
    if args.lake is None and (args.warm or args.selection or args.where):
        raise ValueError("Name the lake, as in: trajlake cache lake/ --warm")
    from ...loader.cache import folder as cache
    from ...loader.cache.build import BASE
    from ...loader.cache.rows import cache_files
    from ...schema.errors import counted

    folder = cache.cache_folder()
    files = None if args.lake is None else cache_files(selected(args), BASE)
    if args.clear:
        print(f"Freed {size_text(cache.clear(folder, files))}")
    if args.warm and files:
        cache.ensure_all(folder, files)
    count, size = cache.usage(folder)
    print(f"{folder}: {counted(count, 'file')}, {size_text(size)}")
    if files is not None:
        ready = [file for file in files if cache.is_sound(folder, file)]
        sizes = (size_text(sum(file.size for file in group)) for group in (ready, files))
        print(f"These episodes: {len(ready):,} of {counted(len(files), 'file')} ready, {' of '.join(sizes)}")
