"""The one definition of every option, shared by flags, job files and the Python functions."""

import difflib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from l1dist.errors import SettingsError
from l1dist.setting_values import parse_address, parse_shares, parse_size, unlabelled_words

# Each job with its purpose. Its code is the file of its name in `jobs/`.
JOBS = {
    "cluster": "Split the rows of INPUT into K clusters.",
    "label": "Label every row of INPUT from a few given labels.",
    "graph": "Build the kNN graph of INPUT once, for many jobs.",
    "predict": "Label the new rows of INPUT from a finished RESULT.",
    "embed": "Add the column `embedding` to a table of texts.",
}
ON_VECTORS = ("cluster", "label", "graph", "predict")
SOLVING = ("cluster", "label")
SEARCHING = ("cluster", "label", "graph")
CHOOSING_A_MODEL = (*SEARCHING, "embed")

# The supported range. Nodes are 32-bit.
MAX_ROWS = 2**31 - 1
MAX_FEATURES = 65_536
MAX_CLASSES = 100_000
MAX_NEIGHBORS = 200
MAX_WORDS = 10


@dataclass(frozen=True)
class Option:
    """What a setting is: `jobs` take it, and `dask` ones sit in a job file's [dask].

    A change in one that `affects` the graph builds it again, and in one that affects the answer
    makes another result. Others change neither, or count by the content that they name.
    """

    help: str
    jobs: Collection[str] = field(default_factory=JOBS.keys)
    metavar: str | None = None
    path: bool = False
    dask: bool = False
    affects: Literal["graph", "answer", None] = None
    repeats: bool = False  # its flag may be given several times


def _graph(help: str, metavar: str | None = None) -> Option:
    return Option(help, SEARCHING, metavar, affects="graph")


def _answer(help: str, jobs: tuple[str, ...], metavar: str | None = None) -> Option:
    return Option(help, jobs, metavar, affects="answer")


def _path(help: str, jobs: Collection[str] = JOBS.keys(), metavar: str = "PATH") -> Option:
    return Option(help, jobs, metavar, path=True)


def _dask(help: str, metavar: str) -> Option:
    return Option(help, metavar=metavar, dask=True)


_LABEL = ("label",)
_COLUMN = "COLUMN|PATH"
_Share = Field(ge=0, le=1)


