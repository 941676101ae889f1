"""One trainer and one evaluator for every model."""
