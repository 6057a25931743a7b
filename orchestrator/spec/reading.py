"""Read a spec and the specs that it includes."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from orchestrator.results.folder import check_run_name
from orchestrator.spec.document import Node, read_document
from orchestrator.spec.entries import Entry, axis, parse, read_entries
from orchestrator.spec.exclusions import Rule, read_rules
from orchestrator.spec.overrides import Overrides
from orchestrator.spec.paths import Origin, path_in
from orchestrator.spec.resources import KINDS, Resources, read_resources
from orchestrator.spec.sections import ATTACK, DATASET, MODEL, VICTIM_SECTIONS, Section, all_sections
from workers.errors import InputError
from workers.options import LARGEST_SEED
from workers.plugins.bundle import Bundle, capture, install
from workers.plugins.handover import take_over
from workers.plugins.loading import Target, load_afresh, load_plugin, target_of
from workers.registry import lookup

MAX_CELLS = 1_000_000
MAX_MODELS = 100_000
MAX_INCLUDES = 500
KEYS = ("name", "plugins", "seeds", "include", "exclude", "resources", "trained", "tune")
SHIPPED_PLUGINS = "plugins"
ANCHOR_PREFIXES = ("x-", "_", ".")
_SEED: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=0, le=LARGEST_SEED)])


@dataclass(frozen=True)
class Study:
    """The sections of one file, which multiply."""

    seeds: list[int]
    entries: dict[Section, list[Entry]]
    rules: list[Rule]

    def count(self, section: Section) -> int:
        return sum(entry.size() for entry in self.entries.get(section, ()))

    @property
    def model_count(self) -> int:
        return len(self.seeds) * self.count(DATASET) * self.count(ATTACK) * self.count(MODEL)

    @property
    def cell_count(self) -> int:
        return self.model_count * max(1, sum(self.count(each) for each in self.entries if each not in VICTIM_SECTIONS))


@dataclass
class Spec:
    path: Path
    name: str
    origin: Origin
    studies: list[Study] = field(default_factory=list)
    resources: dict[str, Resources] = field(default_factory=dict)
    documents: list[Path] = field(default_factory=list)
    trained: list[Path] = field(default_factory=list)
    """Folders of triggers and models that stand in for those that it would train."""
    tune: Node | None = None
    plugins: list[Target] = field(default_factory=list)
    code: Bundle = field(default_factory=Bundle)
    """The plug-ins, as they were when it was read."""
    overrides: Overrides = field(default_factory=Overrides)

    def resources_of(self, kind: str) -> Resources:
        assert kind in KINDS
        return self.resources.get(kind) or self.resources.get("score" if kind == "certify" else kind) or Resources()


@dataclass(frozen=True)
class Given:
    """What a command adds to the spec."""

    plugins: tuple[Target, ...] = ()
    registered: Path | None = None
    """The file in which a script or notebook has handed over its components."""
    shipped: Path | None = None
    """In a submitted job, the copies of the submitter's files."""
    overrides: tuple[str, ...] = ()
    """What `--set` was given."""
    folder: Path = Path()
    """Where their paths start."""
    name: str | None = None
    text: Path | None = None
    """A file with the spec itself, if its path is only a name for it."""

    def load(self) -> tuple[list[Target], dict[str, str]]:
        """Returns the plug-ins, and the text of the scripts and cells."""
        shipped = install(self.shipped / SHIPPED_PLUGINS, is_worker=False) if self.shipped else []
        load_afresh(*shipped, *self.plugins)
        return [*shipped, *self.plugins], take_over(self.registered) if self.registered else {}


Names = Mapping[str, Collection[str]]


def read_spec(path: Path, given: Given | None = None, only: Names | None = None) -> Spec:
    """With `only`, just the data sets, attacks and models of those names are read, and none of its plug-ins runs."""
    given = given or Given()
    origin = Origin(path.absolute().parent, given.shipped)
    document = read_document(path, given.text or origin.locate(path))
    top, overrides = _top_level(document), Overrides(given.overrides, given.folder)
    name = top["name"].text("name") if "name" in top else path.stem
    name = overrides.run_name(name) if given.name is None else given.name
    spec = Spec(path, name, origin, documents=[path], tune=top.get("tune"), overrides=overrides)
    try:
        check_run_name(spec.name)
    except InputError as error:
        raise top.get("name", document).error(str(error)) if given.name is None else error from None
    spec.plugins, listings = given.load()
    for section in VICTIM_SECTIONS if only else ():
        for each in (only or {})[section.column]:
            lookup(section.registries, section.column, each)
    cells = models = 0
    for study in _studies(spec, document, [], [path.resolve()], only):
        spec.studies.append(study)
        cells, models = cells + study.cell_count, models + study.model_count
        if cells > MAX_CELLS:
            raise document.error(f"the spec has at least {cells:,} cells, and the limit is {MAX_CELLS:,}")
        if models > MAX_MODELS:
            raise document.error(f"the spec has at least {models:,} models, and the limit is {MAX_MODELS:,}")
    for kind, options in overrides.of_resources().items():
        anchor = next(iter(options.values()))
        (new,) = read_resources(replace(anchor, value={kind: replace(anchor, value=options)})).values()
        spec.resources[kind] = spec.resources_of(kind).model_copy(update=new.model_dump(exclude_unset=True))
    overrides.refuse_unused([section.key for section in all_sections()])
    spec.code = capture(listings)
    return spec


