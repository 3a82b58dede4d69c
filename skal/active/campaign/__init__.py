"""Labelling by people, over days: the query loop's second face."""

from skal.active.campaign.campaign import Campaign
from skal.active.campaign.journal import DisagreementWarning
from skal.active.campaign.report import Report
from skal.active.campaign.terminal import TerminalOracle

__all__ = ["Campaign", "DisagreementWarning", "Report", "TerminalOracle"]
