"""What a format of input provides, and what it may ask about a path."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property

from l1dist.io import folders
from l1dist.io.columns import Column
from l1dist.io.features import Features, GivenGraph
from l1dist.store import arrays, containers, files


@dataclass(frozen=True)
class Location:
    """A path, with facts about it. Each is looked up once, since that may cost a request."""

    path: str
    _listings: dict[tuple[str, ...], folders.Listing | None] = field(default_factory=dict)

    @cached_property
    def is_file(self) -> bool:
        """Whether it is a file. In an object store, an empty key may only mark a folder."""
        if not files.is_file(self.path):
            return False
        return not files.is_empty_file(self.path) or not files.names(self.path)

    @cached_property
    def head(self) -> bytes:
        """The first bytes of a file, or none for anything else."""
        if not self.is_file:
            return b""
        with files.opened(
            self.path, block_size=1 << 10
        ) as file:  # S3 refuses a range of an empty key
            return file.read(64)

    @cached_property
    def is_zarr(self) -> bool:
        """Whether it is an array or a group of Zarr, also in a zip file."""
        return arrays.is_node(self.path)

    @cached_property
    def member(self) -> containers.Member | None:
        """Where it leads, if it is a zip or HDF5 file or lies inside one."""
        return containers.member(self.path)

    def is_file_called(self, *suffixes: str) -> bool:
        """Whether it is a file whose name has one of the suffixes, before any query of a URL."""
        return self.path.lower().split("?")[0].endswith(suffixes) and self.is_file

    def listing(self, suffixes: tuple[str, ...]) -> folders.Listing | None:
        """Return the files with such suffixes, if it is a folder or a pattern that has any."""
        if self.is_file or self.is_zarr or self.member:
            return None
        if suffixes not in self._listings:
            self._listings[suffixes] = folders.listing(self.path, suffixes)
        return self._listings[suffixes]


@dataclass(frozen=True)
class ColumnRoles:
    """What a job's options say about the columns of a table."""

    features: str | None = None  # a name or a pattern, from --vector-column
    taken: Collection[str] = ()  # the columns of ids, labels and text


@dataclass(frozen=True)
class Format:
    """One way to store rows. Each file in `formats/` sets `FORMAT` to one."""

    name: str  # for messages
    # Whether the path holds this format. The first that does reads it, by the files' names.
    matches: Callable[[Location], bool]
    features: Callable[[Location, ColumnRoles], Features | GivenGraph]
    # Opens a path that holds one value a row. Its second argument is the role, such as "ids".
    column: Callable[[Location, str], Column] | None = None
    is_table: bool = False  # its features are chosen among named columns
