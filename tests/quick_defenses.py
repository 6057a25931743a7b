"""Options that give each built-in defence a schedule of a moment."""

QUICK = {name: {"trials": 6} for name in ("patch_drop", "patch_shuffle", "patch_processing")}
QUICK |= {name: {"epochs": 2, "batch_size": 16} for name in ("fine_tune", "fine_prune", "ft_sam", "fst", "i_bau")}
QUICK |= {
    "fused": {},
    "strip": {"trials": 4},
    "cognitive_distillation": {"steps": 2},
    "badexpert": {"steps": 2, "unlearning_lr": 1e-3},
    "nad": {"epochs": 2, "teacher_epochs": 1, "batch_size": 16},
    "anp": {"steps": 3, "batch_size": 16, "threshold": 0.99},
    "clp": {"deviations": 0},
    "neural_cleanse": {"rounds": 1, "batch_size": 2},
    "mm_bd": {"steps": 3, "starts": 2},
}


def quick(registry, name, **options):
    return registry.create(name, QUICK.get(name, {}) | options)