class Settings(BaseModel):
    """A whole job. Build it with `make_settings`, which words the errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    job: str
    result: Annotated[str | None, _path("A finished result.", ("predict",))] = None
    input: Annotated[str, _path("The rows.")]
    output: Annotated[str, _path("Where the result goes.")]
    clusters: Annotated[
        Annotated[int, Field(ge=1)] | Literal["auto"] | None,
        _answer("How many clusters to find, or auto.", ("cluster",), "K"),
    ] = None
    min_cluster_size: Annotated[
        int | None,
        Field(ge=1),
        _answer(
            "With auto: the fewest rows of a cluster. Default: grows with the data.",
            ("cluster",),
            "N",
        ),
    ] = None
    labels: Annotated[
        str | tuple[str, ...] | None,
        Option(
            "Given labels: a table, a pattern or a 1-D array. Repeat it; the later wins.",
            _LABEL,
            "LABELS",
            path=True,
            repeats=True,
        ),
    ] = None
    classes: Annotated[
        str | None,
        _path("The classes that exist: a table of `name`s, perhaps described.", _LABEL, "TABLE"),
    ] = None
    audit: Annotated[
        str | tuple[str, ...] | None,
        Option(
            "True labels of rows drawn at random. They judge the run, and never teach it.",
            _LABEL,
            "TABLE",
            path=True,
            repeats=True,
        ),
    ] = None
    from_clusters: Annotated[
        str | None, _path("Start from this result's clusters; needs --names.", _LABEL, "RESULT")
    ] = None
    names: Annotated[
        str | None, _path("The form of those clusters, with their names.", _LABEL, "TABLE")
    ] = None
    annotator: Annotated[
        str | None,
        Option("Ask this chat server, or this MODULE:FUNCTION, for labels.", _LABEL, "URL"),
    ] = None
    annotator_model: Annotated[
        str | None, Option("The model that the chat server should use.", _LABEL, "NAME")
    ] = None
    budget: Annotated[
        int | None,
        Field(ge=0),
        Option("The most rows to ask the annotator about, its audit included.", _LABEL, "N"),
    ] = None
    answers: Annotated[
        str | None,
        _path("Where the annotator's replies are kept, for later runs too.", _LABEL, "FILE.csv"),
    ] = None
    multi_label: Annotated[bool, _answer("A row has any number of labels.", _LABEL)] = False
    neighbors: Annotated[
        int,
        Field(ge=1, le=MAX_NEIGHBORS),
        _graph("How many nearest rows each row is linked to.", "K"),
    ] = 10
    metric: Annotated[
        Literal["euclidean", "cosine"],
        _graph("The distance: euclidean, or cosine for embeddings.", "NAME"),
    ] = "euclidean"
    scale: Annotated[bool, _graph("Standardise each feature first.")] = False
    pca: Annotated[int | None, Field(ge=1), _graph("Reduce to N dimensions first.", "N")] = None
    recall: Annotated[
        float | None,
        Field(gt=0, le=1),
        _graph("The share of true neighbours to aim for. Default: 0.9, more if cheap.", "F"),
    ] = None
    words: Annotated[
        float | None,
        Field(ge=0, le=MAX_WORDS),
        _graph("How much the texts' words count; 0 leaves them out. Default: by the data.", "F"),
    ] = None
    lean: Annotated[
        bool,
        _answer("Make a smaller result, without vectors, neighbour lists or texts.", SEARCHING),
    ] = False
    method: Annotated[
        str | None,
        Option(
            "auto (default); multilevel (cluster) or spread (label); or paper.", SOLVING, "NAME"
        ),
    ] = None
    max_iter: Annotated[
        int | None,
        Field(ge=0),
        _answer(
            "The most steps of the solver in a round. The method sets the default.", SOLVING, "N"
        ),
    ] = None
    tol: Annotated[
        float | None,
        Field(ge=0),
        _answer(
            "Stop when a step changes less than this share. The method sets the default.",
            SOLVING,
            "F",
        ),
    ] = None
    fidelity: Annotated[
        float | None,
        Field(gt=0),
        _answer(
            "How far given labels are trusted: at 1 none is overruled. Default: 0.1. "
            "With --method paper it is their weight, 100 by default.",
            _LABEL,
            "F",
        ),
    ] = None
    reject: Annotated[
        float | None,
        Field(gt=0, lt=1),
        _answer(
            "Give no label to rows that resemble no class, and to about this share of the others.",
            ("label", "predict"),
            "F",
        ),
    ] = None
    vector_column: Annotated[
        str | None,
        Option("A table's column of vectors, or a pattern of columns.", ON_VECTORS, "NAME"),
    ] = None
    ids: Annotated[
        str | None,
        _path("Each row's id: a column of INPUT, or a 1-D array.", ON_VECTORS, _COLUMN),
    ] = None
    text: Annotated[
        str | None,
        _path(
            "Each row's text. Its words count beside the vectors, and tables show it.",
            JOBS,
            _COLUMN,
        ),
    ] = None
    keep: Annotated[
        tuple[str, ...] | None,
        Option(
            "A column of INPUT to show in every table of rows. May be repeated.",
            ON_VECTORS,
            "COLUMN",
            repeats=True,
        ),
    ] = None
    embed: Annotated[
        str | None,
        _path(
            "INPUT is a table of texts: embed its --text first, and keep the vectors in this file.",
            ON_VECTORS,
            "FILE.parquet",
        ),
    ] = None
    model: Annotated[
        str | None,
        _path("A sentence-transformers model, by name or folder.", CHOOSING_A_MODEL, "NAME"),
    ] = None
    prompt: Annotated[
        str | None,
        Option(
            "Put before each text, as e5 needs. Default: the model's own.", CHOOSING_A_MODEL, "TEXT"
        ),
    ] = None
    int8: Annotated[
        bool, Option("Embed in 8 bits: faster, and nearly the same vectors.", CHOOSING_A_MODEL)
    ] = False
    id_column: Annotated[str | None, Option("The label table's id column.", _LABEL, "NAME")] = None
    label_column: Annotated[
        str | None, Option("The label table's label column.", _LABEL, "NAME")
    ] = None
    unlabelled: Annotated[
        tuple[str, ...] | None,
        Option("A label that means no label. May be repeated.", _LABEL, "TEXT", repeats=True),
    ] = None
    missing_labels: Annotated[
        Literal["error", "warn"],
        Option("Labels whose ids are not in the data: error, or warn and skip.", _LABEL, "WHAT"),
    ] = "error"
    class_shares: Annotated[
        str | dict[str, float] | None,
        Option("Class sizes to aim for: equal, labels, or cat=0.7,dog=0.3.", _LABEL, "SHARES"),
    ] = None
    scores: Annotated[
        bool, _answer("Also store each row's score for every class or cluster.", SOLVING)
    ] = False
    previous: Annotated[
        str | None,
        _path(
            "Follow this earlier result, and measure what changed; may be a pattern.",
            SOLVING,
            "RESULT",
        ),
    ] = None
    max_changed: Annotated[
        float | None,
        _Share,
        Option("Publish nothing if a larger share of the rows changed label.", SOLVING, "F"),
    ] = None
    min_agreement: Annotated[
        float | None,
        _Share,
        Option("Publish nothing if the audit, or else held-out labels, agree less.", _LABEL, "F"),
    ] = None
    allow: Annotated[
        tuple[str, ...] | None,
        Option("Go on although this check fails. May be repeated.", JOBS, "CHECK", repeats=True),
    ] = None
    workers: Annotated[
        int | None,
        Field(ge=0),
        _dask("Dask workers to start on this machine; 0 runs in one process.", "N"),
    ] = None
    threads: Annotated[int | None, Field(ge=1), _dask("Threads per worker.", "N")] = None
    memory_limit: Annotated[
        int | None, Field(gt=0), _dask("Memory per worker, as in 4GB.", "SIZE")
    ] = None
    scheduler: Annotated[str | None, _dask("Use this running Dask cluster.", "ADDRESS")] = None
    dashboard: Annotated[
        str | None, _dask("Where to serve Dask's dashboard. Default: 127.0.0.1:8787.", "HOST:PORT")
    ] = None
    scratch: Annotated[
        str | None,
        _path("Where work is saved; every worker must reach it. Default: beside OUTPUT."),
    ] = None
    seed: Annotated[
        int,
        Field(ge=0, lt=2**32),
        Option("The seed of all random choices.", ON_VECTORS, "N", affects="graph"),
    ] = 0
    overwrite: Annotated[bool, Option("Replace a result of other inputs or settings.")] = False

    # `ids`, `text` and `model` as a job file has them, before they are taken for paths.
    _written: dict[str, str] = PrivateAttr(default_factory=dict)
    # Where an annotator's module may lie: beside the job file, or else in the current folder.
    _home: str = PrivateAttr(default=".")

    @field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: Any, info: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, bool) and cls.model_fields[info.field_name].annotation is not bool:
            raise ValueError("true and false are not values of this option")
        if isinstance(value, str) and not value:
            raise ValueError("it is empty; give a value or leave the option out")
        if isinstance(value, str) and "\0" in value:
            raise ValueError("it holds a NUL character; remove that")
        return value

    @field_validator("labels", "audit", mode="before")
    @classmethod
    def _sources(cls, value: Any, info: Any) -> Any:
        """One source stays a string, as results record it."""
        if not isinstance(value, list | tuple):
            return value
        paths = tuple(cls._plain(item, info) for item in value)
        if not paths:
            raise ValueError("it is empty; name at least one source")
        return paths[0] if len(paths) == 1 else paths

    @field_validator("unlabelled", "allow", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        return unlabelled_words(value) or None

    @field_validator("keep", mode="before")
    @classmethod
    def _columns(cls, value: Any, info: Any) -> Any:
        if value is None:
            return None
        names = value if isinstance(value, list | tuple) else [value]
        return tuple(dict.fromkeys(str(cls._plain(name, info)) for name in names)) or None

    @field_validator("job")
    @classmethod
    def _known_job(cls, job: str) -> str:
        if job not in JOBS:
            raise ValueError(f"it should be one of {', '.join(JOBS)}")
        return job

    @field_validator("clusters", mode="wrap")
    @classmethod
    def _count_or_auto(cls, value: Any, check: Any) -> Any:
        try:
            return check(value)
        except ValidationError as error:
            raise ValueError(f"{_wording(error.errors()[0])}, or be auto") from None

    @field_validator("memory_limit", mode="before")
    @classmethod
    def _size(cls, value: Any) -> Any:
        return parse_size(value) if isinstance(value, str) else value

    @field_validator("dashboard")
    @classmethod
    def _address(cls, value: str | None) -> str | None:
        return None if value is None else parse_address(value)

    @field_validator("class_shares", mode="before")
    @classmethod
    def _shares(cls, value: Any) -> Any:
        return None if value is None else parse_shares(value)

    @model_validator(mode="after")
    def _fits_the_job(self, info: Any) -> Self:
        for name, option in OPTIONS.items():
            default = Settings.model_fields[name].default
            if self.job not in option.jobs and getattr(self, name) != default:
                raise ValueError(f"{name} does not apply to a {self.job} job; remove it")
        needed = REQUIRED.get(self.job)
        if needed and all(getattr(self, name) is None for name in needed):
            words = ((info.context or {}).get(name, name) for name in needed)
            raise ValueError(f"a {self.job} job needs {' or '.join(words)}; add it")
        if (self.from_clusters is None) != (self.names is None):
            raise ValueError("from_clusters and names go together; add the other")
        if self.min_cluster_size is not None and self.clusters != "auto":
            raise ValueError("min_cluster_size goes with clusters auto; remove it, or use auto")
        if self.words and self.text is None:
            raise ValueError("words weighs the words of the rows' texts; add text, or remove it")
        if self.max_changed is not None and self.previous is None:
            raise ValueError("max_changed compares with an earlier result; add previous")
        return self

    @model_validator(mode="after")
    def _annotator_is_complete(self) -> Self:
        if self.answers is not None and not self.answers.lower().endswith(".csv"):
            raise ValueError("answers is kept as CSV; give a name that ends in .csv")
        if self.annotator is None:
            return self
        needed = ["budget", "answers", "classes"]
        if self.asks_a_server:
            needed.append("annotator_model")
        missing = [name for name in needed if getattr(self, name) is None]
        if missing:
            raise ValueError(f"this annotator needs {' and '.join(missing)}; add that")
        return self

    @model_validator(mode="after")
    def _embedding_is_complete(self) -> Self:
        if self.embed is None:
            for name in ("model", "prompt", "int8"):
                if getattr(self, name) and self.job != "embed":
                    raise ValueError(f"{name} says how texts are embedded; add embed, or remove it")
        elif self.text is None:
            raise ValueError("embed needs text, the column that has the texts; add it")
        elif self.vector_column is not None:
            raise ValueError("embed makes the vectors, so vector_column cannot apply; remove one")
        return self

    def with_text_column(self, column: str) -> Self:
        """Return the settings with `text` naming this column of the input."""
        changed = self.model_copy(update={"text": column})
        changed._written = self._written | {"text": column}
        return changed

    @property
    def asks_a_server(self) -> bool:
        """Whether the annotator is a URL, and not a function."""
        return self.annotator is not None and "://" in self.annotator

    @property
    def label_sources(self) -> tuple[str, ...]:
        return (self.labels,) if isinstance(self.labels, str) else self.labels or ()

    @property
    def audit_sources(self) -> tuple[str, ...]:
        return (self.audit,) if isinstance(self.audit, str) else self.audit or ()

    def as_written(self, name: str) -> str:
        """`ids`, `text` or `model` as the user gave it, which may be a name and not a path."""
        return self._written.get(name) or getattr(self, name)

    @property
    def home(self) -> str:
        """The folder of the job file, or the current folder if there is none."""
        return os.path.abspath(self._home)

    @property
    def reads_words(self) -> bool:
        """Whether the words of the rows' texts may count in a graph that this job builds."""
        return self.text is not None and self.words != 0

    @property
    def cluster_count(self) -> int | None:
        """How many clusters were asked for, if a number was."""
        return None if self.clusters == "auto" else self.clusters


