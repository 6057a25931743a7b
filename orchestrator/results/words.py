"""What tables and figures call the columns of results, and lengths of time."""

HEADINGS = {
    "dataset": "Data set",
    "defense": "Defence",
    "n": "Seeds",
    "tpr": "TPR",
    "tpr_successful": "TPR on successful triggers",
    "asr_all": "ASR with the target class",
    "tnr": "TNR",
    "auroc": "AUROC",
    "asr": "ASR",
    "asr_untriggered": "ASR without the trigger",
    "asr_control": "Control ASR",
    "tpr_control": "Control TPR",
    "auroc_control": "Control AUROC",
    "asr_before": "ASR before",
    "asr_all_before": "ASR with the target class, before",
    "n_clean": "Images",
    "der": "DER",
    "passes_per_image": "Passes",
    "lead": "Against the winner",
    "clean_alert_rate": "Clean alerts",
    "attacked_undefended_accuracy": "Attacked: undefended accuracy",
    "attacked_alert_rate": "Attacked: alerts",
    "fooled_rate": "Attacked: fooled",
}


def heading(column: str) -> str:
    return HEADINGS.get(column) or column.replace("_", " ").replace("defense", "defence").capitalize()


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
