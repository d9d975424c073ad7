"""The parts of `mocostream batch`."""
