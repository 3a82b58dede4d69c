"""The campaign's file: its tables, its log, and the check that it suits the pool."""
