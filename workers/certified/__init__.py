"""Certified defences against adversarial patches. A new one is a file here and a line in this table."""

from workers.certified.base import Certifier
from workers.certified.patchguard_pp import PatchGuardPlusPlus
from workers.certified.pixel_masking import MinorityReports, PatchCleanser

CERTIFIERS: dict[str, type[Certifier]] = {
    "patchguard_pp": PatchGuardPlusPlus,
    "minority_reports": MinorityReports,
    "patchcleanser": PatchCleanser,
}
