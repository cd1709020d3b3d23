"""What is kept on disk: model folders, unfinished runs and Hugging Face checkpoints."""
