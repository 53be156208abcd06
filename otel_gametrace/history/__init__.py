"""What happened in a game and to its world: show, replay, blame, diff and effects."""
