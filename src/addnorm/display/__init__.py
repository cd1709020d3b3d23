"""What people read: plans, progress and scores."""
