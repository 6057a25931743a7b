"""`list`."""

from typing import Annotated, Literal, get_args, get_origin

import typer
from rich.table import Table

from orchestrator.commands.common import PluginOption, bundled_specs, console, given_plugins
from workers.errors import InputError, suggest


def list_components(
    only: Annotated[
        str | None, typer.Argument(help="A section such as attacks, or a component such as badnets.")
    ] = None,
    plugin: PluginOption = None,
) -> None:
    """List components, their options and the bundled specs."""
    from orchestrator.catalogue import OWN, methods, short_citation
    from orchestrator.spec.resources import Resources
    from orchestrator.spec.sections import all_sections
    from workers.options import leaf_types, summary_of

    given_plugins(plugin).load()
    groups = {section.key: dict(section.components) for section in all_sections()} | {
        "resources": {"resources": Resources}
    }
    valid = {"specs", *groups, *(name for components in groups.values() for name in components)}
    if only and (only := only.lower()) not in valid:
        raise InputError(f"there is no section or component '{only}'. {suggest(only, valid)}")
    out = console()
    for key, components in groups.items():
        for name, component in components.items():
            if only not in (None, key, name):
                continue
            out.print(f"{key}: {name}", style="bold")
            out.print(f"  {summary_of(component)}", soft_wrap=False)
            if (about := methods().get(key, {}).get(name)) and about.paper != OWN:
                out.print(f"  From {short_citation(about.paper)}.")
            table = Table(box=None, show_header=False, padding=(0, 0, 0, 4))
            for option, field in component.model_fields.items():
                if option != "name":
                    is_choice = get_origin(field.annotation) is Literal
                    kinds = (
                        get_args(field.annotation)
                        if is_choice
                        else [kind.__name__ for kind in leaf_types(field.annotation)]
                    )
                    default = "required" if field.is_required() else "auto" if field.default_factory else field.default
                    shown = "" if default is None else str(default)
                    table.add_row(
                        option, " | ".join(map(str, kinds)), shown, " ".join((field.description or "").split())
                    )
            out.print(table, soft_wrap=False)
            out.print()
    if only in (None, "specs"):
        out.print("specs: run these by name, or copy them", style="bold")
        for name, path in bundled_specs().items():
            out.print(f"    {name:32}{path}")
