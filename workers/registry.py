"""The components of each kind, by name. Built-ins and plug-ins come in the same way, through `register`."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

from workers.errors import InputError, suggest
from workers.options import Options, check_option_types, validated

OWN_PACKAGES = ("workers", "orchestrator", "patchsweep")

Component = TypeVar("Component", bound=Options)
Registered = TypeVar("Registered")


def is_built_in(module: str) -> bool:
    return module.partition(".")[0] in OWN_PACKAGES


@cache
def import_all(package: str) -> None:
    for module in pkgutil.iter_modules(import_module(package).__path__):
        import_module(f"{package}.{module.name}")


@dataclass(frozen=True)
class Registration:
    name: str
    component: type[Options]
    given: Any
    """The class or function that was registered."""
    module: str
    """Where `register` was called."""
    files: tuple[str, ...] = ()
    check: bool = True


class Registry(MutableMapping[str, type[Component]], Generic[Component]):
    """One kind of component. Its built-ins are the modules of the package in which its base class lies."""

    def __init__(
        self,
        what: str,
        section: str,
        *bases: Callable[..., Component],
        adapt: Callable[[str, Any], type[Component] | None] = lambda name, given: None,
    ) -> None:
        """Declare a kind of component.

        Args:
            what: What messages call one, such as "detector".
            section: Its plural key in a spec.
            bases: The classes whose subclasses are of this kind.
            adapt: Makes a component of a name and a function, if that is of this kind.
        """
        self.what, self.section, self.adapt = what, section, adapt
        self.bases: tuple[Any, ...] = bases
        self.module = bases[0].__module__
        self.registrations: dict[str, Registration] = {}
        REGISTRIES[what] = self

    def _all(self) -> dict[str, Any]:
        if is_built_in(self.module):
            import_all(self.module.rpartition(".")[0])
        return self.registrations

    def __getitem__(self, name: str) -> type[Component]:
        return self._all()[name].component

    def __iter__(self) -> Iterator[str]:
        """The built-ins first."""
        return iter(sorted(self._all(), key=lambda name: (not is_built_in(self.registrations[name].module), name)))

    def __len__(self) -> int:
        return len(self._all())

    def __bool__(self) -> bool:
        return True

    def __setitem__(self, name: str, component: type[Component]) -> None:
        self.add(Registration(name, component, component, component.__module__))

    def __delitem__(self, name: str) -> None:
        del self.registrations[name]

    def add(self, new: Registration) -> None:
        """Take in a `new` registration. A definition that is run again, as in a notebook, replaces its earlier self."""
        if not re.fullmatch(r"[a-z][a-z0-9_]*", new.name):
            raise InputError(f"the name '{new.name}' must be of letters, digits and underscores, with a letter first")
        if abstract := sorted(new.component.__abstractmethods__):
            raise InputError(f"the {self.what} '{new.name}' must define {' and '.join(abstract)}")
        check_option_types(new.component)
        for other in [self] if is_built_in(new.module) else all_registries():
            if other.section != self.section or not (is_built_in(new.module) or new.name in other):
                continue
            old = other.registrations.get(new.name)
            if old and (other is not self or _identity(old) != _identity(new)):
                owner = "a built-in" if is_built_in(old.module) else f"{_identity(old)[1]} in {old.module}, a"
                raise InputError(f"the name '{new.name}' is taken by {owner} {other.what}. Choose another")
        self.registrations[new.name] = new

    def find(self, name: str) -> tuple[str, type[Component]] | None:
        """The name as tables spell it, and its component."""
        spelt = _spelt(name)
        return (spelt, self[spelt]) if spelt in self else None

    def names(self) -> Sequence[str]:
        """Those that an error offers in place of an unknown one."""
        return list(self)

    def name_of(self, given: object) -> str:
        """The name of what is `given`: a registered class or function, or a name in any spelling."""
        if isinstance(given, str):
            return lookup([self], self.what, given)[0]
        if names := [name for name in self if self.registrations[name].given is given]:
            return names[0]
        raise InputError(f"{getattr(given, '__name__', given)} is no registered {self.what}. Put @register above it")

    def create(self, given: object, options: Mapping[str, object]) -> Component:
        """The component that `given` names, with its `options` checked."""
        return validated(self[name := self.name_of(given)], name, options)


REGISTRIES: dict[str, Registry[Any]] = {}


def _spelt(name: str) -> str:
    return name.lower().replace("-", "_")


def _identity(registration: Registration) -> tuple[str, str]:
    return registration.module, getattr(registration.given, "__qualname__", "")


@cache
def _import_kinds() -> None:
    for base in sorted(Path(__file__).parent.glob("*/base.py")):
        import_module(f"workers.{base.parent.name}.base")


def all_registries() -> list[Registry[Any]]:
    _import_kinds()
    return list(REGISTRIES.values())


def lookup(registries: Sequence[Registry[Component]], what: str, name: str) -> tuple[str, type[Component]]:
    if found := next(filter(None, (registry.find(name) for registry in registries)), None):
        return found
    known = [each for registry in registries for each in registry.names()]
    raise InputError(
        f"unknown {what} '{name}'. {suggest(name, known)} "
        "If it is your own, name its file under `plugins` in a spec, or with --plugin"
    )


def plugged_in() -> list[Registration]:
    """All but the built-ins."""
    found = (each for registry in REGISTRIES.values() for each in registry.registrations.values())
    return [each for each in found if not is_built_in(each.module)]


def _place(name: str, given: Any, registries: Sequence[Registry[Any]]) -> tuple[Registry[Any], type[Options]]:
    if inspect.isclass(given) and issubclass(given, Options):
        kinds = [(base, each) for base in given.__mro__ for each in registries if base in each.bases]
        # A cleanser may borrow from a detector, and then names its own base last.
        own = [each for base, each in kinds if not any(base in other.__mro__[1:] for other, _ in kinds)]
        if own:
            return own[-1], given
    elif callable(given):
        for registry in registries:
            if component := registry.adapt(name, given):
                return registry, component
    bases = ", ".join(each.bases[0].__name__ for each in registries if each.what != "model")
    raise InputError(
        f"'{name}' is of no kind that patchsweep runs. Register a subclass of one of {bases}; a function that takes "
        "`num_classes` and returns a network; or a detector function that takes `model` and a batch of images"
    )


def enrol(name: str, given: Any, module: str, files: Sequence[str] = (), check: bool = True) -> None:
    registries = list(REGISTRIES.values()) if is_built_in(module) and inspect.isclass(given) else all_registries()
    registry, component = _place(_spelt(name), given, registries)
    registry.add(Registration(_spelt(name), component, given, module, tuple(map(str, files)), check))


def register(name: str, *, files: Sequence[str] = (), check: bool = True) -> Callable[[Registered], Registered]:
    """Make a class or function available to specs, commands and guards.

    Args:
        name: What specs call it, and tables show.
        files: Files that it reads and whose names its code does not spell out, as glob patterns from its own folder.
        check: Whether it is tried on made-up images before a sweep or a calibration.
    """
    if not isinstance(name, str):
        raise InputError('register needs a name, as in @register("mine")')
    module = sys._getframe(1).f_globals.get("__name__", "__main__")

    def decorate(given: Registered) -> Registered:
        enrol(name, given, module, [files] if isinstance(files, str) else files, check)
        return given

    return decorate
