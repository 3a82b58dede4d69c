"""Labelling by people, over days."""

from skal.campaign.campaign import Campaign
from skal.campaign.journal import DisagreementWarning
from skal.campaign.terminal import TerminalOracle

__all__ = ["Campaign", "DisagreementWarning", "TerminalOracle"]
