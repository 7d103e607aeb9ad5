"""Formats that are known but not read, and how to convert each."""

import re

_VIDEO = "a video", "Video is not ingested. Decode its frames, and save them beside the actions as HDF5 or zarr."
_UNPACK = "Unpack it, and ingest the folder."
_TO_TABLE = "save it as Parquet or CSV."

# The ends of names, the first bytes, what it is, and the way out.
_UNREAD = (
    (".mp4 .avi .mov .mkv .webm", rb".{4}ftyp|\x1aE\xdf\xa3|RIFF.{4}AVI ", *_VIDEO),
    (".db .sqlite .sqlite3 .db3", rb"SQLite format 3", "an SQLite database", "Export a table: sqlite3 -csv -header"),
    (".duckdb", rb".{8}DUCK", "a DuckDB database", "Export a table: COPY name TO 'steps.parquet'"),
    (".bag .mcap", rb"#ROSBAG|\x89MCAP", "a ROS recording", "Export each topic as CSV, for example with rosbags."),
    (".tar .tgz .tar.gz .tar.bz2 .tar.xz .tar.zst", rb".{257}ustar", "a tar archive", _UNPACK),
    (".7z .rar", rb"7z\xbc\xaf|Rar!\x1a", "a 7-Zip or RAR archive", _UNPACK),
    (".safetensors", rb'.{4}\0{4}\{"', "a safetensors file", "Load it, and save its arrays with numpy.savez."),
    (".joblib", None, "a joblib file", "Load it with joblib.load, and save it with numpy.savez."),
    (".msgpack", None, "a MessagePack file", "Load it with msgpack, and save it as JSON Lines."),
    (
        ".avro .orc",
        rb"Obj\x01|ORC[\x00-\x1f]",
        "an Avro or ORC table",
        f"Load it with polars or pyarrow, and {_TO_TABLE}",
    ),
    (".nc .cdf", rb"CDF[\x01\x02\x05]", "a NetCDF file", f"Load it with xarray, and {_TO_TABLE}"),
    (".rds .rdata .sav .dta", None, "a file of R, SPSS or Stata", f"Open it there, and {_TO_TABLE}"),
    (".tdms .mf4", rb"TDSm|MDF {5}", "a TDMS or MDF measurement", f"Load it with npTDMS or asammdf, and {_TO_TABLE}"),
    (".eso .mtr", rb"Program Version,EnergyPlus", "raw EnergyPlus output", "Convert it to CSV with ReadVarsESO."),
    (".numbers", None, "an Apple Numbers document", "Export it as Excel or CSV."),
    (".xml .html .htm", None, "XML or a web page", f"Open it in a spreadsheet, and {_TO_TABLE}"),
)


def unread_cause(name: str, start: bytes = b"") -> str | None:
    """Why a file with this name, or these first bytes, is not read, if it is of a kind that is known."""
    for suffixes, signature, kind, advice in _UNREAD:
        if name.lower().endswith(tuple(suffixes.split())) or (signature and re.match(signature, start, re.S)):
            return f"it is {kind}, which trajlake does not read. {advice}"
    return None
