"""Run or resume a spec."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from orchestrator.analysis.runs import Run
from orchestrator.execution.connect import Backend, check_results_last, executor_for
from orchestrator.execution.demands import settle
from orchestrator.execution.executor import Executor, InProcess
from orchestrator.execution.healing import run_healing, seal_format_1
from orchestrator.execution.ledger import Ledger
from orchestrator.execution.scheduler import Scheduler
from orchestrator.plan import Plan, Planner
from orchestrator.progress import showing_progress
from orchestrator.recording.recorder import Recorder
from orchestrator.report.publishing import is_current, withdraw
from orchestrator.results.folder import RunFolder
from orchestrator.results.ownership import Owner, taking_over
from orchestrator.spec.reading import Spec
from orchestrator.spec.resolved import as_document, dump
from orchestrator.stages.class_order import order_found
from orchestrator.storage.checksums import checksum
from orchestrator.storage.holding import holding
from orchestrator.storage.store import Store
from workers.errors import InputError


@dataclass(frozen=True)
class Sweep:
    folder: RunFolder
    ledger: Ledger


def owner_of(spec: Spec, store: Store, name: str, extra: object = None) -> Owner:
    """Another spec's folder is refused here, before any wait or plan."""
    check_results_last(store)
    store.check()
    folder = RunFolder(store.results / name)
    asked = dump(as_document(spec) | {"resources": None}, folder.location.local_path)
    owner = Owner(folder, Path(spec.path), checksum(f"{asked} {extra}"), " ".join(spec.overrides.texts))
    owner.record()
    return owner


class _Rounds:
    """Ray is started for the first round that needs it, and kept, since a process can start it only once."""

    def __init__(self, spec: Spec, store: Store, backend: Backend, stack: ExitStack) -> None:
        self.spec, self.store, self.backend, self.stack = spec, store, backend, stack
        self.executor: Executor | None = None

    def scheduler(self, ledger: Ledger, console: Console) -> Scheduler:
        if self.executor is None or isinstance(self.executor, InProcess):
            self.executor = self.stack.enter_context(executor_for(self.backend, self.store, ledger, self.spec.code))
        resources = settle(self.spec, ledger.graph, self.executor.capacity())
        return Scheduler(ledger, self.executor, resources, console.print)

    def run(self, ledger: Ledger, console: Console) -> None:
        if ledger.graph.pending():
            scheduler = self.scheduler(ledger, console)
            with showing_progress(ledger, console):
                scheduler.run()


def _withdraw_stale_report(folder: RunFolder) -> None:
    with suppress(OSError):
        if not is_current(Run(folder.location.name, folder)):
            withdraw(folder.location)


def _carry_out(plan: Plan, owner: Owner, rounds: _Rounds, console: Console) -> Sweep:
    store = rounds.store
    seal_format_1(plan.graph, store)
    ledger, counts = Ledger(plan.graph), plan.summary()
    recorder = Recorder(plan, ledger, store)
    console.print(
        f"{plan.spec.name}: {counts['cells']:,} cells, {counts['tasks']:,} tasks of which {counts['cached']:,} are "
        f"cached, {counts['forward_passes']:,} forward passes to make"
    )
    rounds.scheduler(ledger, console)  # Resources that no node has are refused before the folder is touched.
    has_work = recorder.has_work()
    with taking_over(owner, list(plan.graph.tasks), has_work) as record:
        if has_work:
            withdraw(owner.folder.location)
        with recorder.recording(record):
            run_healing(ledger, store, lambda: rounds.run(ledger, console), recorder.write_tables, console.print)
        _withdraw_stale_report(owner.folder)
    return Sweep(owner.folder, ledger)


def run_sweep(spec: Spec, store: Store, backend: Backend, console: Console) -> Sweep:
    owner, said = owner_of(spec, store, spec.name), set[str]()
    with holding(store, spec.name, console.print) as lease, ExitStack() as stack:
        rounds = _Rounds(spec, store, backend, stack)
        while True:
            plan = Planner(store, to_run=True).plan(spec)
            lease.claim(plan.graph.tasks)
            for remark in (each for each in plan.remarks() if each not in said):
                said.add(remark)
                console.print(remark)
            try:
                return _carry_out(plan, owner, rounds, console)
            except InputError:
                # Outside weights have turned out to number their classes otherwise. The next plan follows them.
                checks = {victim.order_check for victim in plan.victims if victim.order_check}
                if not any(order_found(store, check) for check in checks - plan.graph.stored):
                    raise
