"""The round trip through Label Studio."""

from skal.campaign.exchange.label_studio.syncing import Synced, sync

__all__ = ["Synced", "sync"]
