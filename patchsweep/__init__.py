"""The Python API. Names load on first use, so that reading results does not import torch."""

from typing import Any

from patchsweep.packages import import_own

_NAMES = {
    "patchsweep.sweeps": "run export",
    "orchestrator.analysis.results": "Results PartialResultsWarning",
    "orchestrator.analysis.ranking": "rank_settings",
    "orchestrator.analysis.summary": "summarise",
    "orchestrator.tabulating.request": "table",
    "orchestrator.tabulating.paper_table": "PaperTable",
    "workers.errors": "InputError",
    "workers.guard.guard": "Guard",
    "workers.guard.certified": "CertifiedGuard",
    "workers.guard.poison": "find_poison",
    "workers.guard.whole_model": "repair audit AuditResult",
    "workers.models.input_format": "InputFormat",
    "workers.models.small_field": "DeclaredField SmallField Span",
    # For plug-ins.
    "workers.registry": "register Registry",
    "workers.plugins.rehearsal": "check_contract",
    "workers.plugins.contract": "ContractError",
    "workers.options": "Options Count Fraction Percentile Plot DatasetInfo",
    "workers.images": "Images",
    "workers.randomness": "Draws",
    "workers.attacks.base": "Attack Role Trigger",
    "workers.attacks.learnt": "LearntAttack SurrogateAttack Attacker",
    "workers.attacks.external": "External",
    "workers.objectives": "Objective TrainingBatch",
    "workers.training": "Training",
    "workers.models.options": "Model",
    "workers.recipe": "Recipe",
    "workers.models.classifier": "Classifier",
    "workers.datasets.base": "Dataset Selection Shard",
    "workers.datasets.loaded": "LoadedDataset",
    "workers.datasets.stored": "StoredDataset",
    "workers.datasets.listing": "Listing Split Source ImageFiles",
    "workers.inference": "Probe Need Batch Evidence Fitted Record PLAIN read_logits",
    "workers.defenses.base": "Defense Detector Verdicts Histogram",
    "workers.defenses.conformal": "ConformalDetector",
    "workers.certified.base": "Certifier ConsensusDetector Decisions",
    "workers.certified.attack": "PatchAttack AdaptiveAttack",
    "workers.certified.masks": "MaskSet SingleMasks",
    "workers.cleansers.base": "Cleanser FeatureCleanser BudgetedCleanser TrainingCleanser Suspects",
    "workers.defenses.model_level": "Defender",
    "workers.repairs.base": "Repair FineTuningRepair",
    "workers.audits.base": "Audit Finding",
    # For a new kind of evaluation.
    "orchestrator.kinds.base": "EvaluationKind Table",
    "orchestrator.graph": "Job",
    "orchestrator.context": "Context",
    "orchestrator.storage.store": "Artifact",
    "orchestrator.stages.victim": "Victim",
    "orchestrator.stages.evaluation": "Evaluation",
    "orchestrator.stages.scoring": "Outputs",
    "orchestrator.stages.data": "ImageSet",
    "orchestrator.stages.training": "StoredModel model_artifact",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'patchsweep' has no attribute '{name}'")
    return getattr(import_own(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
