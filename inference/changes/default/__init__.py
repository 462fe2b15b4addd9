"""The steps of the default model of change. Start at `pipeline.py`."""
