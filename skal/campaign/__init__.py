"""Labelling by people, over days."""

from skal.campaign.campaign import Campaign
from skal.campaign.journal import DisagreementWarning
from skal.campaign.label_studio import Synced
from skal.campaign.terminal import TerminalOracle

__all__ = ["Campaign", "DisagreementWarning", "Synced", "TerminalOracle"]
