"""Output for people to read: plans, training progress, scores and loss curves."""
