"""Show, warm or clear the cache of loaders and views. Running loaders are not harmed.

TRAJLAKE_CACHE names its folder, and TRAJLAKE_CACHE_LIMIT (such as 200GB) bounds it. Without
that, unused files are deleted once it takes a quarter of the disk.
With a lake, only that lake's files are meant. On Windows, --clear leaves the files that a running loader has open.
"""

import argparse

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
    from ...loader.gather import by_segment, column_files
    from ...query.cache import stem_of
    from ...query.cache.folder import cache_folder, usage
    from ...query.cache.holds import clear
    from ...query.cache.limit import default_limit, given_limit
    from ...query.lake import selection_of
    from ...schema.errors import counted
    from ...schema.format.selections import Saved
    from ...schema.sizes import size_text

    folder, limit, maps = cache_folder(), given_limit(), None
    selection = None if args.lake is None else selection_of(selected(args))
    if selection and selection.parts:
        columns = raw_columns(list(selection.layouts.values())).values()
        maps = Maps(folder, by_segment(selection, [column_files(selection, column)[0] for column in columns]))
    if args.clear:
        segments = [part.segment for part in selection.parts] if selection else []
        if selection and not (args.selection or args.calls):  # Saved selections may keep files that have left the lake.
            store, saved = selection.snapshot.store, selection.snapshot.manifest.selections.values()
            segments += [segment for file in saved for segment in Saved.read(store, file).segments().values()]
        print(f"Freed {size_text(clear(folder, tuple(set(map(stem_of, segments))) if selection else ('',)))}")
    if args.warm and maps:
        with maps.all_built("warm fewer episodes"):
            pass
    count, size = usage(folder)
    bound = f"of at most {size_text(limit)}" if limit else f"trimmed above {size_text(default_limit(folder))}"
    print(f"{folder}: {counted(count, 'file')}, {size_text(size)}, {bound}")
    if args.lake is not None:
        needed = [maps.files_of([segment]) for segment in range(len(maps.files))] if maps else []
        ready = [files for files in needed if all(is_sound(folder, file) for file in files)]
        sizes = (size_text(sum(file.size for files in group for file in files)) for group in (ready, needed))
        print(f"These episodes: {len(ready):,} of {counted(len(needed), 'file')} ready, {' of '.join(sizes)}")
