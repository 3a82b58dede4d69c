"""skal beside the simple thing that a user would do instead; see docs/scoreboard.md."""
