"""Opens any input that we read as entries."""

from otel_gametrace.formats.base import ReadOptions, Source
from otel_gametrace.formats.inputs import Paths, open_source, open_sources
from otel_gametrace.formats.skipping import Skipped

__all__ = ["Paths", "ReadOptions", "Skipped", "Source", "open_source", "open_sources"]
