"""Understanding raw data: which readouts form a shot and an image, and where samples lie."""
