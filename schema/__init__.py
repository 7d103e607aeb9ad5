"""What a lake is: layouts, episodes, fragments, the format on disk and its errors."""

from .episode import Episode
from .errors import DataError
from .fragments import FragmentIndex, FragmentMetadata, SampleFragment, StepRecord
from .layout import Field, Layout

__all__ = [
    "DataError",
    "Episode",
    "Field",
    "FragmentIndex",
    "FragmentMetadata",
    "Layout",
    "SampleFragment",
    "StepRecord",
]
