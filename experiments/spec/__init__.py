"""What a run is: its settings, and the model and task that are built from them."""
