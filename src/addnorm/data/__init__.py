"""Files to records to arrays. Nothing here imports torch or the networks."""
