"""How rows reach people and answers come back: sheets, Label Studio and the terminal."""
