"""Run a spec, and export its models, from Python."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from patchsweep.packages import ROOT, import_own

Plugins = Sequence[str | Path]


def _command(arguments: list[str], operand: object, plugins: Plugins, captured: bool = False) -> tuple[int, str]:
    """In a process of its own, because Ray's network settings are fixed when Ray is first imported."""
    # By path, and with no folder of the user's searched first: they may have an `orchestrator` of their own.
    command = [sys.executable, "-P", str(ROOT / "orchestrator" / "__main__.py"), *arguments]
    command += [f"--plugin={each}" for each in ([plugins] if isinstance(plugins, str | Path) else plugins)]
    messages = []
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "output").open("w+") as printed:
        if "workers.registry" in sys.modules and sys.modules["workers.registry"].plugged_in():
            import_own("workers.plugins.handover").hand_over(file := Path(scratch, "registered"))
            command.append(f"--registered={file}")
        streams = {"stdout": printed if captured else None, "stderr": subprocess.PIPE}
        with subprocess.Popen([*command, "--", str(operand)], text=True, **streams) as process:  # type: ignore[call-overload]
            for line in process.stderr:
                sys.stderr.write(line)
                messages.append(line)
        if process.returncode == 2:
            cause = ("\n" + "".join(messages)).rpartition("\nError: ")[2]
            raise import_own("workers.errors").InputError(cause.strip())
        printed.seek(0)
        return process.returncode, printed.read()


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds {value!r}. Components go by their registered names")


def _text(value: object) -> str:
    """JSON, which is YAML too."""
    try:
        return json.dumps(value, indent=1, ensure_ascii=False, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise import_own("workers.errors").InputError(f"a spec is of text, numbers, lists and dicts: {error}") from None


def run(
    spec: str | Path | Mapping[str, Any],
    results: str | Path = "results",
    address: str | None = None,
    plugins: Plugins = (),
    *,
    overrides: Mapping[str, Any] | None = None,
    name: str | None = None,
    in_process: bool = False,
    report: bool = True,
) -> Path | str:
    """Do what `patchsweep run` does, with whatever this program has registered, and return the run's folder or URI.

    Raises `InputError` for bad input and `RuntimeError` if tasks failed.

    Args:
        spec: A YAML file, the name of a bundled spec, or a dict whose paths start from the working folder.
        results: A folder or URI for the store and the runs.
        address: A running Ray cluster; by default a private instance is started.
        plugins: Files, packages or installed modules with components.
        overrides: What `--set` takes, such as {"models.epochs": 1}.
        name: The run folder's name, in place of the spec's.
        in_process: Whether to run the tasks one by one, without Ray.
        report: Whether to write report.html.
    """
    given = {"results": results, "address": address or None, "name": name}
    options = [f"--{option}={value}" for option, value in given.items() if value is not None]
    options += [f"--set={key}={_text(value)}" for key, value in (overrides or {}).items()]
    options += ["--in-process"] * in_process + ["--no-report"] * (not report)
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(spec, Mapping):
            (file := Path(scratch, "spec")).write_bytes(content := _text(spec).encode(errors="replace"))
            options.append(f"--text={file}")
            # Another dict of the same name is then another owner, so the earlier tables are set aside and not lost.
            spec = f"dict-{hashlib.sha256(content).hexdigest()[:8]}"
        status, _ = _command(["run", *options, f"--receipt={(receipt := Path(scratch, 'receipt'))}"], spec, plugins)
        if status:
            raise RuntimeError(f"the run ended with status {status}; see its tasks.parquet")
        folder: str = json.loads(receipt.read_bytes())
    return folder if "://" in folder else Path(folder)


def export(
    run: str | Path,
    output: str | Path,
    where: str | None = None,
    data: bool = False,
    plugins: Plugins = (),
    repaired: bool = False,
) -> list[Path]:
    """Do what `patchsweep export` does, and return the models' folders.

    Args:
        run: A run's folder.
        output: The folder to write them in.
        where: An SQL condition on the rows of models.parquet.
        data: Also write the training, test and triggered images.
        plugins: The run's own components, unless this program has registered them.
        repaired: Write the models of repair.parquet instead, whose rows `where` is then about.
    """
    options = [
        f"--output={output}",
        *([f"--where={where}"] if where else []),
        *["--data"] * data,
        *["--repaired"] * repaired,
    ]
    status, printed = _command(["export", *options], run, plugins, captured=True)
    if status:
        raise RuntimeError(f"the export ended with status {status}")
    return [Path(line) for line in printed.splitlines() if Path(line, "config.json").is_file()]
