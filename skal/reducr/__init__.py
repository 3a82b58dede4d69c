"""Choose which labelled rows to train on."""

from skal.reducr.selector import REDUCRSelector

__all__ = ["REDUCRSelector"]
