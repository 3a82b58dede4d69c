"""The round trip through Label Studio."""

from skal.campaign.label_studio.syncing import Synced, sync

__all__ = ["Synced", "sync"]
