"""Everything that plans or trains. `flow.py` has the one training flow; start reading there."""
