"""The one training loop, with its optimiser, hardware choice, time budget and checkpoints."""
