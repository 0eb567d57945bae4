"""Host checks and the log explainer."""
