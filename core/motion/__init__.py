"""The motion models, their estimators, and the evidence for a correction."""