def load_plugins_of(path: Path) -> None:
    """Of a spec whose other parts need not be valid yet."""
    if node := _top_level(read_document(path)).get("plugins"):
        _load_plugins(Spec(path, path.stem, Origin(path.parent)), node)


def _top_level(document: Node) -> dict[str, Node]:
    given = {key: node for key, node in document.mapping("a spec").items() if not key.startswith(ANCHOR_PREFIXES)}
    return {key: node for key, node in given.items() if node.value is not None and (node.items() or key == "seeds")}


def _load_plugins(spec: Spec, node: Node) -> None:
    for item in node.items():
        path_in(item, "a plug-in")
        spec.plugins.append(target := target_of(item.text("a plug-in"), item.file.absolute().parent))
        try:
            load_plugin(target)
        except InputError as error:
            raise (error if error.__cause__ else item.error(str(error))) from None


def _rules(node: Node, origin: Origin, lenient: bool) -> Iterator[Rule]:
    for item in node.items():
        with suppress(*[InputError] * lenient):
            yield from read_rules(item, origin)


def _studies(
    spec: Spec, document: Node, inherited: list[Rule], chain: list[Path], only: Names | None
) -> Iterator[Study]:
    top = _top_level(document)
    if "plugins" in top and not (only or spec.origin.shipped):
        _load_plugins(spec, top["plugins"])
    sections = [section.key for section in all_sections()]
    if not only:
        named = {key: node for key, node in document.mapping("a spec").items() if not key.startswith(ANCHOR_PREFIXES)}
        Node(named, document.file, document.line).mapping("the spec", [*KEYS, *sections])
    rules = [*inherited, *(_rules(top["exclude"], spec.origin, bool(only)) if "exclude" in top else ())]
    if "trained" in top:
        spec.trained += [path_in(item, "trained") for item in top["trained"].items()]
    if "resources" in top:
        spec.resources = read_resources(top["resources"]) | spec.resources
    if "include" not in top or any(key in top for key in ("seeds", *sections)):
        yield _study(document, top | spec.overrides.of_study(["seeds", *sections]), rules, spec, only)
    for item in top["include"].items() if "include" in top else ():
        if isinstance(item.value, dict):
            yield from _studies(spec, item, rules, chain, only)
            continue
        path = path_in(item, "include")
        if path.resolve() in chain:
            raise item.error(f"include cycle: {' -> '.join(link.name for link in [*chain, path])}")
        if not spec.origin.locate(path).exists():
            raise item.error(f"the included spec {path} does not exist")
        spec.documents.append(path)
        if len(spec.documents) > MAX_INCLUDES or len(chain) > 50:
            raise item.error(f"the limit is {MAX_INCLUDES} includes, 50 deep")
        yield from _studies(spec, read_document(path, spec.origin.locate(path)), rules, [*chain, path.resolve()], only)


def _study(document: Node, top: dict[str, Node], rules: list[Rule], spec: Spec, only: Names | None) -> Study:
    for section in (DATASET, MODEL):
        if section.key not in top:
            raise document.error(f"the spec needs `{section.key}`. Sections are not passed to or from included specs")
    defaults = {"seeds": Node("0", document.file, document.line), "attacks": Node("none", document.file, document.line)}
    top = defaults | top
    seeds = list(dict.fromkeys(parse(_SEED, seed, "a seed") for seed in axis(top["seeds"], "seeds")))
    entries = {
        section: list(
            read_entries(section, top[section.key], spec.origin, spec.overrides, only[section.column] if only else None)
        )
        for section in (VICTIM_SECTIONS if only else all_sections())
        if section.key in top
    }
    return Study(seeds, entries, rules)
