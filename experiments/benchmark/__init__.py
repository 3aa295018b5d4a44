"""Our training beside the stated baseline, `plain.py`."""
