"""The file formats in which results are written, one a module."""
