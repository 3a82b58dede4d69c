"""Labelling by people, over days."""

from skal.campaign.campaign import Campaign
from skal.campaign.exchange.label_studio import Synced
from skal.campaign.exchange.terminal import TerminalOracle
from skal.campaign.storage.journal import DisagreementWarning

__all__ = ["Campaign", "DisagreementWarning", "Synced", "TerminalOracle"]