OPTIONS: dict[str, Option] = {
    name: item
    for name, setting in Settings.model_fields.items()
    for item in setting.metadata
    if isinstance(item, Option)
}
# A job needs one of these.
REQUIRED = {
    "cluster": ("clusters",),
    "label": ("labels", "classes", "from_clusters", "answers"),
    "predict": ("result",),
    "embed": ("text",),
}


def unknown_key(key: str, known: list[str], noun: str = "key") -> str:
    nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.5)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"the {noun}s are {', '.join(known)}"
    return f"unknown {noun} {key!r}; {remedy}"


def make_settings(
    values: Mapping[str, Any], *, source: str = "", names: Mapping[str, str] | None = None
) -> Settings:
    """Validate `values`. An error names each wrong key, after `source` if there is one.

    `names` has the caller's own words for keys, such as a flag or an estimator's parameter.
    """
    try:
        return Settings.model_validate(dict(values), context=names or {})
    except ValidationError as error:
        problems = "; ".join(dict.fromkeys(_describe(p, names or {}) for p in error.errors()))
        raise SettingsError(f"{source}: {problems}" if source else problems) from None


def _wording(problem: Any) -> str:
    return problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")


def _describe(problem: Any, names: Mapping[str, str]) -> str:
    message = _wording(problem)
    if not problem["loc"]:
        return message
    key = str(problem["loc"][0])
    value = problem["input"]
    if problem["type"] == "extra_forbidden":
        return unknown_key(key, list(Settings.model_fields))
    if problem["type"] == "missing":
        return f"{key} is missing; add it"
    if key in OPTIONS and OPTIONS[key].path and problem["type"].endswith("_type"):
        several = ", or a list of them" if OPTIONS[key].repeats else ""
        return f"{key} must be a path or URL{several}"
    return f"{names.get(key, key)} = {value!r}: {message}"


def affecting(what: str) -> list[str]:
    """The options that affect the `graph`, or only the `answer`."""
    return [name for name, option in OPTIONS.items() if option.affects == what]


# The options that a stored graph fixes for the jobs that use it. The seed also seeds their solves.
GRAPH_OPTIONS = [name for name in affecting("graph") if name != "seed"]
