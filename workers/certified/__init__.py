"""Certified defences against adversarial patches."""

from workers.defenses.base import Defense

CERTIFIERS: dict[str, type[Defense]] = {}
