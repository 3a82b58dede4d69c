"""The round trip through a spreadsheet."""

from skal.campaign.sheets.answers import read_answers
from skal.campaign.sheets.writing import write_sheet

__all__ = ["read_answers", "write_sheet"]
